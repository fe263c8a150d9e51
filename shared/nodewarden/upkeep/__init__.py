"""Setting nodewarden up, checking it, and taking it away."""
