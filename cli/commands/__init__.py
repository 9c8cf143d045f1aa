"""The commands, one module for each noun. A command imports what is heavy only when it runs."""
