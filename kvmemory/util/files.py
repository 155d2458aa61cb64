"""Paths as users type them, and files that a reader sees whole or not at all."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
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
    """Whatever its modes and depth. It follows no link inside the folder."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        # TemporaryDirectory is no help here. It fails on a deep tree as rmtree does, and in Python 3.11.7 its repair
        # of modes follows links.
        subprocess.run(["chmod", "-R", "u+rwx", folder], capture_output=True)
        subprocess.run(["rm", "-rf", folder], capture_output=True)
