"""What runs inside WebAssembly, on Python 3.14. The code can change all of it, so no protection rests on it."""
