"""The state of a model that has delta layers beside its attention."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...domain.errors import InputError
from ...util.buffers import borrow
from ..base import BLOCK_TOKENS, Tensors
from . import delta
from .layout import Floats, Records
from .spec import Spec
from .state import OrderedState

# Beyond this many, the first three stay, which serve most prompts, and the latest.
_MOST_SNAPSHOTS = 6


class _Point(NamedTuple):
    """The recurrent state after `length` tokens. It is never written again, so a snapshot copies nothing."""

    length: int
    memory: Floats


class Advance:
    """The recurrent state during one job, by how many of its tokens are done."""

    def __init__(self, start: _Point, journal: Floats | None) -> None:
        self.start, self.journal = start, journal
        self._memories = {0: start.memory}

    def addresses(self, done: int, count: int) -> tuple[int, int, int]:
        """What a pass reads, what it writes, and its rows of the journal or 0."""
        before, after = self._memories[done], _new(self.start.memory.shape)
        self._memories = {done: before, done + count: after}
        return before.ctypes.data, after.ctypes.data, 0 if self.journal is None else self.journal[done:].ctypes.data

    def point(self, done: int) -> _Point:
        return _Point(self.start.length + done, self._memories[done])


class HybridState(OrderedState):
    """It can be cut to any length. The recurrent state then lags at a snapshot, until the engine catches it up.

    Guessed tokens are taken back without that: their pass notes in a journal what each did to the state.
    """

    def __init__(self, spec: Spec, fingerprint: str, settings: Records) -> None:
        super().__init__(spec, fingerprint)
        self._settings = settings
        self._shape = int(settings["layers"][0]), delta.state_width(settings[0])
        self._now: _Point | None = None
        self._snapshots: dict[int, _Point] = {}
        self._journaled: tuple[_Point, Floats] | None = None

    @property
    def computed(self) -> int:
        """How many of the tokens the recurrent state has taken in."""
        return self._now.length if self._now else 0

    def truncate(self, length: int) -> None:
        length = len(self.tokens[:length])
        self._snapshots = {at: point for at, point in self._snapshots.items() if at <= length}
        if self._journaled and length < self._journaled[0].length:
            self._journaled = None
        if length < self.computed and self._journaled:
            self._now = self._replayed(*self._journaled, length)
        elif length < self.computed:
            self._now = self._snapshots.get(max(self._snapshots, default=0))
        super().truncate(length)

    def growth(self, length: int) -> int:
        # A pass needs the state before it, and the state after.
        return super().growth(length) + (0 if self._now else 2 * 4 * self._shape[0] * self._shape[1])

    def begin(self, guessed: int) -> Advance:
        """For a job that continues the state. With a journal for this many tokens, if any."""
        start = self._now
        if start is None:
            start = _Point(0, _new(self._shape))
            start.memory.fill(0)
        width = delta.journal_width(self._settings[0])
        return Advance(start, _new((guessed, self._shape[0], width)) if guessed else None)

    def finish(self, advance: Advance, tokens: list[int]) -> None:
        """`tokens` are those of the job that were done."""
        self._journaled = None
        self.tokens += tokens
        self._now = advance.point(len(tokens))
        if advance.journal is not None:
            self._journaled = advance.start, advance.journal

    def keep_snapshot(self) -> None:
        if self._now:
            self._snapshots[self._now.length] = self._now
        if len(self._snapshots) > _MOST_SNAPSHOTS:
            del self._snapshots[sorted(self._snapshots)[_MOST_SNAPSHOTS // 2]]

    def export_snapshot(self, length: int) -> Tensors | None:
        point = self._now if length == self.computed else self._snapshots.get(length)
        if point is None:
            return None
        index, count = divmod(length, BLOCK_TOKENS)
        return {"recurrent": point.memory.copy(), **(self._export(index, count) if count else {})}

    def append_snapshot(self, tokens: Sequence[int], tensors: Tensors) -> None:
        block = dict(tensors)
        memory = block.pop("recurrent", np.empty(0))
        fits = memory.shape == self._shape and memory.dtype == np.float32
        if not fits or len(self) % BLOCK_TOKENS or (block and not tokens):
            raise InputError(f"This snapshot does not continue a state of {len(self)} tokens. Compute it again.")
        if tokens:
            self.append_block(tokens, block)
        self._now, self._journaled = _Point(len(self), np.ascontiguousarray(memory)), None
        self.keep_snapshot()

    def _replayed(self, start: _Point, journal: Floats, length: int) -> _Point:
        if length == start.length:
            return start
        after = _new(self._shape)
        addresses = (array.ctypes.data for array in (self._settings, start.memory, after, journal))
        delta.compiled_replay().ctypes(*addresses, length - start.length)
        return _Point(length, after)


def _new(shape: tuple[int, ...]) -> Floats:
    return borrow(4 * math.prod(shape)).view(np.float32).reshape(shape)
