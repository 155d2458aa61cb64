"""Where the tensors of a safetensors file lie. The library only hands out copies, and weights and blocks are large."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

TYPE_NAMES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class Extent(NamedTuple):
    type: str
    shape: tuple[int, ...]
    # Bytes from the start of the file.
    start: int
    end: int


def read_header(read: Callable[[int], bytes]) -> dict[str, Extent]:
    """For a file that is known to be sound. `read` gives its next bytes."""
    length = int.from_bytes(read(8), "little")
    return {
        name: Extent(each["dtype"], tuple(each["shape"]), *(8 + length + at for at in each["data_offsets"]))
        for name, each in json.loads(read(length)).items()
        if name != "__metadata__"
    }


def dtype_of(stored_type: str) -> np.dtype[Any]:
    """numpy has no bfloat16, so such a tensor is held as its bits."""
    dtype: np.dtype[Any] = np.dtype("uint16" if stored_type == "BF16" else TYPE_NAMES[stored_type])
    return dtype
