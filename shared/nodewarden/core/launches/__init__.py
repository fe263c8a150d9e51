"""One request, one instance."""
