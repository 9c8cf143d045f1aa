"""Sample files. They are installed as a package, so that `roost demo` finds its fleet."""
