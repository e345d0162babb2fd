"""Plumbing that every other part stands on. Nothing here knows what a pipeline is."""
