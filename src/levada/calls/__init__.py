"""Calls to outside services: the retries, limits and stored answers that every resource has in common."""
