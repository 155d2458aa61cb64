"""The two sides of every comparison, and how they take turns."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import median

from kvmemory import load_engine
from kvmemory.demo.tasks import KINDS
from kvmemory.engine.checkpoint import Checkpoint

from .stock import Stock

TEXT = "\n\n".join(f"{each.task}\n{kind.solution}" for kind in KINDS for each in kind.instances)


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    against: str = ""
    result: str = ""
    bfloat16: str = ""
    must: str = ""
    goal: str = ""


class Rig:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.engine = options, load_engine(options.model, numerics="ordered", threads=options.threads)
        is_gguf = options.model.endswith(".gguf")
        files = [Path(options.model)] if is_gguf else Checkpoint.find(options.model).weight_files()
        self.weight_bytes = sum(path.stat().st_size for path in files)
        self.dtypes = ["float32", "bfloat16"] if options.bfloat16 else ["float32"]
        # Sentences that follow the table.
        self.notes: list[str] = []

    @cached_property
    def stocks(self) -> dict[str, Stock]:
        return {dtype: Stock(self.options.model, dtype, self.options.threads) for dtype in self.dtypes}

    def with_stocks(self, work: Callable[[Stock], float]) -> dict[str, Callable[[], float]]:
        return {dtype: partial(work, stock) for dtype, stock in self.stocks.items()}

    def tokens(self, count: int) -> list[int]:
        once = self.engine.chat.encode([{"role": "user", "content": TEXT}])
        return (once * (count // len(once) + 1))[:count]


def medians(rounds: int, sides: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Each side in turn, `rounds` times over."""
    found = defaultdict(list)
    for _ in range(rounds):
        for name, side in sides.items():
            time.sleep(0.1)  # torch's threads spin for a while after their work, which would slow whoever runs next.
            found[name].append(side())
    return {name: median(values) for name, values in found.items()}


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def rate(tokens: int) -> Callable[[float], str]:
    return lambda seconds: f"{tokens / seconds:.{1 if tokens < 100 * seconds else 0}f} tokens/s"


def times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 20 else 1 if ratio >= 3 else 2}f} times"


def target(text: str, met: bool) -> str:
    return f"{text}: {'met' if met else '**missed**'}"


def faster(
    measure: str,
    seconds: Mapping[str, float],
    must: float = 0,
    goal: float = 0,
    show: Callable[[float], str] = duration,
) -> Row:
    """A row for "ours" against "peer" or else stock in "float32", with "bfloat16" beside it if that was timed."""
    against = seconds.get("peer") or seconds["float32"]
    ratio, half = against / seconds["ours"], seconds.get("bfloat16")
    return Row(
        measure,
        show(seconds["ours"]),
        show(against),
        times(ratio),
        f"{show(half)}, {times(half / seconds['ours'])}" if half else "",
        *(target(f"{least:g}", ratio >= least) if least else "" for least in (must, goal)),
    )
