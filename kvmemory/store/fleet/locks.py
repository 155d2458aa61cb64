"""Which writes exclude each other.

A write of the whole store locks the table `kvmemory_store` in EXCLUSIVE mode, as a migration does, and as every write
of an earlier release did. A write of a namespace locks that table in a mode that conflicts only with that one, and
takes an advisory lock for its namespace. All that such writes have in common is the one row of `disk`, for which they
take a further advisory lock.

The order is namespaces, then the table, then `disk`. Every lock ends with its transaction, so a pooler may hand the
connection on.
"""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakValueDictionary

from xxhash import xxh3_64_intdigest

from ..sql import Busy

WHOLE_STORE = "LOCK TABLE kvmemory_store IN EXCLUSIVE MODE"
# Half of a memory's connections, so that the rest are left to readers.
_WRITERS = 4


def key_of(schema: str, namespace: str) -> int:
    """Two namespaces with the same key only take turns."""
    return xxh3_64_intdigest(f"kvmemory {schema} {namespace}".encode(errors="surrogatepass")) >> 1


def statements(schema: str, namespaces: Collection[str]) -> str:
    """That lock those namespaces, or without any the whole store."""
    if not namespaces:
        return WHOLE_STORE
    keys = sorted(key_of(schema, namespace) for namespace in namespaces)
    own = "".join(f"SELECT pg_advisory_xact_lock({key}); " for key in keys)
    return f"{own}LOCK TABLE kvmemory_store IN ROW EXCLUSIVE MODE"


def disk(schema: str) -> str:
    """Not the row's own lock: taken under a savepoint, that would cost the server a multixact for every block."""
    return f"SELECT pg_advisory_xact_lock({xxh3_64_intdigest(f'kvmemory disk {schema}'.encode()) >> 1})"


class Turns:
    """A memory's threads queue here, so that those which wait for one namespace take only one connection."""

    def __init__(self, shown: str) -> None:
        self._shown = shown
        self._queues: WeakValueDictionary[frozenset[str], threading.Lock] = WeakValueDictionary()
        self._guard = threading.Lock()
        self._writers = threading.Semaphore(_WRITERS)
        # A semaphore lets a newcomer past, and sends the thread that it has woken to the back. So only one waits at it.
        self._next = threading.Lock()

    @contextmanager
    def taking(self, namespaces: Collection[str], deadline: float) -> Iterator[None]:
        with self._guard:
            queue = self._queues.setdefault(frozenset(namespaces), threading.Lock())
        with self._holding(queue, deadline), ExitStack() as writing:
            with self._holding(self._next, deadline):
                writing.enter_context(self._holding(self._writers, deadline))
            yield

    @contextmanager
    def _holding(self, lock: "threading.Lock | threading.Semaphore", deadline: float) -> Iterator[None]:
        if not lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise Busy(f"Cannot write to the store at {self._shown}: another thread holds it. Try again.")
        try:
            yield
        finally:
            lock.release()
