"""Puts the tokens of all the threads that use an engine into shared passes.

No sum runs across tokens of different requests, so what shares a pass cannot change a bit. The scheduler has no thread
of its own: a caller that finds no pass running runs the next, for everyone.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ...util.forks import renew_in_children
from ..base import Logits
from .hybrid_state import Advance

PASS_TOKENS = 96
# While replies are being written, prompts get only this much of each pass, so that the replies keep moving.
_PROMPT_TOKENS_BESIDE_REPLIES = 24
# A reply's thread needs a moment to choose its token. The next pass waits for that, at most this share of the last one.
_PATIENCE = 0.25


@dataclass(eq=False)
class Job:
    """One call of `Engine.score`."""

    tokens: NDArray[np.int64]
    start: int
    pages: NDArray[np.int64]
    # For the last of the tokens.
    logits: Logits
    # The owner of those pages, which must outlast any pass over them.
    state: object
    advance: Advance | None = None
    thread: int = field(default_factory=threading.get_ident)
    done: int = 0
    overflowed: bool = False

    @property
    def left(self) -> int:
        return 0 if self.overflowed else len(self.tokens) - self.done

    @property
    def is_reply(self) -> bool:
        """A chosen token and the guesses after it all want their logits."""
        return len(self.logits) == len(self.tokens) <= _PROMPT_TOKENS_BESIDE_REPLIES


# A job, and how many of its tokens a pass takes.
Share = tuple[Job, int]


class Scheduler:
    def __init__(self) -> None:
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        # It is entered directly, since an interrupt in a condition's own __enter__ would leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._waiting: list[Job] = []
        self._running: list[Job] = []
        # The job whose caller runs the present pass, and since when.
        self._leader: Job | None = None
        self._began = 0.0
        # The threads and states whose jobs ended with the last pass, and until when the next one waits for them.
        self._expected: list[tuple[int, int]] = []
        self._deadline = 0.0

    def finish(self, job: Job, run_pass: Callable[[list[Share]], None]) -> None:
        """`run_pass` advances the jobs that it is given. If it raises, they stay as they were, for the next caller."""
        try:
            self._join(job)
            while shares := self._next_pass(job):
                try:
                    run_pass(shares)
                except MemoryError:
                    if [other for other, _ in shares] == [job]:
                        raise
                    if job.left:  # It may have been another job that needed too much.
                        run_pass(divide([job]))
        except BaseException:
            self._withdraw(job)
            raise

    def _join(self, job: Job) -> None:
        with self._lock:
            self._waiting.append(job)
            self._expected = [
                (thread, state) for thread, state in self._expected if thread != job.thread and state != id(job.state)
            ]

    def _next_pass(self, job: Job) -> list[Share]:
        """Waits until this job's caller is to run a pass, and returns its shares, or none once the job has ended."""
        with self._lock:
            self._end_pass(job)
            while job.left or job in self._running:
                if self._running:
                    self._changed.wait()
                elif self._expected and (delay := self._deadline - time.monotonic()) > 0:
                    self._changed.wait(delay)
                else:
                    shares = divide(self._waiting)
                    self._leader, self._began = job, time.monotonic()
                    self._running = [other for other, _ in shares]
                    return shares
            return []

    def _withdraw(self, job: Job) -> None:
        with self._lock:
            self._end_pass(job)
            self._waiting = [other for other in self._waiting if other is not job]
            while job in self._running:  # Even after an interrupt: the pass is writing to this job's state.
                self._changed.wait()

    def _end_pass(self, job: Job) -> None:
        """If this job's caller ran one. An interrupt may come anywhere in this, and it is then called again."""
        if self._leader is job:
            jobs, now = self._running, time.monotonic()
            # Those that found no room come first next time.
            self._waiting = sorted((other for other in self._waiting if other.left), key=jobs.__contains__)
            self._expected = [(other.thread, id(other.state)) for other in jobs if not other.left]
            self._deadline = now + _PATIENCE * (now - self._began)
            self._changed.notify_all()
            self._running, self._leader = [], None


def divide(jobs: list[Job]) -> list[Share]:
    replies, prompts = [job for job in jobs if job.is_reply], [job for job in jobs if not job.is_reply]
    shares = _evenly(prompts, _PROMPT_TOKENS_BESIDE_REPLIES if replies else PASS_TOKENS)
    return _evenly(replies, PASS_TOKENS - sum(count for _, count in shares)) + shares


def _evenly(jobs: list[Job], room: int) -> list[Share]:
    """What a short job leaves of its share goes to the longer ones."""
    shares: list[Share] = []
    jobs = sorted(jobs[:room], key=lambda job: job.left)
    for job in jobs:
        count = min(job.left, room // (len(jobs) - len(shares)))
        shares.append((job, count))
        room -= count
    return shares
