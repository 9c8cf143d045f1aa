"""What tests and benchmarks stand on: private servers, real daemons, peers and a bare ledger."""
