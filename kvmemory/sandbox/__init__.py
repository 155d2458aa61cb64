"""Runs untrusted code in a scratch folder, cut off from the network and from other files and processes."""

from .limits import Limits, Options, program_limits
from .scratch import Job, Lacking, Run, Scratch, Unavailable, in_scratch, run_python, search_path

__all__ = [
    "Job",
    "Lacking",
    "Limits",
    "Options",
    "Run",
    "Scratch",
    "Unavailable",
    "in_scratch",
    "program_limits",
    "run_python",
    "search_path",
]
