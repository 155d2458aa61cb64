"""Agent memory that keeps only verified solutions and grafts their attention state, bit for bit."""

from .domain.errors import InputError, KVMemoryError, ModelError, StoreError, UnverifiedError
from .domain.verdict import Identity, Verdict
from .engine import load_engine
from .memory import Memory
from .stamps.lookups import file_stamp, package_stamp
from .tools.declarations import pure, read_only, report

__all__ = [
    "Identity",
    "InputError",
    "KVMemoryError",
    "Memory",
    "ModelError",
    "StoreError",
    "UnverifiedError",
    "Verdict",
    "file_stamp",
    "load_engine",
    "package_stamp",
    "pure",
    "read_only",
    "report",
]
