"""The schedulers that carry out actions."""
