"""Work on a file of tasks: reading it, learning it, and measuring what the memory does for it."""
