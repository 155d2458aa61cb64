"""Reads a chain of blocks from its far end while the engine computes it from the near end, until the two meet.

The bits are the same either way. Computing never waits for the store, so the state is there no later than by computing
alone, however slow the store turns out to be.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

from ..domain.errors import StoreError
from ..store.blocks import Block, Blocks
from .pace import Outlook, Pace

logger = logging.getLogger("kvmemory")


class Race:
    """Places are indexes into `names`. The two sides meet at a multiple of `step`, or at the end."""

    def __init__(self, blocks: Blocks, pace: Pace, names: Sequence[str], uncached: Collection[str], step: int) -> None:
        self._blocks, self._pace, self._names, self._uncached, self._step = blocks, pace, names, uncached, step
        # Each of these two is moved by one side only. All blocks from `_read_from` on are in `_found`.
        self._computed_to, self._read_from = 0, len(names)
        self._found: dict[str, Block] = {}
        self._is_over = False
        self._failure: Exception | None = None

    def run(self, start: int, outlook: Outlook, threads: int, compute_to: Callable[[int], None]) -> int:
        """Returns where the two met. `start` is a multiple of the step, and may itself be still to compute."""
        self._computed_to = start
        self._pace.start_reader(lambda: self._read(outlook, threads))
        try:
            compute_to(start)
            while self._computed_to < self._read_from:
                self._computed_to = min(self._computed_to + self._step, len(self._names))
                compute_to(self._computed_to)
        finally:
            self._is_over = True
        return self._computed_to

    def blocks_from(self, place: int) -> Iterator[Block]:
        """Then raises if the reading came upon damage, so that the state is stored again."""
        failure = self._failure
        yield from (self._found[name] for name in self._names[place:])
        if failure:
            raise failure

    def _read(self, outlook: Outlook, threads: int) -> None:
        began = self._pace.clock()
        try:
            while not self._is_over and (batch := self._next_batch(outlook)):
                self._found |= {block.name: block for block in self._blocks.read(batch, threads)}
                if batch[-1] not in self._found:  # It was evicted just now.
                    break
                self._read_from -= len(batch)
        except StoreError as error:
            logger.warning("Stored state could not be read, so it is computed. %s", error)
        except Exception as error:  # Damage, which the computing thread takes up.
            self._failure = error
        if count := sum(name in self._uncached for name in self._found):
            # Small batches are slower than one large read, so a race can only show that the store has become quicker.
            seconds = (self._pace.clock() - began) * len(self._uncached) / count
            self._pace.note_read(len(self._uncached), min(seconds, outlook.reading))
        with suppress(StoreError):  # A read that outlasted an erasure has put its blocks back into the caches.
            self._blocks.has(self._names)

    def _next_batch(self, outlook: Outlook) -> Sequence[str]:
        """All that reading is expected to win at once, since a store fetches the blocks of one read side by side."""
        near, far = self._computed_to, self._read_from
        while far > near and self._names[far - 1] not in self._uncached:
            far -= 1
        start = far - max(round((far - near) * outlook.share_read), 1)
        return self._names[max(start - start % self._step, near) : self._read_from]
