"""Measures a run against its limits while it goes on, in either sandbox."""

import os
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..util.files import remove_tree

# What `Scratch` hands to a worker.
Plan = dict[str, Any]
# The first job's "exit_code" and the limit "exceeded". Or the "obstacle" to running it, or what it "lacked".
Outcome = dict[str, Any]

POLL_SECONDS = 0.02
# A short run is over by then.
_UNMEASURED_SECONDS = 0.03
_FILE_BYTES = 4096  # What an empty file counts as.


class Gauges:
    """The time runs from its making. On leaving it, the run's folder is removed if the caller has died."""

    def __init__(self, plan: Plan, folders: list[str], overuse: Callable[[], str | None]) -> None:
        """`overuse` names the limit on memory or processes that has been passed."""
        self._plan = plan
        self._folders = folders
        self._caller = _parent()
        self._most_disk_bytes = _disk_bytes(folders, sys.maxsize) + plan["disk_bytes"]
        self._deadline = time.monotonic() + plan["timeout"]
        first = time.monotonic() + _UNMEASURED_SECONDS
        self._due = {self._output: first, overuse: first, self._disk: first}

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if _parent() != self._caller:
            remove_tree(Path(self._plan["root"]))

    def passed(self) -> str | None:
        """Each measure takes at most a tenth of the time."""
        for measure, due in self._due.items():
            began = time.monotonic()
            if began >= due:
                exceeded = measure()
                if exceeded:
                    return exceeded
                self._due[measure] = began + 10 * (time.monotonic() - began)
        return "time" if time.monotonic() > self._deadline or _parent() != self._caller else None

    def passed_at_the_end(self) -> str | None:
        return self._output() or self._disk()

    def _output(self) -> str | None:
        written = sum(Path(name).stat().st_size for job in self._plan["jobs"] for name in job["streams"])
        return "output" if written > self._plan["output_bytes"] else None

    def _disk(self) -> str | None:
        return "disk" if _disk_bytes(self._folders, self._most_disk_bytes) >= self._most_disk_bytes else None


def _parent() -> int:
    """On Windows it stays the same when the parent dies, and is slow to ask for."""
    return 0 if sys.platform == "win32" else os.getppid()


def _disk_bytes(folders: list[str], enough: int) -> int:
    total = 0
    waiting = list(folders)
    while waiting and total < enough:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    facts = entry.stat(follow_symlinks=False)
                    total += max(facts.st_size, _FILE_BYTES)
                    if stat.S_ISDIR(facts.st_mode):
                        waiting.append(entry.path)
    return total
