"""How fast a memory's store has given blocks and its engine has computed them, and whether a graft should do both.

The rule leans towards reading. It goes by the quickest of several reads, so that a stall now and then on a busy machine
changes nothing, and it asks for a gain that is large both in milliseconds and as a share of the wait.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

from ..util.forks import renew_in_children

LEAST_GAIN_SECONDS, LEAST_GAIN_SHARE = 0.05, 0.25
LEAST_READS = 3
# Fewer reads will do if they took longer than computing, and so long that a busy machine does not explain it.
PLAINLY_SLOW_SECONDS = 2.0
_READS_COMPARED, _TIMINGS_KEPT = 5, 32
# A store that hangs would otherwise cost a thread for every graft.
_MOST_READERS = 8


@dataclass(frozen=True)
class Outlook:
    """The seconds that the same blocks are expected to take."""

    reading: float
    computing: float

    @property
    def share_read(self) -> float:
        """Where reading from one end meets computing from the other."""
        return self.computing / (self.reading + self.computing)


class Pace:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.clock = clock
        # Blocks that were in no cache of this process, and seconds.
        self._reads: deque[tuple[int, float]] = deque(maxlen=_TIMINGS_KEPT)
        # Seconds a token: of passes here, and as the store recorded them, perhaps on another machine.
        self._passes: deque[float] = deque(maxlen=_TIMINGS_KEPT)
        self._recorded: deque[float] = deque(maxlen=_TIMINGS_KEPT)
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._lock = threading.Lock()
        self._readers: list[threading.Thread] = []

    def note_read(self, blocks: int, seconds: float) -> None:
        with self._lock:
            self._reads.append((blocks, seconds))

    def note_computing(self, tokens: int, seconds: float, *, here: bool = True) -> None:
        if seconds > 0:
            with self._lock:
                (self._passes if here else self._recorded).append(seconds / tokens)

    def outlook(self, blocks: int, tokens: int, step: int) -> Outlook | None:
        """For reading `blocks`, or computing `tokens` in steps of `step`. None unless doing both is much sooner."""
        with self._lock:
            # A far smaller read is mostly latency, and says little about this one.
            alike = [seconds / count for count, seconds in self._reads if 2 * count >= blocks][-_READS_COMPARED:]
            passes = list(self._passes or self._recorded)
        if not alike or not passes:
            return None
        outlook = Outlook(blocks * min(alike), tokens * median(passes))
        if len(alike) < LEAST_READS and outlook.reading < max(PLAINLY_SLOW_SECONDS, outlook.computing):
            return None
        # The two may meet just after a step has begun.
        both = min(outlook.reading * outlook.share_read + step * median(passes), outlook.computing)
        return (
            outlook if outlook.reading - both >= max(LEAST_GAIN_SECONDS, LEAST_GAIN_SHARE * outlook.reading) else None
        )

    def start_reader(self, read: Callable[[], None]) -> None:
        """Does nothing if there are too many, as the graft can do without."""
        reader = threading.Thread(target=read, name="kvmemory-reader", daemon=True)
        with self._lock:
            self._readers = [earlier for earlier in self._readers if earlier.is_alive()]
            if len(self._readers) < _MOST_READERS:
                with suppress(RuntimeError):  # The process may have no more threads.
                    reader.start()
                    self._readers.append(reader)

    def wait_for_readers(self) -> None:
        """No graft waits for a read that computing has overtaken, but closing the store has to."""
        for reader in list(self._readers):
            reader.join()
