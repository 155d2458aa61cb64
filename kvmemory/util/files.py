"""Paths as users type them, and files that a reader sees whole or not at all."""

import os
import secrets
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

if sys.platform == "win32":
    from .windows import change_time_ns

# Windows neither replaces nor removes a file that is open, as in a reader or a virus scanner. These are its refusals.
_ACCESS_DENIED, _SHARING_VIOLATION = 5, 32
_once_closed = retry(
    retry=retry_if_exception(lambda error: getattr(error, "winerror", None) in (_ACCESS_DENIED, _SHARING_VIOLATION)),
    wait=wait_fixed(0.01),
    stop=stop_after_delay(2),
    reraise=True,
)


def expand(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user's name)


def sqlite_uri(path: Path) -> str:
    """`Path.as_uri` makes a host of the server in a Windows network path, and SQLite refuses every host."""
    return f"file:{quote(os.fsencode(path), safe='')}"


@_once_closed
def move_over(source: Path, target: Path) -> None:
    """In one step. This process must have closed both."""
    source.replace(target)


@_once_closed
def remove_file(path: Path, *, missing_ok: bool = False) -> None:
    path.unlink(missing_ok)


def write_whole(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with staged(path, data) as temporary:
        move_over(temporary, path)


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
        remove_file(temporary, missing_ok=True)


def file_identity(path: Path) -> tuple[int, int, int, int]:
    """A copy can keep the size and the time of modification, but not the time of change, which comes last."""
    status = path.stat()
    if sys.platform == "win32":  # Its st_ctime is the time of creation.
        return status.st_ino, status.st_size, status.st_mtime_ns, change_time_ns(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def settled_identity(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the contents do. None if the file is missing, or so new that it could change within a tick."""
    try:
        identity = file_identity(path)
    except OSError:
        return None
    changed_at = identity[-1]
    tick = 20_000_000 if changed_at % 10**9 else 2 * 10**9
    return None if time.time_ns() - changed_at < tick else identity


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
