"""Tokens in, logits and state out. Knows nothing of verifiers or stores."""

import os
from typing import TYPE_CHECKING

from ..errors import InputError

if TYPE_CHECKING:
    from .base import Engine


def load_engine(
    model: str | os.PathLike[str], *, numerics: str = "auto", threads: int | None = None, device: str | None = None
) -> "Engine":
    """Loads a checkpoint from a hub name or a folder. `threads` defaults to the cores that this process may use."""
    if numerics not in ("auto", "ordered", "grid"):
        raise InputError(f"numerics is {numerics!r}. Use 'auto', 'ordered' or 'grid'.")
    if numerics == "grid" or device not in (None, "cpu"):
        raise InputError("This version has only the ordered engine, on the CPU. Leave out numerics and device.")
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 1024):
        raise InputError(f"threads is {threads!r}. Give a whole number from 1 to 1,024, or leave it out.")

    # Imported here so that a process which only replays never pays for the compiler.
    from .checkpoint import Checkpoint
    from .ordered.spec import read_spec

    checkpoint = Checkpoint.find(model)
    spec = read_spec(checkpoint)

    from .ordered.engine import OrderedEngine

    return OrderedEngine(checkpoint, spec, threads)
