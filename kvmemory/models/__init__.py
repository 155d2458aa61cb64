"""The models that the loop can ask, behind one protocol: local, hosted, and the caller's own."""
