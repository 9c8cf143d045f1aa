"""What the daemons share: the data model, errors, RPC, HTTP, configuration, the database and the daemon shell."""
