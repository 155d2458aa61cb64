"""Arranges a checkpoint's tensors in strips, in the order in which a pass reads them. They keep their own type."""

import math
import mmap
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...util.progress import working
from ..weights import Weights
from .compiling import compiled_product
from .layout import HEAD, LAYER, STRIP, STRIP_RECORD, Floats, Model, Shape, padded, widened
from .spec import Spec
from .tensor_names import MATRIX_PARTS, find_names, gain_names
from .weight_types import WEIGHT_TYPES, WeightType

# A tensor is read in pieces that stay in the processor's cache while they are rearranged.
_PIECE_BYTES = 2**19
_MOST_THREADS = 8
# Windows would charge for a private mapping twice: for the pages, and for their copies.
_ACCESS = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY


@dataclass(frozen=True)
class _Tensor:
    name: str
    type: WeightType
    inputs: int
    # Which of the model's strips it fills.
    place: range

    @property
    def lines(self) -> int:
        return -(-self.inputs // self.type.inputs)

    @property
    def strip_bytes(self) -> int:
        return self.lines * self.type.line.itemsize


class PackedModel:
    """After `loading`, `model` holds addresses, which are good for as long as this object lives."""

    def __init__(self, spec: Spec, weights: Weights) -> None:
        self._spec, self._weights, self._names = spec, weights, find_names(spec, weights)
        self._tensors: list[_Tensor] = []
        layers, head = np.zeros(spec.layers, LAYER), np.zeros(1, HEAD)
        for index, layer in enumerate(layers):
            for field, parts in MATRIX_PARTS.items():
                names = [f"{self._layer_name(index)}.{part}" for part in parts]
                layer[field] = self._plan(*names, alternate=field == "gate_up")
        layers["index"] = range(spec.layers)
        layers["window"] = spec.windows or 0
        layers["rotary"] = (layers["window"] > 0) & (spec.local_rotary is not None)
        head["matrix"] = self._plan(self._names.head)
        if self._names.embedding != self._names.head:
            self._plan(self._names.embedding)
        self.size = sum(len(tensor.place) * tensor.strip_bytes for tensor in self._tensors)
        self.model = Model(_shape(spec), np.zeros(self._tensors[-1].place.stop, STRIP_RECORD), layers, head)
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
            with working("Preparing kernels (compiled once, then cached)"):
                self._lay_out(memory.ctypes.data)
            list(mapping)
            self._load(memory, pool)
        finally:
            pool.shutdown(cancel_futures=True)

    def embed(self, tokens: NDArray[np.int64]) -> Floats:
        rows = self._tensors[-1].type.rows(self._embedding, tokens)[:, : self._spec.hidden]
        return rows * np.float32(math.sqrt(self._spec.hidden)) if self._spec.gemma else rows

    def _layer_name(self, index: int) -> str:
        return f"{self._names.body}.layers.{index}"

    def _plan(self, *names: str, alternate: bool = False) -> tuple[int, ...]:
        """Adds a matrix of tensors with the same inputs, and returns its record. With `alternate`, they take turns."""
        first = end = self._tensors[-1].place.stop if self._tensors else 0
        for index, name in enumerate(names):
            outputs, inputs = self._names.shapes[f"{name}.weight"]
            count = padded(outputs) // STRIP
            place = (
                range(first + index, first + len(names) * count, len(names)) if alternate else range(end, end + count)
            )
            self._tensors.append(_Tensor(name, WEIGHT_TYPES[self._weights.type(f"{name}.weight")], inputs, place))
            end += count
        return first, end - first, inputs, any(tensor.type.quantised for tensor in self._tensors[-len(names) :])

    def _lay_out(self, address: int) -> None:
        strips = self.model.strips
        for tensor in self._tensors:
            product = compiled_product(tensor.type.name).address
            strips[tensor.place] = 0, 0, product, tensor.lines, tensor.type.line.itemsize, tensor.type.inputs
        sizes = strips["lines"] * strips["line_bytes"]
        strips["weights"] = address + sizes.cumsum() - sizes

    def _load(self, memory: NDArray[np.uint8], pool: ThreadPoolExecutor) -> None:
        strips = [self._strips(tensor, memory) for tensor in self._tensors]
        self._memory, self._embedding = memory, strips[-1]
        with working("Loading weights", len(strips)) as advance:
            # The largest are at the end, and should not be left for one thread to finish alone.
            for _ in pool.map(self._fill, self._tensors[::-1], strips[::-1]):
                advance(1)
        for index, layer in enumerate(self.model.layers):
            for field, name in gain_names(self._spec).items():
                layer[field] = self._gain(f"{self._layer_name(index)}.{name}")
        self.model.head["gain"] = self._gain(f"{self._names.body}.norm")

    def _strips(self, tensor: _Tensor, memory: NDArray[np.uint8]) -> NDArray[Any]:
        first, last = self.model.strips["weights"][[tensor.place[0], tensor.place[-1]]].tolist()
        strides = (last - first) // max(len(tensor.place) - 1, 1), tensor.type.line.itemsize
        shape = len(tensor.place), tensor.lines
        return np.ndarray(shape, tensor.type.line, memory, first - memory.ctypes.data, strides)

    def _fill(self, tensor: _Tensor, strips: NDArray[Any]) -> None:
        name, count = f"{tensor.name}.weight", max(_PIECE_BYTES // tensor.strip_bytes, 1)
        for index, rows in enumerate(self._weights.rows(name, count * STRIP)):
            whole = padded(len(rows)), tensor.strip_bytes // STRIP
            if rows.shape != whole:
                rows = np.pad(rows, [(0, wanted - found) for wanted, found in zip(whole, rows.shape, strict=True)])
            piece = strips[index * count : (index + 1) * count]
            tensor.type.arrange(rows, piece)
            if tensor.type.quantised and not tensor.type.has_finite_scales(piece):
                raise self._weights.damaged(name, "has a block whose scale is not a finite number")
        if f"{tensor.name}.bias" in self._weights:
            address = self._keep(self._vector(f"{tensor.name}.bias"))
            self.model.strips["bias"][tensor.place] = address + 4 * STRIP * np.arange(len(strips))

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


def _shape(spec: Spec) -> Shape:
    return Shape(
        spec.hidden,
        spec.intermediate,
        spec.heads,
        spec.groups,
        spec.head_size,
        epsilon=np.float32(spec.epsilon),
        score_scale=np.float32(1) / np.sqrt(np.float32(spec.score_divisor or spec.head_size)),
        gelu=spec.activation == "gelu",
    )
