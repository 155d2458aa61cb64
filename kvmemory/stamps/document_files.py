"""Tells whether the file that a document was read from still has its text."""

import logging
from functools import lru_cache
from pathlib import Path

from ..domain.document import Document, checked_text, text_of_file
from ..domain.errors import InputError
from ..util.digest import sha256
from ..util.files import settled_identity

logger = logging.getLogger("kvmemory")


def has_changed(document: Document) -> bool:
    """A file that is not there says nothing: it may have been temporary, or be on another machine."""
    try:
        if document.path is None:
            return False
        if not (path := Path(document.path)).is_file():
            if path.parent.is_dir():
                _warn_of_gone(path)
            return False
        identity = settled_identity(path)
        return (_differs if identity else _differs.__wrapped__)(document, path, identity)
    except OSError:
        return False


@lru_cache(maxsize=10_000)
def _warn_of_gone(path: Path) -> None:
    logger.warning("%s is gone. Its document is used until you run `kvmemory docs forget`.", path)


@lru_cache(maxsize=10_000)
def _differs(document: Document, path: Path, identity: object) -> bool:
    try:
        differs = sha256(checked_text(document.name, text_of_file(path, document.encoding))) != document.version
    except InputError:  # It may be as it was: before format 5, a store did not note a file's encoding.
        differs = path.stat().st_mtime > document.added_at
    if differs:
        logger.warning("%s has changed since it was added, so it is not used. Run `kvmemory docs add` on it.", path)
    return differs
