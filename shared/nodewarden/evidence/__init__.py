"""What was saved of a node, and how it differs from the healthy ones."""
