"""Background work: running workflows, and keeping in step with the ledger."""
