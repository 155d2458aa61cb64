"""Finds what an id names that a person has given: an answer, an entry or a family."""

import reprlib
from dataclasses import dataclass, field

from ..domain import inputs
from ..domain.answer_ids import AnswerId
from ..domain.entry import Entry
from ..domain.errors import InputError
from ..domain.family import Family
from ..domain.receipt import Receipt
from ..domain.review import KeptAnswer, Pending, PendingAnswer
from ..domain.sameness import subject_of
from ..families.listing import list_families
from ..store import Store
from ..store.answers import Row
from ..util.digest import sha256

Reviewable = str | Entry | Family | Pending | PendingAnswer


@dataclass(frozen=True, kw_only=True)
class Target:
    """An answer, as far as anything of it is still there."""

    id: str
    row: Row | None = None
    kept: KeptAnswer | None = None
    entry: Entry | None = None
    # The entries that stood in for the model, each with the id of the family that did so through it.
    stand_ins: list[tuple[Entry, str | None]] = field(default_factory=list)
    # The family that gave it, if the entry that its id names has gone.
    families: list[Family] = field(default_factory=list)
    # The `task_name` and the `subject_of` that its id gives.
    hashes: tuple[str, str] | None = None

    @property
    def answer(self) -> Receipt | Entry | None:
        return self.kept.receipt if self.kept else self.entry


def spelling_of(given: Reviewable) -> str:
    """A family's id gets a seal, so that an approval covers only what was shown."""
    spelled = given.sealed_id if isinstance(given, Family) else getattr(given, "id", given)
    return inputs.name("The id", spelled).strip()


def find_target(store: Store, namespace: str, spelled: str) -> Target | Family:
    if answer_id := AnswerId.read(spelled):
        target = find_answer(store, namespace, answer_id)
        if target.answer is None and not target.stand_ins and not target.families:
            raise nothing_kept(spelled)
        return target
    if entry := store.entries.get(namespace, spelled):
        return Target(id=spelled, entry=entry)
    for family in list_families(store, namespace):
        if spelled.partition("-")[0] in family.ids:
            return family
    raise InputError(
        f"There is no answer, entry or family {reprlib.repr(spelled)} in this store and namespace. "
        "`kvmemory pending`, `list` and `families` show the ids."
    )


def find_answer(store: Store, namespace: str, answer_id: AnswerId) -> Target:
    with store.reading():
        row = store.answers.row(namespace, answer_id.kept) if answer_id.kept else None
        kept = store.answers.get(row.name) if row and row.expires_at > store.now() else None
        approvals = store.decisions.of_instance(answer_id.kept) if answer_id.kept else []
        entry_ids = filter(None, [answer_id.entry, *(approval.entry_id for approval in approvals)])
        entry = next(filter(None, (store.entries.get(namespace, entry_id) for entry_id in entry_ids)), None)
        named = [(answer_id.source, answer_id.family)]
        if kept and kept.comparison and kept.comparison.agrees:
            named.append((kept.comparison.stand_in.entries[0], kept.comparison.stand_in.family))
        sources = [(store.entries.get(namespace, source), family) for source, family in named if source]
    stand_ins = [(source, family) for source, family in sources if source]
    lost = {family for source, family in sources if family and not source}
    return Target(
        id=str(answer_id),
        row=row if kept else None,
        kept=kept,
        entry=entry,
        stand_ins=stand_ins,
        families=[family for family in list_families(store, namespace) if lost & {*family.ids}] if lost else [],
        hashes=(answer_id.task, answer_id.subject) if answer_id.task and answer_id.subject else None,
    )


def entries_giving(store: Store, answer: Receipt | Entry) -> list[Entry]:
    """This answer to this task, under any stamps."""
    request, subject = answer.request, subject_of(answer)
    outlines = [*store.entries.with_solution(request.key, sha256(answer.solution)), *store.entries.unfiled(request.key)]
    entries = (store.entries.get(request.namespace, entry_id) for entry_id in {outline.id: 0 for outline in outlines})
    return [entry for entry in entries if entry and entry.intact and subject_of(entry) == subject]


def nothing_kept(answer_id: str) -> InputError:
    return InputError(
        f"The text of the answer {answer_id} is not in this store and namespace. Only a memory with review=True or "
        "shadow=True keeps answers, until they are too old or erased, and never one that may not be stored."
    )
