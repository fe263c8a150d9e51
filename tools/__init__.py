"""Programs for building the project."""
