"""The weigher behind `strategy = pack`."""

from roost.sched.weights.pack.weigher import PackWeigher

__all__ = ["PackWeigher"]
