"""Plans, made on a private copy of the ledger (rule 30).

A solver sees only amounts, and proposes. Each move is then rehearsed through the real filters and fitting.
"""
