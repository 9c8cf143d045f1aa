"""Configuration files, loaded into an object that is passed to whatever needs it."""

from roost.common.config.loading import check, files_of, from_files, load, log_warnings, note, register, warnings

__all__ = ["check", "files_of", "from_files", "load", "log_warnings", "note", "register", "warnings"]
