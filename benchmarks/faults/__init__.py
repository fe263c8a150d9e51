"""A seeded simulator of everything that can go wrong around the engine."""
