"""Scores the same tasks bare, with a random example and with memory, on a copy of the store."""
