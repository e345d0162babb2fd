"""Runs a pipeline: the batch protocol, its state, and the accounting of rows."""
