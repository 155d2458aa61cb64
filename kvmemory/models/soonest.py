"""Gets a prefix's state in the way that is measured to be soonest: by reading it, or by computing meanwhile."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from ..domain.causes import Cause, Why
from ..engine.base import BLOCK_TOKENS, Engine, State
from .graft import Restored, StoredStates
from .pace import Outlook, Pace
from .race import Race

# Extends a state to these tokens.
Compute = Callable[[State, list[int]], None]


@dataclass(frozen=True)
class Obtained(Restored):
    # The positions that were computed although they are stored, and why.
    computed: range = range(0)
    sooner: Cause | None = None


class Soonest:
    def __init__(self, engine: Engine, stored: StoredStates, pace: Pace) -> None:
        self._engine, self._stored, self._pace = engine, stored, pace
        # Tokens that are computed between two looks at what has been read.
        self._step = max(engine.grain, BLOCK_TOKENS)

    def obtain(self, tokens: list[int], opening: int, at_hand: State, compute: Compute) -> Obtained:
        """As `StoredStates.restore`, unless the store is so slow that it pays to go on from `at_hand` meanwhile."""
        names, blocks = list(self._stored.parts(tokens)), self._stored.blocks
        uncached = {name: index for index, name in enumerate(names) if not blocks.cache.has(name)}
        if not uncached:
            return Obtained(**vars(self._stored.restore(tokens, opening=opening)))
        first, last = min(uncached.values()), max(uncached.values())
        # Computing can go on from the blocks in the caches, unless it needs a snapshot.
        cached = 0 if self._engine.recurrent else first * BLOCK_TOKENS // self._step * self._step
        missing = min((last + 1) * BLOCK_TOKENS, len(tokens)) - max(cached, len(at_hand))
        outlook = self._pace.outlook(len(uncached), max(missing, 1), self._step)
        if outlook and blocks.has(names):
            start = self._stored.restore(tokens[:cached]) if cached > len(at_hand) else Restored(at_hand, 0.0, None)
            if not start.cause:
                return self._race(tokens, uncached, outlook, start, compute)
        began = self._pace.clock()
        restored = self._stored.restore(tokens, opening=opening)
        if not restored.cause:
            self._pace.note_read(len(uncached), self._pace.clock() - began)
            self._pace.note_computing(len(tokens), restored.seconds, here=False)
        return Obtained(**vars(restored))

    def _race(
        self, tokens: list[int], uncached: Collection[str], outlook: Outlook, start: Restored, compute: Compute
    ) -> Obtained:
        state, parts = start.state, self._stored.parts(tokens)
        before, step = len(state), self._step // BLOCK_TOKENS
        race = Race(self._stored.blocks, self._pace, list(parts), uncached, step)
        first = min(math.ceil(before / self._step) * step, len(parts))
        met = race.run(first, outlook, self._engine.threads, lambda end: compute(state, tokens[: end * BLOCK_TOKENS]))
        computed = range(before, len(state))
        if len(state) == len(tokens):  # Then it has its snapshot too.
            met = len(parts)
        rest = self._stored.append(state, dict(list(parts.items())[met:]), lambda: race.blocks_from(met))
        if rest.cause:  # Blocks may be left without their snapshot.
            self._engine.rewind(state, len(state))
        times = Why.STORE_SLOW(reading_ms=round(1000 * outlook.reading), computing_ms=round(1000 * outlook.computing))
        sooner = Why.STATE_COMPUTED(times, computed=len(computed)) if computed else None
        return Obtained(state, start.seconds + rest.seconds, rest.cause, computed, sooner)
