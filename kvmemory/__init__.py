"""Agent memory that keeps only verified solutions and grafts their attention state, bit for bit."""

from .engine import load_engine
from .errors import InputError, KVMemoryError, ModelError, StoreError, UnverifiedError
from .lookups import file_stamp, package_stamp
from .memory import Memory
from .tools.declaring import pure, read_only, report
from .verdict import Identity, Verdict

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
