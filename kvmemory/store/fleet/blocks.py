"""A fleet's blocks: rows in the database, bytes in a bucket if there is one, and copies on each worker's disk.

No object's name is ever used twice. It is entered in `uploads` before the object is written, and becomes a block's only
if it is still there afterwards. So an object that neither table has can never come into use, and may be deleted at any
time, with no lock and whatever any clock says.
"""

import logging
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from io import BytesIO

from xxhash import xxh3_128_hexdigest as checksum

from ...domain.errors import StoreError
from ..block_files import DamagedBlock, Tensors, tensors_in
from ..blocks import Block, Blocks, Row, Unreachable
from ..sql import NO_NAMESPACE, ReadOnly, now
from ..states import Holder, Need, States
from .bucket import REQUEST_SECONDS, Bucket
from .database import FleetDatabase
from .disk_cache import DiskCache

logger = logging.getLogger("kvmemory")

# A fetch may take as long as the blocks took to compute, within these bounds.
_FETCH_SECONDS = 2.0, 60.0
# `gc` gives up on an upload of this age. If its worker is alive after all, that stores nothing.
_ABANDONED_SECONDS = 3600
_SWEPT_AT_ONCE = 64
_LOOKED_UP_AT_ONCE = 5_000


class FleetBlocks(Blocks):
    _COLUMNS = "checksum, size, seconds, object"

    def __init__(self, database: FleetDatabase, states: States, bucket: Bucket | None) -> None:
        super().__init__(database, states)
        self._bucket = bucket
        self._store_id: Callable[[], str] = lambda: database.id
        self._disk = DiskCache(self._store_id)
        self._has_warned = False
        database.after_erasures(self.purge)

    def read(self, names: Sequence[str], threads: int = 1, *, from_disk: bool = False) -> Iterator[Block]:
        rows, failures = self._rows(names), dict[str, Exception]()
        found = {name: None if from_disk else self.cache.get(name, row.checksum) for name, row in rows.items()}
        wanted: dict[str, Row] = {}
        for name, row in rows.items():
            try:
                if found[name] is None:  # A block may have no tensors.
                    found[name] = self._disk.tensors(name, row)
            except DamagedBlock as error:
                if self._bucket and row.object:
                    wanted[name] = row
                    continue
                if self._disk.has(name):
                    failures[name] = error
                break
        if wanted:
            self._fetch(wanted, found, failures)
        return self._in_order(rows, found, {name: row.checksum for name, row in rows.items()}, failures)

    def has(self, names: Sequence[str]) -> bool:
        rows = self._rows(names)
        return len(rows) == len(names) and all(self._seems_stored(name, row) for name, row in rows.items())

    def bytes_of(self, name: str) -> tuple[bytes, float] | None:
        row = self._rows([name]).get(name)
        data = row and (self._disk.contents(name, row) or self._in_bucket(row))
        return (data, row.seconds) if row and data else None

    def write_bytes(
        self, holder: Holder, name: str, data: bytes, seconds: float, need: Need, *, replace: bool = True
    ) -> bool:
        row, old = Row(checksum(data), len(data), seconds), self._rows([name]).get(name)
        if old and (old.checksum == row.checksum or not replace):
            if old.checksum == row.checksum:
                self._keep_locally({name: data})
            # Without a bucket, other workers may have the only copies.
            if (not self._bucket or self._in_bucket(old)) and self._share(holder, name):
                return True
        if self._bucket:
            row = row._replace(object=f"{name}.{secrets.token_hex(8)}")
            if not self._upload(self._bucket, holder, name, row, data, need):
                return False
        elif not self._commit(holder, name, row, need):
            return False
        self._keep_locally({name: data})
        if old:
            self.sweep()
        return True

    def share(self, holder: Holder, name: str) -> bool:
        row = self._rows([name]).get(name)
        if row is None or self.cache.get(name, row.checksum) is None or not self._seems_stored(name, row):
            return False
        with suppress(ReadOnly):
            return self._share(holder, name)
        return True

    def keep_copies(self, blocks: Iterable[Block]) -> None:
        with suppress(StoreError):
            for block in blocks:
                if (row := self._rows([block.name]).get(block.name)) is None:
                    return
                if checksum(data := block.dumped()) == row.checksum:
                    self._keep_locally({block.name: data})

    def is_damaged(self, name: str) -> bool:
        """This worker's own copy is no part of the store. It goes if it is damaged."""
        if (row := self._rows([name]).get(name)) is None:
            return False
        if not self._disk.contents(name, row):
            self._disk.discard(name)
        return bool(self._bucket and row.object) and not self._in_bucket(row) and self._rows([name]).get(name) == row

    def sweep(self) -> None:
        while self._bucket and (dropped := self._dropped()):
            self._database.require_writable()
            self._require_own(self._bucket)
            self._bucket.delete([self._key(name) for name in dropped])
            with self._database.writing(NO_NAMESPACE, durable=False) as db:
                db.execute("DELETE FROM dropped_objects WHERE object = ANY(?)", [dropped])

    def erase_dropped(self) -> None:
        self.purge()
        self.sweep()
        if not self._bucket and self._dropped():
            raise StoreError("Other workers keep state in a bucket. Name it with blocks, --blocks or KVMEMORY_BLOCKS.")

    def purge(self) -> None:
        """Removes this worker's copies of the blocks that the store no longer has."""
        in_ram = self.cache.names()
        for name in set(in_ram) - self._with_rows(in_ram):
            self.cache.discard(name)
        self._disk.keep_only(self._with_rows)

    def remove_strays(self) -> int:
        self.require_reachable()
        with self._database.writing() as db:
            db.execute("DELETE FROM uploads WHERE began_at < ?", [now(self._database) - _ABANDONED_SECONDS])
        known = """
            SELECT object FROM blocks WHERE object = ANY(:names)
            UNION ALL SELECT object FROM uploads WHERE object = ANY(:names)
        """
        removed, folder = 0, f"{self._store_id()}/"
        for keys in self._bucket.keys(folder) if self._bucket else ():
            # The tables are read after the listing, so they have every listed object that can still be committed.
            names = [key.removeprefix(folder).removesuffix(".safetensors") for key in keys]
            with self._database.writing() as db:
                strays = set(names) - {name for (name,) in db.execute(known, {"names": names})}
                strays = {name for name in strays if self._key(name) in keys}
                db.execute_many("INSERT INTO dropped_objects VALUES (?) ON CONFLICT DO NOTHING", zip(strays))
            removed += len(strays)
        self.sweep()
        return removed

    def require_reachable(self) -> None:
        if self._bucket:
            self._bucket.require_reachable()
            self._require_own(self._bucket)

    def close(self) -> None:
        super().close()
        if self._bucket:
            self._bucket.close()

    def _fetch(self, rows: Mapping[str, Row], found: dict[str, Tensors | None], failures: dict[str, Exception]) -> None:
        least, most = _FETCH_SECONDS
        seconds = min(max(sum(row.seconds for row in rows.values()), least), most)
        fetched, sound = self._objects(rows.values(), seconds), {}
        for name, row in rows.items():
            data = fetched[key := self._key(row.object)]
            if isinstance(data, bytes):
                try:
                    found[name] = tensors_in(BytesIO(data), f"The object {key}", row.checksum, row.size)
                    sound[name] = data
                except DamagedBlock as error:
                    failures[name] = error
            else:
                failures[name] = data or DamagedBlock(f"The object {key} is missing")
        self._keep_locally(dict(reversed(sound.items())))

    def _upload(self, bucket: Bucket, holder: Holder, name: str, row: Row, data: bytes, need: Need) -> bool:
        if not bucket.is_known:
            self._database.require_writable()
            bucket.require_known()
        while True:
            with self._database.writing(holder.namespace) as db:
                is_recorded, growth = self._require_own(bucket), self._growth(name, row)
                if self._states.has_room(growth):
                    if (state := self._states.hold(holder, [name])) is None:
                        return False
                    db.execute("INSERT INTO uploads VALUES (?, ?, ?)", [row.object, state, now(self._database)])
                    break
            self._make_room(growth, holder, need)
        bucket.put(self._key(row.object), data)
        if not is_recorded:
            self._record(bucket, self._key(row.object))
        if not (is_kept := self._commit(holder, name, row, need)):
            with self._database.writing(holder.namespace) as db:  # It may have been swept before it arrived.
                db.execute("INSERT INTO dropped_objects VALUES (?) ON CONFLICT DO NOTHING", [row.object])
                is_held = self._states.hold(holder, ()) is not None
            self.sweep()
            if is_held:
                raise StoreError("It was evicted while it was being uploaded. Raise disk_budget.")
        return is_kept

    def _record(self, bucket: Bucket, key: str) -> None:
        """Only once it has taken an object, so that a name which does not work is never the store's."""
        with self._database.writing() as db:
            db.execute("UPDATE kvmemory_store SET bucket = ? WHERE bucket IS NULL", [bucket.url])
        try:
            self._require_own(bucket)
        except Unreachable:
            bucket.delete([key])
            raise

    def _require_own(self, bucket: Bucket) -> bool:
        """Under another prefix, every object would seem lost, or deleted. Returns whether the store has one yet."""
        with self._database.reading() as db:
            (recorded,) = db.execute("SELECT bucket FROM kvmemory_store").fetchone()
        if recorded is not None and recorded.rstrip("/") != bucket.url:
            bucket.require_known()
            raise Unreachable(
                f"Cannot use {bucket.url}: this store keeps its state in {recorded}. "
                "Name that, or move the state as docs/fleet.md describes."
            )
        return recorded is not None

    def _objects(self, rows: Iterable[Row], seconds: float) -> Mapping[str, bytes | Unreachable | None]:
        """By their keys. None for one that is really missing."""
        assert self._bucket
        found = self._bucket.fetch({self._key(row.object): row.size for row in rows}, seconds)
        try:
            if None in found.values():
                self._require_own(self._bucket)
        except Unreachable as error:
            return {key: data or error for key, data in found.items()}
        return found

    def _commit(self, holder: Holder, name: str, row: Row, need: Need) -> bool:
        enter = """
            INSERT INTO blocks VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE
            SET checksum = excluded.checksum, size = excluded.size, object = excluded.object
        """
        uploading = "SELECT state FROM uploads WHERE object = ?"
        while True:
            with self._database.writing(holder.namespace) as db:
                if row.object:  # Its row goes with its state.
                    (state,) = db.execute(uploading, [row.object]).fetchone() or [None]
                else:
                    state = self._states.hold(holder, [name])
                if state is None:
                    return False
                growth = self._growth(name, row)
                db.lock_disk()
                if self._states.has_room(growth):
                    db.execute(enter, [name, *row])
                    db.execute("INSERT INTO state_blocks VALUES (?, ?) ON CONFLICT DO NOTHING", [state, name])
                    db.execute("DELETE FROM uploads WHERE object = ?", [row.object])
                    return True
            self._make_room(growth, holder, need)

    def _make_room(self, size: int, holder: Holder, need: Need) -> None:
        self._states.make_room(size, holder, need)
        self.sweep()

    def _keep_locally(self, blocks: Mapping[str, bytes]) -> None:
        try:
            for name, data in blocks.items():
                self._disk.keep(name, data)
        except StoreError as error:
            if not self._bucket:
                raise
            if not self._has_warned and self._disk.cap:
                logger.warning("Blocks are not being cached on this worker's disk. %s", error)
            self._has_warned = True
        # A purge that ran before these files were there has missed them.
        with suppress(StoreError):
            for name in blocks.keys() - self._with_rows([*blocks]):
                self._disk.discard(name)

    def _seems_stored(self, name: str, row: Row) -> bool:
        return bool(row.object) if self._bucket else self._disk.has(name)

    def _in_bucket(self, row: Row) -> bytes | None:
        if not self._bucket or not row.object:
            return None
        (data,) = self._objects([row], REQUEST_SECONDS).values()
        if isinstance(data, Unreachable):
            raise data
        return data if data and checksum(data) == row.checksum else None

    def _with_rows(self, names: list[str]) -> set[str]:
        query, starts = "SELECT name FROM blocks WHERE name = ANY(?)", range(0, len(names), _LOOKED_UP_AT_ONCE)
        with self._database.reading() as db:
            return {name for at in starts for (name,) in db.execute(query, [names[at : at + _LOOKED_UP_AT_ONCE]])}

    def _dropped(self) -> list[str]:
        with self._database.reading() as db:
            return [name for (name,) in db.execute("SELECT object FROM dropped_objects LIMIT ?", [_SWEPT_AT_ONCE])]

    def _key(self, name: str | None) -> str:
        """Under the store's own id, so that stores which share a prefix leave each other's objects alone."""
        return f"{self._store_id()}/{name}.safetensors"
