"""Arranges a checkpoint's tensors in strips, in the order in which a pass reads them. They keep their own type."""

import math
import mmap
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...util.progress import working
from ..weights import Weights
from .layout import HEAD, KINDS, LAYER, STRIP, Floats, line_inputs, padded, widened
from .spec import Spec
from .tensor_names import MATRIX_PARTS, find_names, gain_names

# A tensor is read in pieces that stay in the processor's cache while they are rearranged.
_PIECE_BYTES = 2**19
_MOST_THREADS = 8
# Windows would charge for a private mapping twice: for the pages, and for their copies.
_ACCESS = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY


@dataclass(frozen=True)
class _Matrix:
    """Tensors with the same inputs, whose outputs lie side by side."""

    parts: tuple[str, ...]
    # For each part, which of the strips it fills.
    places: tuple[slice, ...]
    dtype: np.dtype[Any]
    # Strips, lines, outputs, and the inputs of a line.
    shape: tuple[int, int, int, int]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class PackedModel:
    """After `loading`, `layers` and `head` hold addresses, which are good for as long as this object lives."""

    def __init__(self, spec: Spec, weights: Weights) -> None:
        self._spec, self._weights, self._names = spec, weights, find_names(spec, weights)
        self._matrices = [
            self._plan(*(f"{self._layer_name(index)}.{part}" for part in parts), alternate=field == "gate_up")
            for index in range(spec.layers)
            for field, parts in MATRIX_PARTS.items()
        ]
        self._matrices += [self._plan(name) for name in dict.fromkeys([self._names.head, self._names.embedding])]
        self.size = sum(matrix.size for matrix in self._matrices)
        self.layers, self.head = np.zeros(spec.layers, LAYER), np.zeros(1, HEAD)
        self._vectors: list[Floats] = []

    @contextmanager
    def loading(self, threads: int) -> Iterator[None]:
        """Loads on leaving. Meanwhile other threads have the system map the memory, which can take as long."""
        # numpy would ask for huge pages. They speed a pass up little, and a virtual machine is slow to supply them.
        memory = np.frombuffer(mmap.mmap(-1, self.size, access=_ACCESS), np.uint8)
        threads = min(threads, _MOST_THREADS)
        pool = ThreadPoolExecutor(threads)
        try:
            mapping = pool.map(_touch, np.array_split(memory, threads))
            yield
            list(mapping)
            self._load(memory, pool)
        finally:
            pool.shutdown(cancel_futures=True)

    def embed(self, tokens: NDArray[np.int64]) -> Floats:
        lines = self._strips[-1][tokens // STRIP, :, tokens % STRIP]
        rows = widened(lines.reshape(len(tokens), -1)[:, : self._spec.hidden])
        return rows * np.float32(math.sqrt(self._spec.hidden)) if self._spec.gemma else rows

    def _load(self, memory: NDArray[np.uint8], pool: ThreadPoolExecutor) -> None:
        ends = accumulate(matrix.size for matrix in self._matrices)
        self._strips = [
            memory[end - matrix.size : end].view(matrix.dtype).reshape(matrix.shape)
            for matrix, end in zip(self._matrices, ends, strict=True)
        ]
        records = []
        with working("Loading weights", len(self._matrices)) as advance:
            # The largest are at the end, and should not be left for one thread to finish alone.
            for record in pool.map(self._fill, self._matrices[::-1], self._strips[::-1]):
                records.append(record)
                advance(1)
        for index, layer in enumerate(self.layers):
            for field in MATRIX_PARTS:
                layer[field] = records.pop()
            for field, name in gain_names(self._spec).items():
                layer[field] = self._gain(f"{self._layer_name(index)}.{name}")
        self.layers["index"] = range(self._spec.layers)
        self.layers["window"] = self._spec.windows or 0
        self.layers["rotary"] = (self.layers["window"] > 0) & (self._spec.local_rotary is not None)
        self.head[0] = self._gain(f"{self._names.body}.norm"), records.pop()

    def _layer_name(self, index: int) -> str:
        return f"{self._names.body}.layers.{index}"

    def _plan(self, *parts: str, alternate: bool = False) -> _Matrix:
        """With `alternate`, the parts take turns by the strip."""
        dtypes = {self._weights.dtype(f"{part}.weight") for part in parts}
        dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(np.float32)
        shapes = [self._names.shapes[f"{part}.weight"] for part in parts]
        starts = [0, *accumulate(padded(outputs) // STRIP for outputs, _ in shapes)]
        places = (slice(i, None, len(parts)) if alternate else slice(*starts[i : i + 2]) for i in range(len(parts)))
        inputs = line_inputs(KINDS[dtype.name])
        return _Matrix(parts, tuple(places), dtype, (starts[-1], -(-shapes[0][1] // inputs), STRIP, inputs))

    def _fill(self, matrix: _Matrix, strips: NDArray[Any]) -> tuple[int, ...]:
        """Returns the matrix's record."""
        bias = np.zeros((len(strips), STRIP), np.float32) if f"{matrix.parts[0]}.bias" in self._weights else None
        for part, place in zip(matrix.parts, matrix.places, strict=True):
            self._copy(f"{part}.weight", strips[place])
            if bias is not None:
                bias[place] = self._vector(f"{part}.bias").reshape(-1, STRIP)
        bias_address = 0 if bias is None else self._keep(bias)
        return strips.ctypes.data, bias_address, KINDS[matrix.dtype.name], strips.shape[1], len(strips)

    def _copy(self, name: str, strips: NDArray[Any]) -> None:
        stored, inputs = self._weights.dtype(name), self._names.shapes[name][1]
        strip_bytes, width = STRIP * inputs * stored.itemsize, strips.shape[1] * strips.shape[3]
        count = max(_PIECE_BYTES // strip_bytes, 1)
        word = f"u{strips.shape[3] * strips.itemsize}"
        for index, piece in enumerate(self._weights.rows(name, count * STRIP)):
            rows = piece.view(stored).reshape(-1, inputs)
            if rows.shape != (padded(len(rows)), width) or stored != strips.dtype:
                whole = np.zeros((padded(len(rows)), width), strips.dtype)
                whole[: len(rows), :inputs] = rows if stored == strips.dtype else widened(rows)
                rows = whole
            words = rows.view(word).reshape(len(rows) // STRIP, STRIP, -1)
            strips[index * count : (index + 1) * count].view(word)[..., 0] = words.transpose(0, 2, 1)

    def _gain(self, name: str) -> int:
        gain = self._vector(f"{name}.weight")
        return self._keep(gain + np.float32(1) if self._spec.gemma and not self._spec.whole_gains else gain)

    def _vector(self, name: str) -> Floats:
        values = self._weights.read(name)
        vector = np.zeros(padded(len(values)), np.float32)
        vector[: len(values)] = widened(values)
        return vector

    def _keep(self, vector: Floats) -> int:
        self._vectors.append(vector)
        return vector.ctypes.data


def _touch(memory: NDArray[np.uint8]) -> None:
    memory[:: mmap.PAGESIZE] = 0
