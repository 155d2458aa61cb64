"""The rotary table, from IEEE additions and multiplications alone: libm's sine differs between machines."""

import math
from dataclasses import dataclass
from decimal import Context, Decimal

import numpy as np
from numpy.typing import NDArray

from .options import Options

# Pi/2 in two parts. The first has 33 bits, so its product with a whole number below 2**20 is exact.
_HALF_PI = (1.5707963267341256, 6.077100506506192e-11)
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(7))]
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in reversed(range(7))]
# Decoding asks for one position at a time, and numpy takes hardly longer over this many.
_RUN = 64
# One or two for each request that is being served.
_RUNS_KEPT = 128


@dataclass(frozen=True)
class Scaling:
    """Slows the frequencies down by `factor`. None of these kinds depends on the length of the text."""

    kind: str
    factor: float
    # Over the context that the model was trained on, a frequency that turns fewer than `slow` times is slowed in
    # full, and one that turns more than `fast` times is left alone.
    context: int = 0
    slow: float = 0
    fast: float = 0
    # YaRN also lengthens the vectors that it turns.
    amplitude: float = 1


@dataclass(frozen=True)
class DividedScaling(Scaling):
    """Each frequency is first divided by a number of its own. A new field of `Scaling` would change fingerprints."""

    divisors: tuple[float, ...] = ()


@dataclass(frozen=True)
class ProportionalScaling(Scaling):
    """Only this share of the frequencies, the fastest, turn at all."""

    share: float = 1


def yarn_amplitude(factor: float) -> float:
    return 0.1 * _log(max(factor, 1)) + 1


def read_rotary(rope: Options, theta: float, context: int) -> tuple[float, Scaling | None]:
    """The base and the scaling. The arguments stand in for what `rope` does not say."""
    kind = rope.choice(
        "rope_type", ["default", "linear", "llama3", "yarn", "proportional"], rope.get("type", "default")
    )
    if kind != "proportional":
        rope.choice("partial_rotary_factor", [1], 1)
    theta, trained = rope.number("rope_theta", theta), rope.whole("original_max_position_embeddings", context)
    scaling = None
    if kind == "linear":
        scaling = Scaling(kind, rope.number("factor"))
    elif kind == "proportional":
        if rope.number("partial_rotary_factor", 1) > 1:
            raise rope.invalid("partial_rotary_factor")
        scaling = ProportionalScaling(kind, rope.number("factor", 1), share=rope.number("partial_rotary_factor", 1))
    elif kind == "llama3":
        slow, fast = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        if fast < slow:
            raise rope.invalid("high_freq_factor")
        scaling = Scaling(kind, rope.number("factor"), trained, slow, fast)
    elif kind == "yarn":
        if rope.get("factor") is None or theta <= 1:
            raise rope.unsupported("rope_type", kind)
        factor, slow, fast = rope.number("factor"), rope.number("beta_slow", 1), rope.number("beta_fast", 32)
        amplitude = rope.number("attention_factor", yarn_amplitude(factor))
        rope.choice("truncate", [True], True)
        scaling = Scaling(kind, factor, trained, slow, fast, amplitude)
    rope.refuse_unread()
    return theta, scaling


class Rotary:
    def __init__(self, head_size: int, theta: float, scaling: Scaling | None) -> None:
        self._frequencies = _frequencies(head_size, theta, scaling)
        self._amplitude = np.float32(scaling.amplitude if scaling else 1)
        self._runs: dict[int, NDArray[np.float32]] = {}

    def turns(self, start: int, count: int) -> NDArray[np.float32]:
        """For each position, the cosine of every frequency and then the sine."""
        firsts = range(start - start % _RUN, start + count, _RUN)
        return np.concatenate([self._run(first)[max(start - first, 0) : start + count - first] for first in firsts])

    def _run(self, first: int) -> NDArray[np.float32]:
        if first not in self._runs:
            if len(self._runs) == _RUNS_KEPT:
                del self._runs[next(iter(self._runs))]
            self._runs[first] = _turns(self._frequencies, first, _RUN) * self._amplitude
        return self._runs[first]


def _frequencies(head_size: int, theta: float, scaling: Scaling | None) -> NDArray[np.float32]:
    """Rounded to float32 at the same steps as in transformers, since models were trained on those angles."""
    exact = Context(prec=30, traps=[])
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / np.float32(head_size)
    powers = [exact.power(Decimal.from_float(theta), Decimal.from_float(each)) for each in exponents.tolist()]
    plain = np.float32(1) / np.array([float(power) for power in powers], np.float32)
    if scaling is None:
        return plain
    if isinstance(scaling, DividedScaling):
        plain = plain / np.array(scaling.divisors, np.float32)
    if isinstance(scaling, ProportionalScaling):
        plain[int(scaling.share * head_size // 2) :] = 0
    if scaling.kind == "llama3":
        rounds = scaling.context / (2 * math.pi / plain)
        kept = np.clip((rounds - scaling.slow) / max(scaling.fast - scaling.slow, 1e-9), 0, 1)
    elif scaling.kind == "yarn":
        first, last = (
            head_size * _log(scaling.context / (rounds * 2 * math.pi)) / (2 * _log(theta))
            for rounds in (scaling.fast, scaling.slow)
        )
        first, last = max(math.floor(first), 0), min(math.ceil(last), head_size - 1)
        kept = 1 - np.clip((np.arange(len(plain), dtype=np.float32) - first) / (last - first or 0.001), 0, 1)
    else:
        kept = np.zeros_like(plain)
    return np.asarray((1 - kept) * plain / scaling.factor + kept * plain, np.float32)


def _log(value: float) -> float:
    return float(Context(prec=30).ln(Decimal.from_float(value)))


def _turns(frequencies: NDArray[np.float32], start: int, count: int) -> NDArray[np.float32]:
    angle = (np.arange(start, start + count).astype(np.float32)[:, None] * frequencies).astype(np.float64)
    quarters = np.rint(angle / _HALF_PI[0])
    rest = angle - quarters * _HALF_PI[0] - quarters * _HALF_PI[1]
    sine, cosine = rest * np.polyval(_SINE, rest * rest), np.polyval(_COSINE, rest * rest)
    quadrant = quarters.astype(np.int64) % 4
    halves = np.choose(quadrant, [cosine, -sine, -cosine, sine]), np.choose(quadrant, [sine, cosine, -sine, -cosine])
    return np.concatenate(halves, axis=1).astype(np.float32)
