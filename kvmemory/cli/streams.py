"""Standard output and error that no character, full disk or closed pipe can turn into a traceback."""

import errno
import io
import os
import sys
from collections.abc import Callable
from typing import Any, TextIO, cast

ERROR = 2
# What a shell reports for a program that SIGPIPE has ended.
CLOSED_PIPE = 141
_READER_HAS_GONE = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE, errno.ESHUTDOWN)


class _Outlet(io.RawIOBase):
    """After its first failure it drops what it is given, or Python's last flush would fail again."""

    def __init__(self, descriptor: int, on_failure: Callable[[OSError], None]) -> None:
        # Not FileIO itself: for a Windows console `open` picks a class that writes characters, whatever the code page.
        self._file = open(descriptor, "wb", buffering=0, closefd=False)  # noqa: SIM115
        self._on_failure, self._has_failed = on_failure, False

    def fileno(self) -> int:
        return self._file.fileno()

    def isatty(self) -> bool:
        return self._file.isatty()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if not self._has_failed:
            try:
                return self._file.write(data)
            except OSError as error:
                self._has_failed = True
                self._on_failure(error)
        return len(data)


def guard() -> None:
    """The work stops when its results cannot be written, and goes on when only the notes on it cannot."""
    sys.stderr = _guarded(sys.stderr, lambda error: None)
    sys.stdout = _guarded(sys.stdout, _stop)


def _guarded(stream: TextIO | None, on_failure: Callable[[OSError], None]) -> TextIO:
    """`stream` is None if the caller has closed it."""
    try:
        descriptor = os.open(os.devnull, os.O_WRONLY) if stream is None else stream.fileno()
    except io.UnsupportedOperation:  # A program that runs the command in its own process collects the output.
        return cast(TextIO, stream)
    buffer = io.BufferedWriter(_Outlet(descriptor, on_failure))
    return io.TextIOWrapper(buffer, stream.encoding if stream else "utf-8", "backslashreplace", line_buffering=True)


def _stop(error: OSError) -> None:
    if error.errno in _READER_HAS_GONE:  # The reader has what it wants, as after `| head`.
        sys.exit(CLOSED_PIPE)
    print(
        f"Error: Standard output cannot be written: {error.strerror}. Make room, or send it elsewhere.", file=sys.stderr
    )
    sys.exit(ERROR)
