"""Virtual machines, through libvirt and QEMU."""

from roost.agent.drivers.libvirt.driver import LibvirtDriver

__all__ = ["LibvirtDriver"]
