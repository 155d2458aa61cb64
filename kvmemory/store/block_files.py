"""Reads a block's file into memory that the engine can use as it is."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from io import BufferedIOBase, BytesIO
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray
from xxhash import xxh3_128, xxh3_128_hexdigest

from ..util.buffers import borrow
from ..util.tensors import Extent, dtype_of, read_header

Tensors = Mapping[str, NDArray[Any]]

# Each piece is hashed while it is still in the processor's cache.
_PIECE_BYTES = 2**19
_ALIGNMENT = 64


class DamagedBlock(Exception):
    pass


def read_bytes(path: Path, checksum: str, size: int) -> bytes | None:
    """None unless it is there and sound."""
    with suppress(OSError), path.open("rb") as file:
        if xxh3_128_hexdigest(data := file.read(size + 1)) == checksum:
            return data
    return None


def read_tensors(path: Path, checksum: str, size: int) -> Tensors:
    try:
        with path.open("rb") as file:
            return tensors_in(file, str(path), checksum, size)
    except OSError as error:
        raise DamagedBlock(f"{path}: {error.strerror}") from error


def tensors_in(file: BufferedIOBase, origin: str, checksum: str, size: int) -> Tensors:
    """Read-only views of one checked copy. A mapping would be quicker, but could change after it was checked."""
    found, header = xxh3_128(), 8 + int.from_bytes(file.read(8), "little")
    file.seek(0)
    # The file is placed so that its tensors, and not its header, start on a cache line.
    data = borrow(size + _ALIGNMENT)[-header % _ALIGNMENT :][:size]
    for start in range(0, size, _PIECE_BYTES):
        piece = data[start : start + _PIECE_BYTES].data
        found.update(piece[: file.readinto(piece)])
    found.update(file.read(1))
    if found.hexdigest() != checksum:
        raise DamagedBlock(f"{origin} does not match its checksum")
    data.flags.writeable = False
    return MappingProxyType(
        {
            name: np.frombuffer(data.data[extent.start : extent.end], dtype).reshape(extent.shape)
            for name, extent, dtype in _layout(data[:header].tobytes())
        }
    )


@lru_cache(maxsize=16)  # All whole blocks of a model have the same.
def _layout(header: bytes) -> list[tuple[str, Extent, np.dtype[Any]]]:
    return [(name, extent, dtype_of(extent.type)) for name, extent in read_header(BytesIO(header).read).items()]


def is_readable(data: bytes) -> bool:
    """For a block from elsewhere: whether `read_tensors` could make sense of it."""
    try:
        return all(dtype_of(tensor["dtype"]) is not None for _, tensor in safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    except (safetensors.SafetensorError, KeyError):
        return False
