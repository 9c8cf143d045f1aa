"""The alembic environment of the shared database. `roost db sync` runs it."""
