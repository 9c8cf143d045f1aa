"""Powers off, fences and evacuates nodes that have died (rules 33 and 34)."""
