"""The tasks and the parts of benchmarks/experiments.py and benchmarks/routing.py."""
