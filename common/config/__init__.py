"""Configuration files, loaded into an object that is passed to whatever needs it."""

from roost.common.config.loading import check, load, log_warnings, note, register, warnings

__all__ = ["check", "load", "log_warnings", "note", "register", "warnings"]
