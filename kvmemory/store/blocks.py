"""Blocks of state, wherever they are kept.

A block is named by the hash of its parent's name and its own token ids, from a root that hashes the model's fingerprint
and the namespace. So entries share the blocks of a common prefix, and other weights or namespaces never find them.

Its XXH3-128 checksum is in its row, so swapped bytes count as damaged, and every read from a disk checks it. State is
computed again from the first block that is missing or damaged. If a block cannot be written, its entry is kept, and the
rest of its state is computed on each use.

KVMEMORY_CACHE_BYTES caps the blocks in RAM, and 0 keeps none. Of a longer prefix, the first blocks stay. A block is
served from RAM only while it has its row, and in a folder while its file is untouched. The same holds on a GPU.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import safetensors.numpy

from ..domain.errors import StoreError
from .block_cache import BlockCache
from .block_files import Tensors
from .sql import Database, marks
from .states import Holder, Need, States

_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Block:
    name: str
    tensors: Tensors
    # What it took to compute.
    seconds: float

    def dumped(self) -> bytes:
        return safetensors.numpy.save(dict(self.tensors))


class Row(NamedTuple):
    checksum: str
    size: int
    seconds: float
    # In a fleet, where its bytes are in the bucket, if they are.
    object: str | None = None


class Unreachable(StoreError):
    """The object store is down, slow, or refuses."""


class Blocks(ABC):
    _COLUMNS = "checksum, size, seconds"

    def __init__(self, database: Database, states: States) -> None:
        self._database = database
        self._states = states
        self.cache = BlockCache()

    @abstractmethod
    def read(self, names: Sequence[str], threads: int = 1, *, from_disk: bool = False) -> Iterator[Block]:
        """The blocks in order, up to the first that is not stored. Raises on coming to one that cannot be had.

        None is served without its row. Their tensors are read-only, as they are shared.
        """

    @abstractmethod
    def has(self, names: Sequence[str]) -> bool:
        """Whether each seems to be stored. None is read."""

    @abstractmethod
    def bytes_of(self, name: str) -> tuple[bytes, float] | None:
        """Its file's contents and what they took to compute. None unless it is stored and sound."""

    def write(self, holder: Holder, block: Block, need: Need) -> bool:
        """Stores the block for a holder, unless it is there and sound. False if the holder is gone."""
        return self.write_bytes(holder, block.name, block.dumped(), block.seconds, need)

    @abstractmethod
    def write_bytes(
        self, holder: Holder, name: str, data: bytes, seconds: float, need: Need, *, replace: bool = True
    ) -> bool:
        """Without `replace`, a sound block of that name stays even if it has other bytes."""

    @abstractmethod
    def share(self, holder: Holder, name: str) -> bool:
        """Gives the holder a block that is known to be sound, without its bytes. False if it has to be written."""

    @abstractmethod
    def is_damaged(self, name: str) -> bool: ...

    @abstractmethod
    def sweep(self) -> None:
        """Removes the bytes of dropped blocks. They are listed in the database, so a crash only puts that off."""

    @abstractmethod
    def remove_strays(self) -> int:
        """Removes what killed writers left, and counts it."""

    @abstractmethod
    def require_reachable(self) -> None: ...

    def keep_copies(self, blocks: Iterable[Block]) -> None:  # noqa: B027 (a folder has nowhere else to keep them)
        """After a write has failed: keeps for this worker those that the store already has rows for."""

    def erase_dropped(self) -> None:
        """As `sweep`, but raises unless all that this worker can reach has gone."""
        self.sweep()

    def close(self) -> None:
        self.cache.clear()

    def names(self) -> list[str]:
        with self._database.reading() as db:
            return [name for (name,) in db.execute("SELECT name FROM blocks")]

    def drop(self, name: str) -> None:
        """Whoever holds it."""
        with self._database.writing(durable=False) as db:
            db.execute("DELETE FROM state_blocks WHERE block = ?", [name])
            db.execute("DELETE FROM blocks WHERE name = ?", [name])

    def _in_order(
        self,
        rows: Mapping[str, Row],
        found: dict[str, Tensors | None],
        tags: Mapping[str, Hashable],
        failures: Mapping[str, Exception],
    ) -> Iterator[Block]:
        """The end of `read`. Those that have a tag are kept in RAM under it."""
        # Backwards, so that the start of a chain, without which the rest is useless, is the last to be dropped.
        for name, tensors in reversed(found.items()):
            if tensors is not None and name in tags:
                found[name] = self.cache.keep(name, tags[name], tensors, rows[name].size)
        for name, tensors in found.items():
            if tensors is None:
                if name in failures and self._rows([name]):  # Else it was evicted meanwhile.
                    raise failures[name]
                return
            yield Block(name, tensors, rows[name].seconds)

    def _share(self, holder: Holder, name: str) -> bool:
        with self._database.writing(holder.namespace, durable=False):
            return bool(self._rows([name])) and self._states.hold(holder, [name]) is not None

    def _growth(self, name: str, row: Row) -> int:
        old = self._rows([name]).get(name)
        return row.size - (old.size if old else 0)

    def _admit(self, holder: Holder, name: str, row: Row, need: Need) -> int | None:
        """Makes room for a block, in a write of the whole store. Returns the holder's state, or None if it is gone."""
        with self._database.writing(durable=False):
            state = self._states.hold(holder, [name])
            growth = self._growth(name, row)
            if state and growth > 0:
                self._states.make_room(growth, holder, need)
            return state

    def _rows(self, names: Sequence[str]) -> dict[str, Row]:
        """Up to the first that has none."""
        rows: dict[str, Row] = {}
        with self._database.reading() as db:
            for start in range(0, len(names), _ROWS_AT_ONCE):
                asked = names[start : start + _ROWS_AT_ONCE]
                query = f"SELECT name, {self._COLUMNS} FROM blocks WHERE name IN ({marks(asked)})"
                found = {name: Row(*row) for name, *row in db.execute(query, asked)}
                for index, name in enumerate(asked, start):
                    if name not in found:
                        for gone in names[index:]:
                            self.cache.discard(gone)
                        return rows
                    rows[name] = found[name]
        return rows
