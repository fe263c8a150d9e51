"""Turns outside input into the core's events."""
