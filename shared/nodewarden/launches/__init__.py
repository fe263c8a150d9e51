"""Creates instances, and settles the creates whose outcome is unknown."""
