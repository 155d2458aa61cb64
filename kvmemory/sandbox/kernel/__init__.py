"""Real processes on the user's own interpreter, which the kernel confines."""
