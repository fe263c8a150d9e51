"""nodewarden. Its public surface is the command line; every module here is private."""
