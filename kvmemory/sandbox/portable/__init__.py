"""CPython compiled to WebAssembly. It can make no system call, so it needs nothing of the system to be isolated."""
