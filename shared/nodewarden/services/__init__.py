"""The cloud services that a deployment runs on: its bus, its queues and its archive."""
