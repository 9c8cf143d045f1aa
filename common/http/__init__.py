"""What the conductor's and the scheduler's HTTP APIs share: the server, routing, tokens and health."""
