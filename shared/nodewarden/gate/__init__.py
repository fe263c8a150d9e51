"""Builds the gate, and reads what it prints."""
