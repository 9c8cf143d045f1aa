"""`roost node roll`: takes an aggregate through maintenance in waves."""
