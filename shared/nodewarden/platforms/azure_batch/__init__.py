"""Azure Batch: a poller that is enough alone, the service log, and the actions."""
