"""One `sluicegate serve` process: its parts put together, its logs, reloads and shutdown."""
