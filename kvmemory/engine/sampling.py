"""Chooses a token from logits. The choice depends on the logits, the seed and the position, and on nothing else."""

from bisect import bisect_right
from decimal import Context
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from ..util.digest import digest

TEMPERATURE = 0.7
TOP_K = 40


def choose(logits: NDArray[np.float32], seed: int | None, position: int) -> int:
    if seed is None:
        return int(logits.argmax())
    count = min(TOP_K, len(logits))
    candidates = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
    scaled = (logits[candidates].astype(np.float64) - logits.max()) / TEMPERATURE
    # decimal's exp is correctly rounded, so a seed gives the same reply on every machine. libm's is not.
    exact = Context(prec=17, traps=[])
    totals = list(accumulate(float(exact.exp(exact.create_decimal(value))) for value in scaled.tolist()))
    uniform = int(digest(seed, position)[:13], 16) / 16**13
    return int(candidates[bisect_right(totals, uniform * totals[-1], hi=len(totals) - 1)])
