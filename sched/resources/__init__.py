"""The scheduler's half of resource plug-ins."""
