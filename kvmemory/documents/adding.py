"""Adds a document, or replaces the one of that name."""

from dataclasses import replace
from functools import partial

from ..domain.document import Added, Document, Part, checked_name, checked_text
from ..domain.stamp_keys import DOCUMENT_KEY
from ..store import Store
from ..store.document_editions import Prepared
from ..store.long_write import LongWrite
from ..store.part_terms import indexed
from ..util.digest import digest, sha256
from .cutting import cut


def add_document(
    store: Store, namespace: str, name: str, text: str, path: str | None = None, encoding: str | None = None
) -> Added:
    name = checked_name(name)
    text = checked_text(name, text)
    prepared = prepare(store, namespace, Document(name, sha256(text), len(text), 0, store.now(), path, encoding), text)
    document = prepared.document
    with LongWrite(partial(store.writing_unless_erased, document.added_at, namespace, DOCUMENT_KEY + name)) as turns:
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
