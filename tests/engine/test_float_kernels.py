import numpy as np
import pytest

from kvmemory.engine.ordered.compiling import compiled_product
from kvmemory.engine.ordered.layout import STRIP
from kvmemory.engine.ordered.matmul import PANEL_ROWS
from kvmemory.engine.ordered.weight_types import WEIGHT_TYPES

# Several panels on any processor, and a short one.
INPUTS = 600


@pytest.mark.parametrize("name", ["BF16", "F16", "F32"])
@pytest.mark.parametrize("rows", [13, PANEL_ROWS, PANEL_ROWS + 5])
def test_many_rows_have_the_bits_of_each_alone(name, rows):
    kind, random = WEIGHT_TYPES[name], np.random.default_rng(0)
    x, bias = (random.standard_normal((rows, width), np.float32) for width in (INPUTS, STRIP))
    weights = random.standard_normal((STRIP, INPUTS), np.float32)
    stored = {"BF16": (weights.view(np.uint32) >> 16).astype(np.uint16), "F16": weights.astype(np.float16)}
    strip = np.zeros((1, INPUTS // kind.inputs), kind.line)
    kind.arrange(stored.get(name, weights).view(np.uint8), strip)

    def product(x, out):
        operands = x.ctypes.data, x.strides[0], strip.ctypes.data, out.ctypes.data, out.strides[0]
        compiled_product(name).ctypes(len(x), *operands, strip.shape[1], 0)
        return out

    alone = np.concatenate([product(x[row : row + 1], bias[row : row + 1].copy()) for row in range(rows)])
    assert product(x, bias.copy()).tobytes() == alone.tobytes()
    by_numpy = bias + x @ kind.rows(strip, np.arange(STRIP)).T
    assert np.allclose(alone, by_numpy, atol=1e-3) and alone.tobytes() != by_numpy.tobytes()
