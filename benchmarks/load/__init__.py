"""The parts of `serving.py`: the processes that it starts, its client, and the soak."""
