"""What the tables ask of a database. Their SQL is written once, in what SQLite and PostgreSQL both understand.

It has SQLite's placeholders. A namespace, a key, a version, a path or a document's name is compared with `==`, which
is plain equality in both, and in PostgreSQL finds its index however long the text is.

A read transaction sees one moment. A write transaction excludes every other that may change the same namespace. Apart
from `disk` and the lists of what is to be removed, each row belongs to one namespace, which every name and hash
covers.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..domain.errors import StoreError
from ..util import clock

Values = Sequence[Any] | dict[str, Any]
# A namespace, a counter's name, and what to add to it.
Count = tuple[str, str, float]
# A counter whose name starts so keeps the greatest amount, and not the sum.
LATEST = "~latest/"

# The patience of a write that only keeps count, in seconds. An answer does not wait for an import or a gc to end.
BRIEFLY = 2.0
# For a write that changes no namespace's records. No namespace has this name.
NO_NAMESPACE = ""


class Busy(StoreError):
    """Another writer has not finished in time."""


class ReadOnly(StoreError):
    """This worker may only read."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Listings(Protocol):
    """For each hashed term of a search index, the rows that have it, and a count."""

    def enter(self, listings: Sequence[tuple[int, list[int]]], counts: Mapping[int, int], step: int) -> None:
        """Adds rows with their terms, or with a `step` of -1 takes them out."""

    def counts(self, terms: Sequence[int] | None) -> dict[int, int]:
        """Of those terms that have one, or of all."""

    def rows(self, wanted: Sequence[tuple[int, int | None]]) -> Iterator[NDArray[np.int64]]:
        """For each term its rows, or as many of the highest as is given with it."""

    def have_sums(self, sums: Mapping[int, int]) -> bool:
        """Whether each term's rows add up to this."""

    def clear(self) -> None: ...

    def purge(self) -> None:
        """Removes the traces of what was taken out."""


class Transaction(Protocol):
    """A transaction."""

    def execute(self, query: str, values: Values = (), /) -> Cursor: ...

    def execute_many(self, query: str, rows: Iterable[Values]) -> None: ...

    def add_row(self, query: str, values: Values) -> int:
        """Runs an INSERT, and returns the new row's `number`."""

    def stream(self, query: str, values: Values = ()) -> Iterator[Any]:
        """For more rows than RAM should hold."""

    def listings(self, table: str) -> Listings: ...

    def now(self) -> float:
        """Read from the database's clock, and not reckoned. Work that begins after the commit has no earlier time."""

    def rewrite(self, table: str) -> None:
        """Leaves no trace of its deleted rows in its pages, where that can be done. It must have no trigger."""


class Write(Transaction, Protocol):
    def may_write(self, namespace: str) -> bool:
        """For tidying up on the side. It locks that namespace too, if that takes no wait."""

    def lock_disk(self) -> None:
        """Before it changes `disk`, or stores or drops a block. No other write does so until this has ended."""


class Database(Protocol):
    """A database. A transaction that is opened inside another joins it."""

    def reading(self) -> AbstractContextManager[Transaction]: ...

    def writing(
        self, *namespaces: str, durable: bool = True, patience: float | None = None
    ) -> AbstractContextManager[Write]:
        """It changes only those `namespaces`. With none, it has what the write around it has, or the whole store.

        What is not `durable` is not synced, so a power cut may lose it, though never half of it.

        Raises Busy if another process has not finished within `patience` seconds, or the usual wait.
        """

    def in_bulk(self, *namespaces: str) -> AbstractContextManager[Write]:
        """A write that may be large and long. Without `namespaces` it has the whole store, even inside another."""

    def after_erasures(self, purge: Callable[[], None]) -> None:
        """A method to call, outside any transaction, on connecting and whenever any worker has erased something."""

    def skew(self) -> float:
        """By how many seconds its clock is ahead of this machine's."""

    def count(self, counts: Sequence[Count], patience: float) -> None:
        """Adds to the counters."""

    def surveying(self) -> AbstractContextManager[object]:
        """For many reads that serve nothing, and so may lag. An older folder is then copied once for them all."""

    def between_writes(self) -> AbstractContextManager[object]:
        """A read of the latest state. Where that takes no migration and no right that it lacks, nobody is writing."""

    def require_writable(self) -> None: ...

    def require_existing(self) -> None: ...

    def size(self) -> int:
        """The bytes of the whole store."""

    def scrub(self, compact: bool) -> None:
        """Removes what traces it can of deleted rows. To `compact` also reclaims their space."""

    def mend(self, repair: bool) -> str | None:
        """The first fault of its own indexes, which `repair` rebuilds. Raises for any other damage."""

    def close(self) -> None: ...


def now(database: Database) -> float:
    """By the database's clock, in seconds since the epoch."""
    return database.skew() + clock.now()


def marks(values: Sized) -> str:
    """A placeholder for each."""
    return ", ".join("?" * len(values))
