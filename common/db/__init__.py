"""The shared SQL database: connections, transactions and the schema."""
