"""The lines of an archive, and the checks that make them safe to store."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field, replace
from itertools import chain
from typing import Any, TypeVar

from ...domain import inputs
from ...domain.bills import Bill
from ...domain.document import Document, checked_name, checked_text
from ...domain.entry import Entry, Repair
from ...domain.errors import InputError
from ...domain.family import StoredFamily
from ...domain.messages import Json, checked_messages
from ...domain.request import Request
from ...store.trials import Tally
from ...store.versions import History
from ...util.digest import sha256
from ...util.records import load
from .container import DOCUMENTS, ENTRIES, FAMILIES, STATES, VERSIONS, Reader


@dataclass(frozen=True)
class EntryRecord:
    entry: Entry
    repairs: list[Repair]
    trials: list[Tally] = field(default_factory=list)
    # The id of an earlier record, whose messages come before this one's.
    follows: str | None = None
    # Whether the families that rest on it have failed a check, and whether a reviewer has rejected them.
    is_retired: bool = False
    bears_rejection: bool = False

    def check(self) -> None:
        entry = self.entry
        request = Request.of(entry.namespace, entry.messages, entry.system, entry.tools, None, entry.system_key)
        checked_messages(entry.steps)
        inputs.text("Its solution", entry.solution)
        _require(re.fullmatch("[0-9a-f]{16}", entry.id), "its id is not one")
        _require(entry.intact, "its text does not have the hash that was certified")
        _require(all(isinstance(message.get("content"), str) for message in entry.messages), "a message has no text")
        _require(
            len(request.messages) == len(entry.messages) and entry.request.key == entry.key, "its key is not its task's"
        )
        counts = [entry.cost_tokens, entry.bare_tokens or 0, entry.passes, entry.failures]
        counts += [count for tally in self.trials for count in astuple(tally)]
        for dumped in entry.bills:
            bill = load(Bill, dumped)
            _require(vars(bill) == dumped, "a bill is odd")
            counts += [bill.input, bill.cached, bill.output]
            _require(len(bill.model) <= 200 and bill.model.isprintable(), "a model's name is odd")
        for approval in entry.approvals:
            inputs.name("An approver", approval.by)
            _require_finite(approval.at)
        _require(all(0 <= count < 2**62 for count in counts), "a count is odd")
        _require_finite(
            entry.certified_at, entry.expires_at or 0, entry.ttl or 0, entry.cost_seconds, entry.bare_seconds
        )


@dataclass(frozen=True)
class DocumentRecord:
    document: Document
    text: str

    def check(self) -> None:
        name, text = self.document.name, self.text
        _require((checked_name(name), checked_text(name, text)) == (name, text), "it is not normalised")
        _require(
            (sha256(text), len(text)) == (self.document.version, self.document.characters), "it is not its version"
        )
        _require_finite(self.document.added_at)


@dataclass(frozen=True)
class StateRecord:
    owner: str
    fingerprint: str
    # By name: what each took to compute.
    blocks: dict[str, float]

    def check(self) -> None:
        _require_finite(*self.blocks.values())


@dataclass(frozen=True)
class _Run:
    """A record's own messages."""

    messages: tuple[Json, ...]
    before: "_Run | None"


KINDS: dict[Any, str] = {
    History: VERSIONS,
    EntryRecord: ENTRIES,
    DocumentRecord: DOCUMENTS,
    StateRecord: STATES,
    StoredFamily: FAMILIES,
}

Record = TypeVar("Record", History, EntryRecord, DocumentRecord, StateRecord, StoredFamily)


def read(archive: Reader, kind: type[Record], *, check: bool = False) -> Iterator[Record]:
    conversations: dict[str, _Run] = {}
    for line, values in archive.records(KINDS[kind]):
        try:
            record: Any = load(kind, values)
            if isinstance(record, EntryRecord) and (record.follows or len(record.entry.messages) > 1):
                record = _whole(record, conversations)
            if check:
                json.dumps(values, ensure_ascii=False).encode()
                getattr(record, "check", lambda: None)()
        except (ValueError, RecursionError) as error:
            cause = " ".join(str(error).split("[type=")[0].split()).partition(". ")[0]
            raise archive.refusal(f"has a bad record at line {line} of {KINDS[kind]} ({cause[:300]})") from None
        yield record


def _whole(record: EntryRecord, conversations: dict[str, _Run]) -> EntryRecord:
    _require(record.follows is None or record.follows in conversations, "it follows no earlier record")
    conversations[record.entry.id] = _Run(record.entry.messages, conversations.get(record.follows or ""))
    run, runs = conversations.get(record.entry.id), []
    while run:
        runs.append(run.messages)
        run = run.before
    return replace(record, entry=replace(record.entry, messages=tuple(chain.from_iterable(reversed(runs)))))


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise InputError(cause)


def _require_finite(*numbers: float) -> None:
    _require(all(math.isfinite(number) and abs(number) < 2 * inputs.MAX_SECONDS for number in numbers), "a time is odd")
