"""Writes one namespace to an archive."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...domain.errors import InputError
from ...domain.stamp_keys import DOCUMENT_KEY, FORGOTTEN
from ...families.approval import bears_rejection
from ...families.retirement import bears_retirement
from ...knowledge.entries import approvals_of
from ...store import Store
from ...store.conversations import names_of
from ...store.versions import History
from ...util.files import expand
from ...util.progress import working
from . import container
from .container import Writer, block_member
from .records import DocumentRecord, EntryRecord, StateRecord

logger = logging.getLogger("kvmemory")


@dataclass(frozen=True)
class Exported:
    namespace: str
    entries: int
    documents: int
    blocks: int
    bytes: int


def export(store: Store, namespace: str, path: str | os.PathLike[str], state: bool) -> Exported:
    store.require_existing()
    target = expand(path).resolve()
    if store.holds(target) or (target.exists() and not target.is_file()):
        raise InputError(f"{os.fspath(path)} is inside the store, or is not a file. Give a file's path elsewhere.")
    if namespace not in store.namespaces():
        if target.exists():
            raise InputError(
                f"The namespace {namespace!r} is empty, so {os.fspath(path)} was not replaced. Check its name."
            )
        logger.warning("The namespace %r is empty.", namespace)
    counts: Counter[str] = Counter()
    with store.apart() as own, container.writing(target, namespace) as writer:
        with own.reading():
            writer.add_records(container.VERSIONS, _histories(own, namespace))
            writer.add_records(container.ENTRIES, _entries(own, namespace, counts))
            families = map(own.families.get, reversed(own.families.wordings(namespace)))
            writer.add_records(container.FAMILIES, filter(None, families))
            writer.add_records(container.DOCUMENTS, _documents(own, namespace, counts))
        writer.add_records(container.STATES, _add_blocks(own, namespace, writer) if state else ())
    blocks = len(writer.files) - len(container.RECORDS)
    return Exported(namespace, counts["entries"], counts["documents"], blocks, target.stat().st_size)


def _histories(store: Store, namespace: str) -> Iterator[History]:
    """Until its next gc, a store from before format 5 has the names of forgotten documents."""
    for history in store.versions.history(namespace):
        if not (history.key.startswith(DOCUMENT_KEY) and history.current == FORGOTTEN):
            yield history


def _entries(store: Store, namespace: str, counts: Counter[str]) -> Iterator[EntryRecord]:
    """The oldest first, so that they keep their order."""
    ids = store.entries.ids(namespace)
    conversations: dict[str, str] = {}
    with working("Exporting entries", len(ids)) as advance:
        for entry_id in reversed(ids):
            if (entry := store.entries.get(namespace, entry_id)) and entry.intact:
                counts["entries"] += 1
                entry = replace(entry, approvals=approvals_of(store, entry))
                record = EntryRecord(entry, store.repairs.of_entry(entry_id), store.trials.of_entry(entry_id))
                record = replace(
                    record, is_retired=bears_retirement(store, entry), bears_rejection=bears_rejection(store, entry_id)
                )
                yield _shortened(record, conversations) if len(entry.messages) > 1 else record
            else:
                logger.warning("Entry %s is damaged, and was left out.", entry_id)
            advance(1)


def _shortened(record: EntryRecord, conversations: dict[str, str]) -> EntryRecord:
    """Without the messages of an earlier record that it goes on from. `conversations` has those by their names."""
    entry = record.entry
    names = names_of(entry.namespace, entry.messages)
    shared = next((count for count in range(len(names) - 1, 0, -1) if names[count - 1] in conversations), 0)
    conversations[names[-1]] = entry.id
    follows = conversations[names[shared - 1]] if shared else None
    return replace(record, entry=replace(entry, messages=entry.messages[shared:]), follows=follows)


def _documents(store: Store, namespace: str, counts: Counter[str]) -> Iterator[DocumentRecord]:
    for document in store.documents.all(namespace):
        if (text := store.documents.text(namespace, document.name)) is None:
            logger.warning("The document %r is damaged, and was left out.", document.name)
        else:
            counts["documents"] += 1
            yield DocumentRecord(document, text)


def _add_blocks(store: Store, namespace: str, writer: Writer) -> list[StateRecord]:
    """A block that is damaged, or evicted meanwhile, is left for the other side to compute."""
    states: list[StateRecord] = []
    seconds: dict[str, float] = {}
    with working("Exporting state") as advance:
        for holder in store.states.holders(namespace):
            names = store.states.blocks_of(holder)
            for name in names:
                if name not in seconds and (found := store.blocks.bytes_of(name)):
                    data, seconds[name] = found
                    writer.add(block_member(name), [data])
            states.append(StateRecord(holder.owner, holder.fingerprint, {n: seconds[n] for n in names if n in seconds}))
            advance(1)
    return states
