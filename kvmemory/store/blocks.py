"""State as safetensors files. A block's checksum is kept in its row, so a swapped file is caught like a damaged one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
import sqlite_utils
from xxhash import xxh3_128_hexdigest as checksum

from ..errors import StoreError
from ..files import write_whole
from .block_files import DamagedBlock, Tensors, read_tensors, settled_identity
from .cache import Cache
from .database import Database

__all__ = ["Block", "Blocks", "DamagedBlock"]

# Starting a thread pays only if it has this much to read.
_BYTES_A_READER = 2**22
_MOST_READERS = 8


@dataclass(frozen=True)
class Block:
    name: str
    tensors: Tensors
    # What it took to compute.
    seconds: float


class Blocks:
    def __init__(self, database: Database, folder: Path, budget: int) -> None:
        self._database, self._folder, self._budget = database, folder, budget
        self.cache: Cache[Tensors] = Cache()

    def read(self, names: Sequence[str], threads: int = 1, *, from_disk: bool = False) -> Iterator[Block]:
        """The blocks in order, up to the first that is not stored. Raises on coming to a damaged one.

        A block comes from RAM only if it still has its row and its file is untouched, whichever process has been at
        work. Its tensors are read-only, as they are shared.
        """
        rows = self._rows(names)
        paths = {name: self._path(name) for name in rows}
        stamps = {name: (row[0], settled_identity(paths[name])) for name, row in rows.items()}
        found = {name: None if from_disk else self.cache.get(name, stamps[name]) for name in rows}
        wanted = [name for name, tensors in found.items() if tensors is None]
        readers = min(threads, _MOST_READERS, sum(rows[name][1] for name in wanted) // _BYTES_A_READER)
        damage: dict[str, DamagedBlock] = {}

        def load(name: str) -> None:
            self.cache.discard(name)
            try:
                found[name] = read_tensors(paths[name], *rows[name][:2])
            except DamagedBlock as error:
                damage[name] = error

        _for_each(load, wanted, readers)
        # Backwards, so that the start of a chain, without which the rest is useless, is the last to be dropped.
        for name, tensors in reversed(found.items()):
            if tensors is not None and stamps[name][1]:
                self.cache.keep(name, stamps[name], tensors, rows[name][1])
        for name, tensors in found.items():
            if tensors is None:
                raise damage[name]
            yield Block(name, tensors, rows[name][2])

    def write(self, entry_id: str, block: Block) -> bool:
        """Stores the block for an entry, unless it is there and sound. False if the entry is gone."""
        data = safetensors.numpy.save(dict(block.tensors))
        expected = checksum(data)
        try:
            read_tensors(self._path(block.name), expected, len(data))
        except DamagedBlock:
            with self._database.reading() as db:
                self._require_room(db, block.name, len(data))
            # The file goes first, and outside the lock: a crash leaves a stray file, never a row without one.
            try:
                write_whole(self._path(block.name), data)
            except OSError as error:
                raise StoreError(f"Cannot write to {self._folder}: {error.strerror}. Check the disk.") from error
        kept = False
        try:
            kept = self._record(entry_id, block.name, expected, len(data), block.seconds)
        finally:
            if not kept:
                self.remove_files([block.name])
        return kept

    def share(self, entry_id: str, name: str) -> bool:
        """Gives the entry a block that is known to be sound, without its bytes. False if it has to be written."""
        with self._database.writing(durable=False):
            row = self._rows([name]).get(name)
            if row is None or self.cache.get(name, (row[0], settled_identity(self._path(name)))) is None:
                return False
            return self._record(entry_id, name, *row)

    def release(self, entry_id: str) -> list[str]:
        """Drops the rows of the blocks that only this entry uses, and returns their names."""
        with self._database.writing() as db:
            names = [name for (name,) in db.execute("SELECT block FROM entry_blocks WHERE entry_id = ?", [entry_id])]
            db.execute("DELETE FROM entry_blocks WHERE entry_id = ?", [entry_id])
            drop = (
                "DELETE FROM blocks WHERE name = :name AND NOT EXISTS (SELECT 1 FROM entry_blocks WHERE block = :name)"
            )
            return [name for name in names if db.execute(drop, {"name": name}).rowcount]

    def remove_files(self, names: Iterable[str]) -> None:
        """Spares any block that has a row: another entry may have claimed it since."""
        with self._database.writing(durable=False) as db:
            for name in names:
                if not db.table("blocks").count_where("name = ?", [name]):
                    self.cache.discard(name)
                    self._path(name).unlink(missing_ok=True)

    def _record(self, entry_id: str, name: str, expected: str, size: int, seconds: float) -> bool:
        with self._database.writing(durable=False) as db:
            if not db.table("entries").count_where("id = ?", [entry_id]):
                return False
            self._require_room(db, name, size)
            db.execute(
                "INSERT INTO blocks VALUES (?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET checksum = excluded.checksum",
                [name, expected, size, seconds],
            )
            db.execute("INSERT OR IGNORE INTO entry_blocks VALUES (?, ?)", [entry_id, name])
            return True

    def _require_room(self, db: sqlite_utils.Database, name: str, size: int) -> None:
        (used,) = db.execute("SELECT used FROM disk").fetchone()
        if used + size > self._budget and not db.table("blocks").count_where("name = ?", [name]):
            raise StoreError(
                f"The disk budget of {self._budget:,} bytes is spent. Raise disk_budget, or forget entries."
            )

    def _rows(self, names: Sequence[str]) -> dict[str, tuple[str, int, float]]:
        rows = {}
        with self._database.reading() as db:
            for index, name in enumerate(names):
                row = db.execute("SELECT checksum, size, seconds FROM blocks WHERE name = ?", [name]).fetchone()
                if row is None:
                    for gone in names[index:]:
                        self.cache.discard(gone)
                    break
                rows[name] = row
        return rows

    def _path(self, name: str) -> Path:
        return self._folder / name[:2] / f"{name}.safetensors"


def _for_each(work: Callable[[str], None], names: list[str], threads: int) -> None:
    """The calling thread takes its share, and all of it if no other can start."""
    queue = iter(names)

    def drain() -> None:
        for name in queue:
            work(name)

    with ThreadPoolExecutor(max(threads - 1, 1)) as pool:
        helpers = []
        with suppress(RuntimeError):
            helpers = [pool.submit(drain) for _ in range(threads - 1)]
        drain()
        for helper in helpers:
            helper.result()
