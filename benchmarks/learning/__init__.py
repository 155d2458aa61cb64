"""The tasks and the parts of experiments.py and routing.py."""
