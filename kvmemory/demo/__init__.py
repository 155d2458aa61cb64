"""The demo: its tasks, and the work of its two processes. The command shows it."""
