"""The scheduler's half of resource plug-ins."""

from roost.sched.resources.base import Demand, whole_numbers

__all__ = ["Demand", "whole_numbers"]
