"""Real components, installed and started by the tests themselves. All of them bind to loopback."""
