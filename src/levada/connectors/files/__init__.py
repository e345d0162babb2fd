"""Files in folders, as a source and as a sink."""
