"""A folder's blocks, as safetensors files.

A file gets its name, and loses it, only under the database's write lock. Whoever holds that lock therefore knows that
a file without a row is of no use to anyone. A block is synced under a temporary name first, and rows are deleted before
their files, so a crash can leave a stray file for `gc`, but no half-written block in use.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_128_hexdigest as checksum

from ...domain.errors import StoreError
from ...util.files import move_over, remove_file, settled_identity, staged, write_whole
from ..block_files import DamagedBlock, read_bytes, read_tensors
from ..blocks import Block, Blocks, Row
from ..sql import Database
from ..states import Holder, Need, States

logger = logging.getLogger("kvmemory")

# Starting a thread pays only if it has this much to read.
_BYTES_A_READER = 2**22
_MOST_READERS = 8
# Other writers get a turn after this many files.
_SWEPT_AT_ONCE = 2_000


class FolderBlocks(Blocks):
    def __init__(self, database: Database, states: States, folder: Path) -> None:
        super().__init__(database, states)
        self._folder = folder

    def read(self, names: Sequence[str], threads: int = 1, *, from_disk: bool = False) -> Iterator[Block]:
        """A block comes from RAM only if its file is untouched, whichever process has been at work."""
        rows = self._rows(names)
        paths = {name: self._path(name) for name in rows}
        tags = {name: (row.checksum, settled_identity(paths[name])) for name, row in rows.items()}
        found = {name: None if from_disk else self.cache.get(name, tags[name]) for name in rows}
        wanted = [name for name, tensors in found.items() if tensors is None]
        readers = min(threads, _MOST_READERS, sum(rows[name].size for name in wanted) // _BYTES_A_READER)
        damage: dict[str, Exception] = {}

        def load(name: str) -> None:
            self.cache.discard(name)
            try:
                found[name] = read_tensors(paths[name], rows[name].checksum, rows[name].size)
            except DamagedBlock as error:
                damage[name] = error

        _for_each(load, wanted, readers)
        settled = {name: tag for name, tag in tags.items() if tag[1]}
        yield from self._in_order(rows, found, settled, damage)

    def has(self, names: Sequence[str]) -> bool:
        return len(self._rows(names)) == len(names) and all(self._path(name).exists() for name in names)

    def bytes_of(self, name: str) -> tuple[bytes, float] | None:
        row = self._rows([name]).get(name)
        if row is None:
            return None
        data = read_bytes(self._path(name), row.checksum, row.size)
        return None if data is None else (data, row.seconds)

    def write_bytes(
        self, holder: Holder, name: str, data: bytes, seconds: float, need: Need, *, replace: bool = True
    ) -> bool:
        path = self._path(name)
        row = Row(checksum(data), len(data), seconds)
        stored = self.bytes_of(name)
        if stored and (stored[0] == data or not replace) and self._share(holder, name):
            return True
        try:
            # Room is made first, so that the budget holds on the disk too, and again under the lock that adds the row.
            if not self._admit(holder, name, row, need):
                return False
            self.sweep()
            for folder in self._folder, path.parent:
                folder.mkdir(mode=0o700, exist_ok=True)
            with staged(path, data) as temporary, self._database.writing(durable=False) as db:
                if not self._admit(holder, name, row, need):
                    return False
                try:
                    move_over(temporary, path)
                except FileNotFoundError:  # It was collected as a stray.
                    write_whole(path, data)
                renew = "ON CONFLICT (name) DO UPDATE SET checksum = excluded.checksum, size = excluded.size"
                db.execute(f"INSERT INTO blocks VALUES (?, ?, ?, ?) {renew}", [name, *row[:3]])
                self._states.hold(holder, [name])
        except OSError as error:
            raise StoreError(f"Cannot write to {self._folder}: {error.strerror}. Check the disk.") from error
        self.sweep()
        return True

    def share(self, holder: Holder, name: str) -> bool:
        row = self._rows([name]).get(name)
        if row is None or self.cache.get(name, (row.checksum, settled_identity(self._path(name)))) is None:
            return False
        return self._share(holder, name)

    def is_damaged(self, name: str) -> bool:
        if self.bytes_of(name) is not None:
            return False
        with self._database.between_writes():  # It may have been evicted or written again just then.
            return bool(self._rows([name])) and self.bytes_of(name) is None

    def sweep(self) -> None:
        while self._dropped():
            with self._database.writing(durable=False) as db:
                names = self._dropped()
                for name in names:
                    self.cache.discard(name)
                    _remove(self._path(name))
                db.execute_many("DELETE FROM dropped_blocks WHERE name = ?", zip(names))

    def remove_strays(self) -> int:
        removed = 0
        for folder in self._folder.glob("[0-9a-f][0-9a-f]/"):
            with self._database.writing(durable=False):
                for path in [*folder.glob("*.safetensors"), *folder.glob("*.tmp")]:
                    if path != self._path(path.stem) or not self._rows([path.stem]):
                        removed += _remove(path)
        return removed

    def require_reachable(self) -> None:
        """They are beside the database."""

    def _dropped(self) -> list[str]:
        with self._database.reading() as db:
            return [name for (name,) in db.execute("SELECT name FROM dropped_blocks LIMIT ?", [_SWEPT_AT_ONCE])]

    def _path(self, name: str) -> Path:
        return self._folder / f"{name[:2]}/{name}.safetensors"


def _remove(path: Path) -> bool:
    """A file that will not go must not hold up the others."""
    try:
        remove_file(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        logger.warning("%s cannot be removed: %s. Remove it by hand.", path, error.strerror)
        return False
    return True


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
