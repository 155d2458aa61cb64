"""What runs in the sandbox's two processes. It starts for every check, so it imports little, and no kvmemory."""
