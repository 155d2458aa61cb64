"""Agent memory that keeps only verified solutions and grafts their attention state, bit for bit."""

from .domain.causes import Cause, Why
from .domain.errors import InputError, KVMemoryError, ModelError, StoreError, UnverifiedError
from .domain.results import Result
from .domain.verdict import Identity, Verdict
from .engine import load_engine
from .loop import Runtime
from .memory import Memory
from .stamps.lookups import file_stamp, package_stamp
from .tools.declarations import pure, read_only
from .tools.python import python_tool
from .tools.reports import report

__all__ = [
    "Cause",
    "Identity",
    "InputError",
    "KVMemoryError",
    "Memory",
    "ModelError",
    "Result",
    "Runtime",
    "StoreError",
    "UnverifiedError",
    "Verdict",
    "Why",
    "file_stamp",
    "load_engine",
    "package_stamp",
    "pure",
    "python_tool",
    "read_only",
    "report",
]
