"""The ledger: its records, and their storage in SQL."""
