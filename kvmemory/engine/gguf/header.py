"""The metadata and the list of tensors of one GGUF file."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType
from gguf.gguf_reader import GGUFReader, ReaderField
from numpy.typing import DTypeLike, NDArray

from ...util.tensors import Extent

_LENGTH = struct.Struct("<Q")
_ARRAY = struct.Struct("<IQ")
_CUT = "it is cut short"
# The largest vocabularies take 16 MB. Without a limit, a damaged length would have gigabytes of weights read as text.
_MOST_HEADER_BYTES = 2**27


@dataclass(frozen=True)
class Strings:
    """An array of strings, kept as it is stored. As Python objects, a vocabulary takes several times the memory."""

    stored: bytes
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[str]:
        end = 0
        for _ in range(self.count):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(self.stored, end)[0]
            yield self.stored[start:end].decode()

    def __repr__(self) -> str:
        return f"[{self.count} strings]"


@dataclass(frozen=True)
class Header:
    # A value is a Python scalar, a list of them, or `Strings`.
    metadata: dict[str, Any]
    tensors: dict[str, Extent]


def read_header(path: Path) -> Header:
    """Raises ValueError or OSError, with the cause, unless the header is sound and every tensor lies in the file."""
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError("it is not a GGUF file")
    try:
        reader = _Reader(path)
    except KeyError as error:
        raise ValueError(error.args[0]) from error
    metadata = {name: reader.value(field) for name, field in reader.fields.items() if not name.startswith("GGUF.")}
    return Header(metadata, reader.extents)


class _Reader(GGUFReader):
    """The library's reader makes arrays for each item of an array, which for a vocabulary takes seconds and hundreds
    of megabytes. It also believes every length. This one takes an array whole, and checks each read."""

    def value(self, field: ReaderField) -> Any:
        stored = field.parts[-1]
        if field.types == [GGUFValueType.ARRAY, GGUFValueType.STRING]:
            return Strings(stored.tobytes(), int(field.parts[-2][0]))
        if field.types == [GGUFValueType.STRING]:
            return stored.tobytes().decode(errors="replace")
        return stored.tolist() if field.types[0] == GGUFValueType.ARRAY else stored.item()

    def _get(self, offset: int, dtype: DTypeLike, count: int = 1, override_order: Any = None) -> NDArray[Any]:
        if self.byte_order != "I":
            raise ValueError("it is big-endian")
        end = offset + np.dtype(dtype).itemsize * int(count)
        if end > _MOST_HEADER_BYTES:
            raise ValueError("a length in its header is damaged")
        if end > len(self.data):
            raise ValueError(_CUT)
        return np.frombuffer(self.data, dtype, int(count), offset)

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[NDArray[Any]], list[int], list[GGUFValueType]]:
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        code, count = _ARRAY.unpack(self._get(orig_offs, np.uint8, _ARRAY.size).tobytes())
        kind, start = GGUFValueType(code), orig_offs + _ARRAY.size
        if kind == GGUFValueType.ARRAY:
            raise ValueError("it has an array of arrays")
        if kind == GGUFValueType.STRING:
            items = self._get(start, np.uint8, self._end_of_strings(start, count) - start)
        else:
            items = self._get(start, self.gguf_scalar_to_np[kind], count)
        return _ARRAY.size + items.nbytes, [np.array([count]), items], [1], [GGUFValueType.ARRAY, kind]

    def _end_of_strings(self, position: int, count: int) -> int:
        """Beyond what may be read, if the strings do not end before that."""
        stored = self.data.data
        last = min(len(stored), _MOST_HEADER_BYTES) - _LENGTH.size
        for _ in range(count):
            if position > last:
                return position + _LENGTH.size
            position += _LENGTH.size + _LENGTH.unpack_from(stored, position)[0]
        return position

    def _build_tensors(self, start_offs: int, fields: list[ReaderField]) -> None:
        """Only notes where they lie. Pages that were read through the map would count twice, once copied."""
        self.extents: dict[str, Extent] = {}
        end = int(start_offs)
        for field in sorted(fields, key=lambda field: int(field.parts[-1][0])):
            *_, sizes, code, offset = field.parts
            extent = _extent(field.name, int(code[0]), tuple(sizes.tolist()[::-1]), int(start_offs) + int(offset[0]))
            if field.name in self.extents:
                raise ValueError(f"it has {field.name} twice")
            if extent.start < end or extent.start % int(self.alignment):
                raise ValueError(f"{field.name} is out of place")
            if extent.end > len(self.data):
                raise ValueError(f"{_CUT}, in {field.name}")
            self.extents[field.name], end = extent, extent.end


def _extent(name: str, code: int, shape: tuple[int, ...], start: int) -> Extent:
    if not 1 <= len(shape) <= 4:
        raise ValueError(f"{name} has {len(shape)} dimensions")
    if code not in GGML_QUANT_SIZES:
        return Extent(f"type {code}", shape, start, start)  # Its size is unknown, and it is refused later.
    kind = GGMLQuantizationType(code)
    block_values, block_bytes = GGML_QUANT_SIZES[kind]
    if shape[-1] % block_values:
        raise ValueError(f"{name} has the shape {shape}, which is not whole blocks of {kind.name}")
    return Extent(kind.name, shape, start, start + math.prod(shape) // block_values * block_bytes)
