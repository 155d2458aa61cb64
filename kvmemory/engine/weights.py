"""Reads a checkpoint's tensors, and hashes them by content whatever files they are spread over."""

import hashlib
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open

from ..domain.errors import ModelError
from ..util.cgroups import usable_cores
from ..util.digest import digest
from ..util.files import file_identity, write_whole
from ..util.progress import working
from ..util.tensors import TYPE_NAMES, dtype_of, read_header
from .checkpoint import Checkpoint, Origin

FLOAT_TYPES = ("BF16", "F16", "F32")
# File times are coarse, so a file changed this recently could change again and look the same.
_SETTLED_NS = 2_000_000_000
_HASHED_AT_ONCE = 2**20


@dataclass(frozen=True)
class Stored:
    path: Path
    type: str
    shape: tuple[int, ...]
    start: int
    end: int


class Versions:
    """The files as they were before anything was read from them."""

    def __init__(self, paths: list[Path]) -> None:
        self.taken_at = time.time_ns()
        self.identities = {path: _identity(path) for path in paths}


class Weights:
    # What the shapes come from, and what a matrix may be stored as.
    _DESCRIPTION = "config.json"
    _MATRIX_TYPES: tuple[str, ...] = FLOAT_TYPES
    _TYPE_ADVICE = "Use a checkpoint in bfloat16, float16 or float32."

    def __init__(self, origin: Origin, versions: Versions, tensors: dict[str, Stored]) -> None:
        self._origin, self._versions, self._tensors = origin, versions, tensors

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def expect(self, shapes: dict[str, tuple[int, ...]], unused: tuple[str, ...] = ()) -> None:
        """Checks, from the headers alone, that there are these tensors, and no others but those `unused` begins."""
        for name in sorted(shapes.keys() | self._tensors.keys()):
            # Old checkpoints saved the rotary table; transformers ignores it too.
            if name.endswith("rotary_emb.inv_freq") or name.startswith(unused):
                continue
            shown = self._shown(name)
            if name not in shapes:
                raise self._origin.damaged("the weights", f"{self._DESCRIPTION} has no place for {shown}")
            if name not in self._tensors:
                raise self._origin.damaged("the weights", f"{shown} is missing")
            stored = self._tensors[name]
            if stored.shape != shapes[name]:
                cause = f"{shown} is {stored.shape}, but {self._DESCRIPTION} says {shapes[name]}"
                raise self._origin.damaged("the weights", cause)
            if stored.type not in (self._MATRIX_TYPES if len(stored.shape) == 2 else FLOAT_TYPES):
                raise ModelError(
                    f"The model {self._origin.name!r} stores {shown} as {stored.type}. {self._TYPE_ADVICE}"
                )

    def type(self, name: str) -> str:
        """Such as "BF16" or "Q4_K"."""
        return self._tensors[name].type

    def damaged(self, name: str, cause: str) -> ModelError:
        return self._origin.damaged("the weights", f"{self._shown(name)} {cause}")

    def dtype(self, name: str) -> np.dtype[Any]:
        return dtype_of(self._tensors[name].type)

    def read(self, name: str) -> NDArray[Any]:
        stored = self._tensors[name]
        whole = b"".join(piece.tobytes() for piece in self.pieces(name, stored.end - stored.start))
        return np.frombuffer(whole, self.dtype(name)).reshape(stored.shape)

    def rows(self, name: str, count: int) -> Iterator[NDArray[np.uint8]]:
        """A matrix's stored bytes, `count` rows at a time. A piece may overwrite the one before it."""
        stored = self._tensors[name]
        row_bytes = (stored.end - stored.start) // stored.shape[0]
        for piece in self.pieces(name, count * row_bytes):
            yield piece.reshape(-1, row_bytes)

    def pieces(self, name: str, size: int) -> Iterator[NDArray[np.uint8]]:
        """The tensor's bytes, `size` at a time. Each piece overwrites the last, so a large tensor costs no memory."""
        stored = self._tensors[name]
        buffer = np.empty(min(size, stored.end - stored.start), np.uint8)
        try:
            with stored.path.open("rb") as file:
                file.seek(stored.start)
                for start in range(stored.start, stored.end, max(size, 1)):
                    piece = buffer[: stored.end - start]
                    if file.readinto(piece.data) != len(piece):
                        raise _changed(stored.path)
                    yield piece
        except OSError as error:
            raise self._origin.damaged(stored.path.name, error) from error

    def digest(self) -> str:
        """Call this after the last `read`: it also checks that no file changed while it was being read."""
        hashes: dict[str, str] = {}
        for path in self._versions.identities:
            hashes |= self._hashes(path)
        return digest(hashes)

    def _shown(self, name: str) -> str:
        """The tensor's name in its file."""
        return name

    def _hashes(self, path: Path) -> dict[str, str]:
        identity = self._versions.identities[path]
        cache = user_cache_path("kvmemory") / "weights" / f"{digest(identity)}.json"
        names = [name for name, stored in self._tensors.items() if stored.path == path]
        try:
            hashes: dict[str, str] = json.loads(cache.read_bytes())
        except (OSError, ValueError):
            hashes = {}
        # Which of a GGUF's tensors count depends on its metadata, which may lie in another file.
        if not isinstance(hashes, dict) or hashes.keys() != set(names):
            hashes = self._compute_hashes(names)
            if self._versions.taken_at - identity[-1] > _SETTLED_NS:
                with suppress(OSError):  # Without a cache folder, each start hashes again.
                    write_whole(cache, json.dumps(hashes).encode())
        if not path.exists() or _identity(path) != identity:
            raise _changed(path)
        return hashes

    def _compute_hashes(self, names: list[str]) -> dict[str, str]:
        hashes = {}
        pool = ThreadPoolExecutor(min(usable_cores(), 4))
        try:
            with working("Hashing weights", len(names)) as advance:
                for name, found in zip(names, pool.map(self._hash, names), strict=True):
                    hashes[name] = found
                    advance(1)
        finally:
            pool.shutdown(cancel_futures=True)
        return hashes

    def _hash(self, name: str) -> str:
        stored, content = self._tensors[name], hashlib.sha256()
        for piece in self.pieces(name, _HASHED_AT_ONCE):
            content.update(piece.data)
        return digest(TYPE_NAMES.get(stored.type, stored.type), stored.shape, content.hexdigest())


def open_safetensors(checkpoint: Checkpoint) -> Weights:
    versions = Versions(checkpoint.weight_files())
    tensors: dict[str, Stored] = {}
    for path in versions.identities:
        try:
            # The library checks that the header is sound and accounts for every byte of the file.
            with safe_open(path, framework="numpy", backend="pread"), path.open("rb") as file:
                header = read_header(file.read)
        except (SafetensorError, OSError, ValueError) as error:
            raise checkpoint.damaged(path.name, error) from error
        if twice := sorted(header.keys() & tensors.keys()):
            raise checkpoint.damaged(path.name, f"{twice[0]} is also in {tensors[twice[0]].path.name}")
        tensors |= {name: Stored(path, *place) for name, place in header.items()}
    return Weights(checkpoint, versions, tensors)


def _changed(path: Path) -> ModelError:
    return ModelError(f"{path} changed while it was being read. Load the model again.")


def _identity(path: Path) -> tuple[str, int, int, int, int]:
    return str(path.resolve()), *file_identity(path)
