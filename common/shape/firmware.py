"""The firmware that a VM's image or extra specs ask for."""

import difflib
from collections.abc import Mapping

from roost.common.errors import InvalidInput, quoted
from roost.common.guests import Firmware
from roost.common.shape.values import as_text, bad_value

_SPEC = "os:secure_boot"
_TYPES = ("bios", "uefi")
_SECURE_BOOT = ("required", "optional", "disabled")


def firmware_of(extra_specs: Mapping[str, object], image_properties: Mapping[str, object]) -> Firmware:
    """It passes over values that `check_firmware` refuses, since Nova and instances of the first release have them."""
    values = _values(extra_specs, image_properties)
    if "required" in (values[_SPEC], values["os_secure_boot"]):
        return Firmware.SECURE_BOOT
    return Firmware.UEFI if values["hw_firmware_type"] == "uefi" else Firmware.BIOS


def check_firmware(extra_specs: Mapping[str, object], image_properties: Mapping[str, object]) -> None:
    for key in extra_specs:
        if (
            key != _SPEC
            and key.lower().startswith("os")
            and difflib.get_close_matches(key.lower(), [_SPEC], cutoff=0.9)
        ):
            raise InvalidInput(f"unknown extra spec {quoted(key)}; did you mean {_SPEC}?")
    values = _values(extra_specs, image_properties)
    for key, value in values.items():
        choices = _TYPES if key == "hw_firmware_type" else _SECURE_BOOT
        if value and value not in choices:
            raise bad_value(key, value, f"one of {', '.join(choices)}")
    if firmware_of(extra_specs, image_properties) is Firmware.SECURE_BOOT:
        for key, value in values.items():
            if value in ("bios", "disabled"):
                raise InvalidInput(f"secure boot is required, which {key}={value} rules out")


def _values(extra_specs: Mapping[str, object], image_properties: Mapping[str, object]) -> dict[str, str]:
    sources = {"hw_firmware_type": image_properties, "os_secure_boot": image_properties, _SPEC: extra_specs}
    return {key: as_text(source.get(key, "")).lower() for key, source in sources.items()}
