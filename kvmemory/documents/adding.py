"""Adds a document, or replaces the one of that name."""

import unicodedata
from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import inputs
from ..digest import digest, sha256
from ..errors import InputError
from ..files import plain_line_ends, read_saved
from ..keys import DOCUMENT_KEY
from ..store import Store
from ..store.editions import Prepared
from ..store.turns import Turns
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


def text_of_file(path: Path, encoding: str | None) -> str:
    text = read_saved(path, encoding, 4 * MAX_CHARACTERS)
    if text.startswith(("%PDF-", "{\\rtf")):
        raise InputError(f"{path} is not plain text. Save it as text or Markdown.")
    return text.rstrip("\x1a")


def add_document(
    store: Store, namespace: str, name: str, text: str, path: str | None = None, encoding: str | None = None
) -> Added:
    name = checked_name(name)
    text = checked_text(name, text)
    prepared = prepare(store, namespace, Document(name, sha256(text), len(text), 0, store.now(), path, encoding), text)
    document = prepared.document
    with Turns(partial(store.writing_unless_erased, document.added_at, namespace, DOCUMENT_KEY + name)) as turns:
        edition = store.edition(turns, namespace, name)
        edition.draft(prepared)
        if (old := store.documents.get(namespace, name)) and old.version == document.version:
            document = replace(document, added_at=old.added_at)
        edition.show(prepared, document)
        store.versions.publish(namespace, DOCUMENT_KEY + name, document.version)
        changed = edition.clear_up()
    store.hold_budget()
    return Added(**vars(document), changed_parts=changed)


def prepare(store: Store, namespace: str, document: Document, text: str) -> Prepared:
    """Most of the work, which needs no lock."""
    parts = parts_of(namespace, document.name, text)
    soundness = store.documents.soundness(namespace, document.name)
    terms = {part.id: indexed(document.name, part) for part in parts if not soundness.get(part.id)}
    damaged = frozenset(part_id for part_id, is_sound in soundness.items() if not is_sound)
    return Prepared(replace(document, parts=len(parts)), parts, terms, damaged)


def parts_of(namespace: str, name: str, text: str) -> list[Part]:
    parts, line = [], 1
    for piece, heading, columns in cut(text):
        blank = piece[: len(piece) - len(piece.lstrip())].count("\n")
        parts.append(Part(digest(namespace, name, piece, heading, columns)[:32], piece, heading, columns, line + blank))
        line += piece.count("\n")
    return parts
