"""Paths as users type them, and files that a reader sees whole or not at all."""

import os
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def expand(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user's name)


def write_whole(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with staged(path, data) as temporary:
        temporary.replace(path)


@contextmanager
def staged(path: Path, data: bytes = b"") -> Iterator[Path]:
    """A synced file beside `path`, readable by its owner only, for the caller to rename. Else it is removed."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def settled_identity(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the contents do. None if the file is missing, or so new that it could change within a tick."""
    try:
        status = path.stat()
    except OSError:
        return None
    tick = 20_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
    if time.time_ns() - status.st_ctime_ns < tick:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def remove_tree(folder: Path) -> None:
    """Whatever its modes and depth. It follows no link, and leaves what it may not remove."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        # TemporaryDirectory is no help. It recurses too, and in Python 3.11.7 its repair of modes follows links.
        _flatten(folder)
        shutil.rmtree(folder, ignore_errors=True)


def _flatten(top: Path) -> None:
    """Unlocks every folder below `top`, and moves it directly into `top`."""
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        with suppress(OSError):
            # Asked again after the move: until then, whoever writes in the tree could put a link in its place.
            if not _is_real_folder(folder):
                continue
            folder.chmod(stat.S_IRWXU)
            for inner in list(filter(_is_real_folder, folder.iterdir())):
                inner.chmod(stat.S_IRWXU)  # Moving a folder writes its entry "..".
                waiting.append(inner.rename(top / secrets.token_hex(16)))


def _is_real_folder(path: Path) -> bool:
    return stat.S_ISDIR(path.lstat().st_mode)
