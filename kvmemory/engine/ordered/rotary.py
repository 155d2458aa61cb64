"""The rotary table, from IEEE additions and multiplications alone: libm's sine differs between machines."""

import math
from decimal import Context, Decimal

import numpy as np
from numpy.typing import NDArray

from .spec import Spec

# Pi/2 in two parts. The first has 33 bits, so its product with a whole number below 2**20 is exact.
_HALF_PI = (1.5707963267341256, 6.077100506506192e-11)
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(7))]
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in reversed(range(7))]


def frequencies(spec: Spec) -> NDArray[np.float32]:
    """Rounded to float32 at the same steps as in transformers, since models were trained on those angles."""
    exact = Context(prec=30, traps=[])
    exponents = np.arange(0, spec.head_size, 2, dtype=np.float32) / np.float32(spec.head_size)
    powers = [exact.power(Decimal.from_float(spec.theta), Decimal.from_float(each)) for each in exponents.tolist()]
    return np.float32(1) / np.array([float(power) for power in powers], np.float32)


def turns(frequencies: NDArray[np.float32], start: int, count: int) -> NDArray[np.float32]:
    """For each position, the cosine of every frequency and then the sine."""
    angle = (np.arange(start, start + count).astype(np.float32)[:, None] * frequencies).astype(np.float64)
    quarters = np.rint(angle / _HALF_PI[0])
    rest = angle - quarters * _HALF_PI[0] - quarters * _HALF_PI[1]
    sine, cosine = rest * np.polyval(_SINE, rest * rest), np.polyval(_COSINE, rest * rest)
    quadrant = quarters.astype(np.int64) % 4
    halves = np.choose(quadrant, [cosine, -sine, -cosine, sine]), np.choose(quadrant, [sine, cosine, -sine, -cosine])
    return np.concatenate(halves, axis=1).astype(np.float32)
