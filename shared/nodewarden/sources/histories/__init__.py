"""The forms in which job histories are saved. `sources.history` puts them together."""
