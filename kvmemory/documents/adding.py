"""Adds a document, or replaces the one of that name."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from .. import inputs
from ..digest import digest, sha256
from ..files import plain_line_ends
from ..keys import DOCUMENT_KEY
from ..store import Store
from .cutting import cut
from .document import Added, Document, Part
from .terms import indexed

MAX_CHARACTERS = 50_000_000


def checked_name(name: object) -> str:
    limit = inputs.MAX_NAME - len(DOCUMENT_KEY)
    return unicodedata.normalize("NFC", inputs.text("The document's name", name, limit=limit))


def checked_text(name: str, text: object) -> str:
    """How a text was saved is no part of it."""
    text = inputs.text(f"The document {name!r}", text, limit=MAX_CHARACTERS).lstrip("\ufeff")
    return inputs.text(
        f"The document {name!r}", plain_line_ends(unicodedata.normalize("NFC", text)), limit=len(text) * 3
    )


def add_document(store: Store, namespace: str, name: str, text: str, path: str | None = None) -> Added:
    name = checked_name(name)
    text = checked_text(name, text)
    store.expect_writes()
    parts = parts_of(namespace, name, text)
    document = Document(name, sha256(text), len(text), len(parts), store.now(), path)
    terms = _new_terms(store, namespace, name, parts, {})  # Before the lock, as it is most of the work.
    with store.writing():
        if (old := store.documents.get(namespace, name)) and old.version == document.version:
            document = replace(document, added_at=old.added_at)
        terms = _new_terms(store, namespace, name, parts, terms)
        changed = store.documents.put(namespace, document, parts, terms)
        store.versions.publish(namespace, DOCUMENT_KEY + name, document.version)
    store.hold_budget()
    return Added(**vars(document), changed_parts=changed)


def restore_document(store: Store, namespace: str, document: Document, text: str) -> None:
    """As it was in another store."""
    parts = parts_of(namespace, document.name, text)
    terms = _new_terms(store, namespace, document.name, parts, {})
    store.documents.put(namespace, replace(document, parts=len(parts)), parts, terms)
    store.versions.publish(namespace, DOCUMENT_KEY + document.name, document.version)


def parts_of(namespace: str, name: str, text: str) -> list[Part]:
    parts, line = [], 1
    for piece, heading, columns in cut(text):
        blank = piece[: len(piece) - len(piece.lstrip())].count("\n")
        parts.append(Part(digest(namespace, name, piece, heading, columns)[:32], piece, heading, columns, line + blank))
        line += piece.count("\n")
    return parts


def _new_terms(store: Store, namespace: str, name: str, parts: Sequence[Part], known: dict[str, str]) -> dict[str, str]:
    stored = store.documents.sound_parts(namespace, name)
    return {part.id: known.get(part.id) or indexed(name, part) for part in parts if part.id not in stored}
