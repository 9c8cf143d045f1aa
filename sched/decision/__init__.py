"""Choosing a node for one instance, and explaining a refusal. Nothing here changes the ledger."""
