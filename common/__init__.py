"""What the daemons share: vocabulary, messages, errors, RPC, storage and the daemon shell."""
