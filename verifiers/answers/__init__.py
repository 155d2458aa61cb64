"""Finds a reply's final answer, reads it with a bounded grammar, and compares it. Model text is never evaluated."""
