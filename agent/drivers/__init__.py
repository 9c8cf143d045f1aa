"""Drivers: what runs guests. They are loaded from the `roost.drivers` entry points."""
