"""The tasks that an unfinished run has scored, a line each, so that the same command goes on from there."""

import json
import logging
import os
from pathlib import Path

from .. import records
from ..files import write_whole
from .scores import Scored

logger = logging.getLogger("kvmemory")


class Progress:
    def __init__(self, path: Path, run: str) -> None:
        """`run` is a hash of all that decides the scores. What another run has left is dropped."""
        self._path = path
        self.scored: list[Scored] = []
        lines = path.read_bytes().split(b"\n") if path.exists() else []
        heading = json.dumps({"run": run}).encode()
        if len(lines) > 2 and lines[0] != heading:
            logger.warning("An unfinished run had other tasks, settings or entries, so this one starts from the top.")
        for line in lines[1:] if lines[:1] == [heading] else ():
            try:
                self.scored.append(records.load(Scored, json.loads(line)))
            except ValueError:  # It was being written when the run was stopped.
                break
        write_whole(path, b"\n".join([heading, *lines[1 : 1 + len(self.scored)], b""]))

    def add(self, scored: Scored) -> None:
        with self._path.open("ab") as file:
            file.write(json.dumps(records.dump(scored)).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self.scored.append(scored)

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)
