"""The `roost` command. Modules that every run imports stay light, so that it starts at once."""
