"""The JSON that nodewarden sends and prints. These names are public; those of stored records are not."""
