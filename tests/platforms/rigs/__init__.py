"""One module for each platform, with its `XDIST_GROUP` and a context manager `rig()` that yields a `Rig`."""
