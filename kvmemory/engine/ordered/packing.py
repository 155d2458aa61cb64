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
from .layers import layers_of, pairs_of
from .layout import HEAD, LAYER, STRIP, STRIP_RECORD, Floats, Model, Shape, padded, widened
from .spec import Spec
from .steps import Steps
from .tensor_names import LAYER_EMBEDDING, LAYER_PROJECTION, Part, find_names, gain_names, matrix_parts
from .weight_types import WEIGHT_TYPES, WeightType

# A tensor is read in pieces that stay in the processor's cache while they are rearranged.
_PIECE_BYTES = 2**19
_MOST_THREADS = 8
# Windows would charge for a private mapping twice: for the pages, and for their copies.
_ACCESS = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY


@dataclass(frozen=True)
class _Tensor:
    name: str
    half: int | None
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
        self._layers = layers_of(spec)
        layers, head = np.zeros(spec.layers, LAYER), np.zeros(1, HEAD)
        for number, (record, layer) in enumerate(zip(layers, self._layers, strict=True)):
            for field, parts in matrix_parts(spec, layer).items():
                named = [Part(f"{self._layer_name(number)}.{name}", half) for name, half in parts]
                record[field] = self._plan(*named, alternate=field == "gate_up")
            record["index"], record["window"] = layer.index, layer.window
            record["local"], record["shared"] = layer.is_local, layer.is_shared
        layers["scale"] = 1
        layers["completes"][sum(not layer.is_shared for layer in self._layers) - 1] = True
        head["matrix"] = self._plan(Part(self._names.head))
        if self._names.embedding != self._names.head:
            self._plan(Part(self._names.embedding))
        if spec.layer_input:
            head["layer_inputs"] = self._plan(Part(f"{self._names.body}.{LAYER_PROJECTION}"))
            self._plan(Part(f"{self._names.body}.{LAYER_EMBEDDING}"))
        self.size = sum(len(tensor.place) * tensor.strip_bytes for tensor in self._tensors)
        self.model = Model(_shapes(spec), np.zeros(self._tensors[-1].place.stop, STRIP_RECORD), layers, head)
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
                self._steps = Steps(self._spec, self._weights, self._names.body, self.model)
            list(mapping)
            self._load(memory, pool)
        finally:
            pool.shutdown(cancel_futures=True)

    def embed(self, tokens: NDArray[np.int64]) -> Floats:
        rows = self._look_up(self._names.embedding, tokens)
        return rows * np.float32(math.sqrt(self._spec.hidden)) if self._spec.gemma else rows

    def embed_for_layers(self, tokens: NDArray[np.int64]) -> Floats:
        rows = self._look_up(f"{self._names.body}.{LAYER_EMBEDDING}", tokens)
        return rows * np.float32(math.sqrt(self._spec.layer_input))

    def _look_up(self, name: str, tokens: NDArray[np.int64]) -> Floats:
        tensor, strips = self._loaded[name]
        return tensor.type.rows(strips, tokens)[:, : tensor.inputs]

    def _layer_name(self, index: int) -> str:
        return f"{self._names.body}.layers.{index}"

    def _plan(self, *parts: Part, alternate: bool = False) -> tuple[int, ...]:
        """Adds a matrix of tensors with the same inputs, and returns its record. With `alternate`, they take turns."""
        first = end = self._tensors[-1].place.stop if self._tensors else 0
        for index, (name, half) in enumerate(parts):
            outputs, inputs = self._names.shapes[f"{name}.weight"]
            count = padded(outputs if half is None else outputs // 2) // STRIP
            place = (
                range(first + index, first + len(parts) * count, len(parts)) if alternate else range(end, end + count)
            )
            self._tensors.append(_Tensor(name, half, WEIGHT_TYPES[self._weights.type(f"{name}.weight")], inputs, place))
            end += count
        return first, end - first, inputs, any(tensor.type.quantised for tensor in self._tensors[-len(parts) :])

    def _lay_out(self, address: int) -> None:
        strips = self.model.strips
        for tensor in self._tensors:
            product = compiled_product(tensor.type.name).address
            strips[tensor.place] = 0, 0, product, tensor.lines, tensor.type.line.itemsize, tensor.type.inputs
        sizes = strips["lines"] * strips["line_bytes"]
        strips["weights"] = address + sizes.cumsum() - sizes

    def _load(self, memory: NDArray[np.uint8], pool: ThreadPoolExecutor) -> None:
        strips = [self._strips(tensor, memory) for tensor in self._tensors]
        self._loaded = {tensor.name: (tensor, own) for tensor, own in zip(self._tensors, strips, strict=True)}
        with working("Loading weights", len(strips)) as advance:
            # The largest are at the end, and should not be left for one thread to finish alone.
            for _ in pool.map(self._fill, self._tensors[::-1], strips[::-1]):
                advance(1)
        for number, (record, layer) in enumerate(zip(self.model.layers, self._layers, strict=True)):
            for field, name in gain_names(self._spec, layer).items():
                record[field] = self._gain(f"{self._layer_name(number)}.{name}")
            if self._spec.gemma4:
                record["value_gain"] = self._keep(np.ones(layer.head_size, np.float32))
                record["scale"] = widened(self._weights.read(f"{self._layer_name(number)}.layer_scalar"))[0]
        self.model.head["gain"] = self._gain(f"{self._names.body}.norm")

    def _strips(self, tensor: _Tensor, memory: NDArray[np.uint8]) -> NDArray[Any]:
        first, last = self.model.strips["weights"][[tensor.place[0], tensor.place[-1]]].tolist()
        strides = (last - first) // max(len(tensor.place) - 1, 1), tensor.type.line.itemsize
        shape = len(tensor.place), tensor.lines
        return np.ndarray(shape, tensor.type.line, memory, first - memory.ctypes.data, strides)

    def _fill(self, tensor: _Tensor, strips: NDArray[Any]) -> None:
        name, count = f"{tensor.name}.weight", max(_PIECE_BYTES // tensor.strip_bytes, 1)
        if tensor.half is not None:  # A piece is then whole heads.
            count += -count % (self._spec.head_size // math.gcd(self._spec.head_size, STRIP))
        for index, read in enumerate(self._weights.rows(name, count * STRIP * (1 if tensor.half is None else 2))):
            rows = self._half(tensor, read)
            whole = padded(len(rows)), tensor.strip_bytes // STRIP
            if rows.shape != whole:
                rows = np.pad(rows, [(0, wanted - found) for wanted, found in zip(whole, rows.shape, strict=True)])
            piece = strips[index * count : (index + 1) * count]
            tensor.type.arrange(rows, piece)
            if tensor.type.quantised and not tensor.type.has_finite_scales(piece):
                raise self._weights.damaged(name, "has a block whose scale is not a finite number")
        if f"{tensor.name}.bias" in self._weights:
            address = self._keep(self._vector(self._half(tensor, self._weights.read(f"{tensor.name}.bias"))))
            self.model.strips["bias"][tensor.place] = address + 4 * STRIP * np.arange(len(strips))

    def _half(self, tensor: _Tensor, rows: NDArray[Any]) -> NDArray[Any]:
        if tensor.half is None:
            return rows
        halves = rows.reshape(-1, 2, self._spec.head_size, *rows.shape[1:])
        return np.ascontiguousarray(halves[:, tensor.half]).reshape(-1, *rows.shape[1:])

    def _gain(self, name: str) -> int:
        gain, spec = self._vector(self._weights.read(f"{name}.weight")), self._spec
        return self._keep(gain + np.float32(1) if (spec.gemma or spec.delta) and not spec.whole_gains else gain)

    def _vector(self, values: NDArray[Any]) -> Floats:
        vector = np.zeros(padded(len(values)), np.float32)
        vector[: len(values)] = widened(values)
        return vector

    def _keep(self, vector: Floats) -> int:
        self._vectors.append(vector)
        return vector.ctypes.data


def _touch(memory: NDArray[np.uint8]) -> None:
    memory[:: mmap.PAGESIZE] = 0


def _shapes(spec: Spec) -> tuple[Shape, Shape]:
    pairs = pairs_of(spec)
    shapes = [
        Shape(
            spec.hidden,
            spec.heads,
            groups,
            head_size,
            turned=spec.turned or head_size,
            pairs=len(pairs),
            pair=pair,
            epsilon=np.float32(spec.epsilon),
            score_scale=np.float32(1) / np.sqrt(np.float32(spec.score_divisor or head_size)),
            gelu=spec.activation == "gelu",
        )
        for pair, (_, groups, head_size) in enumerate(pairs)
    ]
    return shapes[0], shapes[-1]
