"""What an error text means, and whose fault it is."""
