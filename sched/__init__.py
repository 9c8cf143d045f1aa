"""The scheduler: the ledger, its cache in memory, and the decision."""
