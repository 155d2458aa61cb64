"""The types that weights are stored in, and how a strip holds each. A strip is as large as its part of the file.

A row of a matrix is a run of blocks: one number, two in bfloat16, or 32 or 256 quantised ones with their scales. A
strip has a line for each block. The line holds the first 32-bit word of that block for all 64 outputs, then the
second, and so on, and last the 16 bits that may be left over. So one load gives the same word of many outputs.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .layout import GROUP, STRIP, Floats, widened

# Exchanges of bits, as a distance and a mask, that move bit 4i + j of a word to 8j + i. Q5_0's fifth bits then lie in
# the same bytes as the other four.
_FIFTH_BITS = (1, 0x22222222), (3, 0x0A0A0A0A), (6, 0x00CC00CC), (12, 0x0000F0F0)


@dataclass(frozen=True)
class WeightType:
    name: str
    # Of one block.
    inputs: int
    size: int
    half_first: bool = False

    @property
    def quantised(self) -> bool:
        return self.inputs >= GROUP

    @property
    def words(self) -> int:
        return self.size // 4

    @cached_property
    def line(self) -> np.dtype[Any]:
        return np.dtype([("words", "<u4", (self.words, STRIP)), ("half", "<f2", (self.size % 4 // 2, STRIP))])

    @cached_property
    def _block(self) -> np.dtype[Any]:
        fields = [("words", "<u4", (self.words,)), ("half", "<f2", (self.size % 4 // 2,))]
        return np.dtype(fields[::-1] if self.half_first else fields)

    def arrange(self, rows: NDArray[np.uint8], strips: NDArray[Any]) -> None:
        """Fills strips with as many rows of the file as they have outputs."""
        blocks = rows.view(self._block).reshape(len(strips), STRIP, -1)
        for field in ("words", "half"):
            strips[field] = blocks[field].transpose(0, 2, 3, 1)
        if self.name == "Q5_0":
            strips["words"][:, :, 0] = _exchanged(strips["words"][:, :, 0], _FIFTH_BITS)

    def has_finite_scales(self, strips: NDArray[Any]) -> bool:
        scales = strips["half"] if self.size % 4 else strips["words"][:, :, 0]
        return not (scales.view("<u2") & 0x7C00 == 0x7C00).any()

    def rows(self, strips: NDArray[Any], outputs: NDArray[np.int64]) -> Floats:
        """The weights of these outputs."""
        blocks = np.empty((len(outputs), strips.shape[1]), self._block)
        for field in ("words", "half"):
            blocks[field] = strips[field][outputs // STRIP, :, :, outputs % STRIP]
        if not self.quantised:
            return widened(blocks.view({"BF16": "<u2", "F16": "<f2", "F32": "<f4"}[self.name]))
        from gguf import GGMLQuantizationType, dequantize

        if self.name == "Q5_0":
            blocks["words"][:, :, 0] = _exchanged(blocks["words"][:, :, 0], _FIFTH_BITS[::-1])
        # Its products are exact in float32, so a weight is rounded once at most, whatever the library's order.
        return dequantize(blocks.view(np.uint8), GGMLQuantizationType[self.name])


def _exchanged(words: NDArray[np.uint32], exchanges: tuple[tuple[int, int], ...]) -> NDArray[np.uint32]:
    for distance, mask in exchanges:
        differing = (words ^ words >> distance) & mask
        words = np.asarray(words ^ differing ^ differing << distance, np.uint32)
    return words


BFLOAT16, FLOAT16, FLOAT32 = WeightType("BF16", 2, 4), WeightType("F16", 1, 2), WeightType("F32", 1, 4)
WEIGHT_TYPES = {
    weight_type.name: weight_type
    for weight_type in (
        BFLOAT16,
        FLOAT16,
        FLOAT32,
        WeightType("Q8_0", 32, 34, half_first=True),
        WeightType("Q4_0", 32, 18, half_first=True),
        WeightType("Q5_0", 32, 22, half_first=True),
        WeightType("Q4_K", 256, 144),
        WeightType("Q5_K", 256, 176),
        WeightType("Q6_K", 256, 210),
    )
}
