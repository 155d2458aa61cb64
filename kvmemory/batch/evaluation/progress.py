"""The tasks that an unfinished run has scored, a line each, so that the same command goes on from there.

Replies quote stored entries, and erasing cannot reach this file. So its lines are enciphered, with a key that only
those entries give.
"""

import base64
import hashlib
import json
import logging
import os
from pathlib import Path

from ...util import records
from ...util.digest import digest
from ...util.files import remove_file, write_whole
from .scores import Scored

logger = logging.getLogger("kvmemory")

_NONCE_BYTES = 16


class Progress:
    def __init__(self, path: Path, key: str) -> None:
        """`key` is a hash of all that decides the scores, and is never stored. What another run has left is dropped."""
        self._path, self._key = path, key.encode()
        self.scored: list[Scored] = []
        lines = path.read_bytes().split(b"\n") if path.exists() else []
        heading = json.dumps({"run": digest("run", key)}).encode()
        if len(lines) > 2 and lines[0] != heading:
            logger.warning("An unfinished run had other tasks, settings or entries, so this one starts from the top.")
        for line in lines[1:] if lines[:1] == [heading] else ():
            try:
                self.scored.append(self._opened(line))
            except (ValueError, TypeError):  # It was being written when the run was stopped.
                break
        write_whole(path, b"\n".join([heading, *lines[1 : 1 + len(self.scored)], b""]))

    def add(self, scored: Scored) -> None:
        with self._path.open("ab") as file:
            file.write(self._sealed(scored) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self.scored.append(scored)

    def finish(self) -> None:
        remove_file(self._path, missing_ok=True)

    def _sealed(self, scored: Scored) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._masked(nonce, json.dumps(records.dump(scored)).encode())
        return json.dumps(base64.b64encode(sealed).decode()).encode()

    def _opened(self, line: bytes) -> Scored:
        sealed = base64.b64decode(json.loads(line))
        return records.load(Scored, json.loads(self._masked(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:])))

    def _masked(self, nonce: bytes, data: bytes) -> bytes:
        """SHAKE-256 as a stream cipher, which is its own inverse."""
        stream = hashlib.shake_256(self._key + nonce).digest(len(data))
        return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))
