"""One episode."""
