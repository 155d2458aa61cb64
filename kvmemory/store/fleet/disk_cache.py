"""Blocks on a worker's own disk, under a cap. The processes of one machine share them, and need no lock for it."""

import os
import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from ...domain.errors import StoreError
from ...domain.inputs import cap_of
from ...util.files import expand, move_over, remove_file
from ..block_files import Tensors, read_bytes, read_tensors
from ..blocks import Row

FOLDER_VARIABLE, CAP_VARIABLE = "KVMEMORY_DISK_CACHE", "KVMEMORY_DISK_CACHE_BYTES"
_DEFAULT_CAP = 10 * 2**30
# A process looks at the whole folder once it has written this share of the cap, and leaves that much free.
_SLACK = 1 / 64


class DiskCache:
    def __init__(self, store_id: Callable[[], str]) -> None:
        named = os.environ.get(FOLDER_VARIABLE)
        self._root = expand(named).absolute() if named else user_cache_path("kvmemory") / "blocks"
        self.cap, self._store_id = cap_of(CAP_VARIABLE, _DEFAULT_CAP), store_id
        # What may still be written before it is time to look again.
        self._room = 0.0

    def has(self, name: str) -> bool:
        return os.path.exists(self._path(name))  # noqa: PTH110 (Path.exists raises in a folder that may not be read)

    def tensors(self, name: str, row: Row) -> Tensors:
        """Raises DamagedBlock if it is not here, too."""
        found = read_tensors(self._path(name), row.checksum, row.size)
        with suppress(OSError):
            os.utime(self._path(name))
        return found

    def contents(self, name: str, row: Row) -> bytes | None:
        return read_bytes(self._path(name), row.checksum, row.size)

    def keep(self, name: str, data: bytes) -> None:
        """Not synced: a file that a power cut has spoilt fails its checksum."""
        path = self._path(name)
        if len(data) > self.cap:
            raise StoreError(
                f"A block does not fit in this worker's cache of {self.cap:,} bytes. Raise {CAP_VARIABLE}."
            )
        temporary = path.with_suffix(f".{secrets.token_hex(8)}.tmp")
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if len(data) > self._room:
                self._room = max(len(data), self.cap * _SLACK)
                self._trim(self.cap - self._room)
            self._room -= len(data)
            temporary.write_bytes(data)
            move_over(temporary, path)
        except OSError as error:
            _remove(temporary)
            raise StoreError(f"Cannot write to {path.parent}: {error.strerror}. Check {FOLDER_VARIABLE}.") from None

    def discard(self, name: str) -> None:
        _remove(self._path(name))

    def keep_only(self, among: Callable[[list[str]], Collection[str]]) -> None:
        """`among` gives those of the names that are to stay."""
        files = {file.path: file.name.partition(".")[0] for file in self._files()}
        kept = among(sorted(set(files.values())))
        for path, name in files.items():
            if name not in kept:
                _remove(Path(path))

    def _trim(self, most: float) -> None:
        """The least recently used go first."""
        files = []
        for file in self._files():
            with suppress(OSError):
                files.append((file.stat().st_mtime_ns, file.stat().st_size, file.path))
        excess = sum(size for _, size, _ in files) - most
        for _, size, path in sorted(files):
            if excess <= 0:
                return
            _remove(Path(path))
            excess -= size

    def _files(self) -> list[os.DirEntry[str]]:
        with suppress(OSError), os.scandir(self._root / self._store_id()) as found:
            return [file for file in found if file.name.endswith((".safetensors", ".tmp"))]
        return []

    def _path(self, name: str) -> Path:
        return self._root / self._store_id() / f"{name}.safetensors"


def _remove(path: Path) -> None:
    with suppress(OSError):
        remove_file(path)
