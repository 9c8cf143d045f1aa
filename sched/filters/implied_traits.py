"""Traits that a request needs without naming them, because of a feature in its extra specs or its image."""

from collections.abc import Iterable, Iterator
from typing import ClassVar

from oslo_config import cfg
from oslo_utils.strutils import bool_from_string

from roost.common.errors import InvalidInput, quoted
from roost.common.names import STANDARD_TRAITS
from roost.common.options import Options
from roost.common.shape import as_text
from roost.sched.filters.base import Filter, Rule
from roost.sched.filters.traits import required_nearby
from roost.sched.ledger.hosts import Hosts, Mask
from roost.sched.request import Ask

_DEVICE_MODELS = {
    "hw_architecture": "HW_ARCH",
    "hw_emulation_architecture": "COMPUTE_ARCH",
    "hw_cdrom_bus": "COMPUTE_STORAGE_BUS",
    "hw_disk_bus": "COMPUTE_STORAGE_BUS",
    "hw_video_model": "COMPUTE_GRAPHICS_MODEL",
    "hw_vif_model": "COMPUTE_NET_VIF_MODEL",
    "hw_viommu_model": "COMPUTE_VIOMMU",
}


class ImpliedTraits(Filter):
    always_at = 32
    options: ClassVar[Options] = {
        "scheduler": [
            cfg.BoolOpt(
                "query_placement_for_image_type_support",
                default=False,
                help="An image's disk_format property requires the matching COMPUTE_IMAGE_TYPE trait.",
            ),
            cfg.BoolOpt(
                "image_metadata_prefilter",
                default=False,
                help="An image's architecture, buses and device models require the matching standard traits.",
            ),
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._prefixes = dict(_DEVICE_MODELS) if conf.scheduler.image_metadata_prefilter else {}
        if conf.scheduler.query_placement_for_image_type_support:
            self._prefixes["disk_format"] = "COMPUTE_IMAGE_TYPE"

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        if not ask.request.image_properties and not ask.shape.specs:
            return ()
        return [required_nearby(hosts, frozenset([trait])) for trait in sorted(self.traits_of(ask))]

    def traits_of(self, ask: Ask) -> set[str]:
        properties, traits = ask.request.image_properties, set(_of_features(ask))
        for key in self._prefixes.keys() & properties.keys():
            traits |= {f"{self._prefixes[key]}_{as_text(properties[key]).replace('-', '_').upper()}"} & STANDARD_TRAITS
        return traits


def _of_features(ask: Ask) -> Iterator[str]:
    specs, properties = ask.shape.specs, ask.request.image_properties

    def setting(name: str) -> str:
        return specs.get(f"hw:{name}") or (as_text(properties.get(f"hw_{name}", "")) if properties else "")

    if specs.get("accel:device_profile"):
        yield "COMPUTE_ACCELERATORS"
    if (packed := setting("virtio_packed_ring")) and bool_from_string(packed):
        yield "COMPUTE_NET_VIRTIO_PACKED"
    if setting("sound_model").lower() == "virtio":
        yield "COMPUTE_SOUND_MODEL_VIRTIO"
    if (encrypted := setting("ephemeral_encryption")) and bool_from_string(encrypted):
        yield "COMPUTE_EPHEMERAL_ENCRYPTION"
        if form := setting("ephemeral_encryption_format"):
            yield _standard("COMPUTE_EPHEMERAL_ENCRYPTION", "hw:ephemeral_encryption_format", form)
    if setting("tpm_version"):
        key = "hw:tpm_secret_security"
        yield _standard("COMPUTE_SECURITY_TPM_SECRET_SECURITY", key, specs.get(key, "user"))


def _standard(prefix: str, key: str, value: str) -> str:
    if (trait := f"{prefix}_{value.upper()}") not in STANDARD_TRAITS:
        known = sorted(name[len(prefix) + 1 :].lower() for name in STANDARD_TRAITS if name.startswith(f"{prefix}_"))
        raise InvalidInput(f"{key} must be one of {', '.join(known)}, not {quoted(value)}")
    return trait
