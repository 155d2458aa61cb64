"""Runs untrusted code in a scratch folder, cut off from the network and from other files and processes."""

from .limits import Limits, Options, program_limits
from .scratch import Job, Run, Scratch, Unavailable, run_python, search_path

__all__ = ["Job", "Limits", "Options", "Run", "Scratch", "Unavailable", "program_limits", "run_python", "search_path"]
