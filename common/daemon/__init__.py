"""Running as a daemon. This file must import nothing, because `concurrency` runs before any other import."""
