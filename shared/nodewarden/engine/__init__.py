"""Loads records, asks the core, commits by compare-and-swap, and only then acts."""
