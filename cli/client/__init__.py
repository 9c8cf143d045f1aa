"""The HTTP client that commands use."""
