"""One self-contained HTML page, of a live state or of a replay."""
