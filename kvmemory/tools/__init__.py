"""Tools as the memory sees them: their schemas, what they declare about themselves, and what they read."""
