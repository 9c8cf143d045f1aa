"""An import path that released plug-ins may use. The code is in `request`."""

from roost.sched.request import Ask

__all__ = ["Ask"]
