"""Moves a namespace between stores, as one zip file with a manifest of hashes."""
