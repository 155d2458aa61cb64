"""Keeps answers for review, and lists what waits for a person with the most valuable first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ..domain.causes import Cause, Why
from ..domain.entry import REVIEW
from ..domain.family import Family
from ..domain.messages import last_turn_at
from ..domain.receipt import Receipt
from ..domain.results import ToolStep
from ..domain.review import KeptAnswer, Pending, PendingAnswer, PendingKind, State
from ..domain.sameness import instance_name
from ..domain.settings import Policy
from ..domain.stamp_keys import DOCUMENT_KEY, ENTRY_KEY
from ..domain.verdict import Verdict
from ..families.listing import list_families
from ..families.worked import Worked
from ..stamps.freshness import Freshness
from ..store import Store
from ..store.answers import OPEN, Row, sources_of
from ..tools.tracing import calls_in_task
from ..util import records
from .commit import is_rejected
from .deposit import why_erased

MAX_CHARACTERS = 2_000_000


def keep(store: Store, policy: Policy, answer: KeptAnswer, state: State) -> State | Cause:
    """Returns the state in which it is kept, or why it is not, or does not wait."""
    receipt, now = answer.receipt, store.now()
    if records.size(answer) > MAX_CHARACTERS:
        return Why.TOO_LARGE(limit=MAX_CHARACTERS)
    request, name = receipt.request, instance_name(receipt)
    entry = receipt.entry(REVIEW, Verdict("pass"), now)
    worked = Worked.of(entry) if state in OPEN else None
    kin, wording = request.opening_key, request.opening_key
    if worked and worked.can_lead and worked.said:
        kin, wording = worked.likeness, worked.spelling
    keys = [key for key in request.stamps if key.startswith((ENTRY_KEY, DOCUMENT_KEY))]
    evidence = [*receipt.evidence, *(answer.comparison.stand_in.entries if answer.comparison else ())]
    with store.writing(request.namespace) if state in OPEN else store.noting(request.namespace):
        if cause := why_erased(store, entry, receipt):
            return cause
        if not all(map(store.entries.key_of, evidence)):
            return Why.FAMILY_ERASED()
        was_rejected = state in OPEN and is_rejected(store, receipt)
        before = store.answers.row(request.namespace, name)
        before = before if before and before.expires_at > now else None
        if before and before.state in OPEN and state not in OPEN:
            return before.state
        if was_rejected or (before and before.state == "approved" and _is_still_let_in(store, before)):
            state = before.state if before and before.state == "approved" else "closed"
        if before and before.state == "disputed" and state != "disputed":  # It must not lose its rival.
            return Why.REJECTED() if was_rejected else before.state
        goes_on = before is not None and (before.state in OPEN or state not in OPEN)
        row = Row(
            name=name,
            namespace=request.namespace,
            key=request.key,
            state=state,
            kin=before.kin if before and not worked else kin[:16],
            wording=before.wording if before and not worked else wording[:16],
            sources=sources_of([request.opening_key, *keys, *(ENTRY_KEY + entry_id for entry_id in evidence)]),
            times=before.times + 1 if before and goes_on else 1,
            calls=len(receipt.bills),
            tokens=receipt.bare_tokens or 0,
            opened_at=before.opened_at if before and goes_on else now,
            given_at=now,
            expires_at=now + policy.pending_ttl,
        )
        store.answers.put(row, answer, policy.max_pending)
    return Why.REJECTED() if was_rejected else row.state


class _Item(NamedTuple):
    kind: PendingKind
    rows: list[Row]
    # Of how many future calls each row's approval would spare, by its name.
    spared: dict[str, int]
    family: Family | None = None

    @property
    def worth(self) -> tuple[int, int]:
        tokens = sum(self.spared[row.name] * row.tokens for row in self.rows)
        return tokens, sum(self.spared[row.name] * max(row.calls, 1) for row in self.rows)


def list_pending(store: Store, namespace: str, policy: Policy, limit: int | None) -> list[Pending]:
    """Disagreements come first, since they may be wrong answers that are being served."""
    families = list_families(store, namespace, policy.approvers)
    with store.reading():
        rows = store.answers.rows(namespace, [*OPEN, "approved"], store.now())
        items = sorted(_items(rows, families, policy), key=_rank, reverse=True)
        return list(islice(filter(None, (_shown(store, item, policy) for item in items)), limit))


def count_waiting(store: Store) -> Counter[str]:
    """The answers that wait for a person, by namespace."""
    return Counter(store.answers.counts(OPEN, store.now()))


def steps_of(receipt: Receipt) -> list[ToolStep]:
    calls = receipt.trace.calls if receipt.trace else calls_in_task([*receipt.request.messages, *receipt.steps], {})
    too_long = "(too long to keep)"
    return [
        ToolStep(call.tool, dict(call.arguments), too_long if call.result is None else call.result, call.failed, {})
        for call in calls
    ]


def approvers_of(store: Store, row: Row) -> list[str]:
    decisions = store.decisions.of_instance(row.name)
    approvals = [one for one in decisions if one.kind == "approved" and one.decided_at >= row.opened_at]
    return [approval.by for approval in approvals]


def _is_still_let_in(store: Store, row: Row) -> bool:
    entry_ids = {decision.entry_id for decision in store.decisions.of_instance(row.name)}
    entries = filter(None, (store.entries.get(row.namespace, entry_id) for entry_id in entry_ids))
    freshness = Freshness.of(store, row.namespace, for_anyone=True)
    return any(not freshness.why_withheld(entry) for entry in entries)


def _items(rows: Sequence[Row], families: Sequence[Family], policy: Policy) -> Iterator[_Item]:
    by_kin: defaultdict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.opened_at):
        by_kin[row.kin].append(row)
    known = {wording.terms.spelling for family in families for wording in family.wordings}
    taken: set[str] = set()
    for family in families:
        waiting = [wording.terms for wording in family.wordings if not wording.is_approved and not wording.reason]
        needs_none = policy.families == "always" and (
            policy.plan_writes or not any(t.has_side_effects for t in waiting)
        )
        if waiting and family.status == "fresh" and policy.families != "off" and not needs_none:
            spellings = {terms.spelling for terms in waiting}
            kin = [row for likeness in {terms.likeness for terms in waiting} for row in by_kin.get(likeness, ())]
            own = [row for row in kin if row.wording in spellings and row.state != "disputed"]
            taken.update(row.name for row in own)
            yield _Item("family", own, {row.name: row.times for row in own}, family)
    for kin in by_kin.values():
        if disputed := [row for row in kin if row.state == "disputed"]:
            yield _Item("disagreement", disputed, {row.name: row.times for row in disputed})
        if pending := [row for row in kin if row.state == "pending" and row.name not in taken]:
            # In a wording that has its family, the guards have refused it, and it can spare only its own repeats.
            spared = {row.name: row.times - (row.wording in known) for row in pending}
            pending = _in_order(pending, spared)
            # A family answers only in the wordings that it has, so the others take decisions of their own.
            first = {row.name: spared[row.name] * (row.wording == pending[0].wording) for row in pending}
            yield _Item("answers", pending, first)


def _in_order(rows: Sequence[Row], spared: dict[str, int]) -> list[Row]:
    """One of each wording before a second of any, as one is all that a family needs to learn a wording."""
    by_wording: Counter[str] = Counter()
    for row in rows:
        by_wording[row.wording] += spared[row.name]
    places, seen = {}, Counter[str]()
    for row in sorted(rows, key=lambda row: -row.times):
        places[row.name] = seen[row.wording], -by_wording[row.wording]
        seen[row.wording] += 1
    return sorted(rows, key=lambda row: places[row.name])


def _rank(item: _Item) -> tuple[bool, int, int, int]:
    return item.kind == "disagreement", *item.worth, sum(row.times for row in item.rows)


def _shown(store: Store, item: _Item, policy: Policy) -> Pending | None:
    rows = [row for row in item.rows if row.state in OPEN]
    answers = list(filter(None, (_answer(store, row, policy) for row in rows)))
    family, (tokens, calls) = item.family, item.worth
    if family:
        item_id, task, answer = family.sealed_id, family.task, family.program
    elif answers:
        item_id, task, answer = answers[0].id, answers[0].task, answers[0].answer
    else:
        return None
    return Pending(
        id=item_id,
        kind=item.kind,
        task=task,
        answer=answer,
        count=sum(row.times for row in item.rows),
        saves_calls=calls,
        saves_tokens=tokens,
        answers=answers,
        family=family,
    )


def _answer(store: Store, row: Row, policy: Policy) -> PendingAnswer | None:
    if (kept := store.answers.get(row.name)) is None:
        return None
    request, comparison = kept.receipt.request, kept.comparison
    return PendingAnswer(
        id=kept.id,
        task=request.task,
        answer=kept.receipt.solution,
        message=kept.text,
        steps=steps_of(kept.receipt),
        system=request.system,
        history=list(request.messages[: last_turn_at(request.messages)]),
        stamps=request.stamps,
        count=row.times,
        given_at=row.given_at,
        reason=kept.reason,
        approved_by=approvers_of(store, row),
        approvers=max(kept.approvers, policy.approvers),
        instead=comparison if comparison and not comparison.agrees else None,
    )
