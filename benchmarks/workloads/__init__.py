"""The workloads of traffic.py, with their tools and their scripted model."""
