"""Agent memory that keeps only verified solutions and grafts their attention state, bit for bit."""

from .engine import load_engine
from .errors import InputError, KVMemoryError, ModelError, StoreError
from .memory import Memory
from .verdict import Identity, Verdict

__all__ = ["Identity", "InputError", "KVMemoryError", "Memory", "ModelError", "StoreError", "Verdict", "load_engine"]
