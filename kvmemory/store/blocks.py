"""State as safetensors files. A block's checksum is kept in its row, so a swapped file is caught like a damaged one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
import sqlite_utils
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest as checksum

from ..errors import StoreError
from ..files import write_whole
from .database import Database


class DamagedBlock(Exception):
    pass


@dataclass(frozen=True)
class Block:
    name: str
    tensors: Mapping[str, NDArray[Any]]
    # What it took to compute.
    seconds: float


class Blocks:
    def __init__(self, database: Database, folder: Path, budget: int) -> None:
        self._database, self._folder, self._budget = database, folder, budget

    def read(self, name: str) -> Block | None:
        with self._database.reading() as db:
            row = db.execute("SELECT checksum, size, seconds FROM blocks WHERE name = ?", [name]).fetchone()
        if row is None:
            return None
        return Block(name, safetensors.numpy.load(self._sound_bytes(name, row[0], row[1])), row[2])

    def write(self, entry_id: str, block: Block) -> bool:
        """Stores the block for an entry, unless it is there and sound. False if the entry is gone."""
        data = safetensors.numpy.save(dict(block.tensors))
        expected = checksum(data)
        try:
            self._sound_bytes(block.name, expected, len(data))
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
            kept = self._record(entry_id, block, expected, len(data))
        finally:
            if not kept:
                self.remove_files([block.name])
        return kept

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
                    self._path(name).unlink(missing_ok=True)

    def _record(self, entry_id: str, block: Block, expected: str, size: int) -> bool:
        with self._database.writing(durable=False) as db:
            if not db.table("entries").count_where("id = ?", [entry_id]):
                return False
            self._require_room(db, block.name, size)
            db.execute(
                "INSERT INTO blocks VALUES (?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET checksum = excluded.checksum",
                [block.name, expected, size, block.seconds],
            )
            db.execute("INSERT OR IGNORE INTO entry_blocks VALUES (?, ?)", [entry_id, block.name])
            return True

    def _require_room(self, db: sqlite_utils.Database, name: str, size: int) -> None:
        (used,) = db.execute("SELECT used FROM disk").fetchone()
        if used + size > self._budget and not db.table("blocks").count_where("name = ?", [name]):
            raise StoreError(
                f"The disk budget of {self._budget:,} bytes is spent. Raise disk_budget, or forget entries."
            )

    def _sound_bytes(self, name: str, expected: str, size: int) -> bytes:
        path = self._path(name)
        try:
            with path.open("rb") as file:
                data = file.read(size + 1)
        except OSError as error:
            raise DamagedBlock(f"{path}: {error.strerror}") from error
        if checksum(data) != expected:
            raise DamagedBlock(f"{path} does not match its checksum")
        return data

    def _path(self, name: str) -> Path:
        return self._folder / name[:2] / f"{name}.safetensors"
