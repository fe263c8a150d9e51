"""Slurm, through its own commands, from the head node."""
