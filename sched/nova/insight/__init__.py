"""Answers `explain`, `capacity`, `plan`, `audit` and `export` for Nova's hosts and servers. Nothing here writes."""
