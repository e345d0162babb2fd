"""Delta tables: reading a snapshot, writing data files, and changing a table in one commit."""
