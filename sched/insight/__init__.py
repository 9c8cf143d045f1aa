"""Read-only questions: explain, capacity and the fleet map. They reserve nothing."""
