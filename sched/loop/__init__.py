"""The single thread that owns the cache, with its queues and metrics."""
