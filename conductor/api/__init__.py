"""The conductor's HTTP API, one module of routes for each noun."""
