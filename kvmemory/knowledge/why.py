"""Why a task was or would be answered as it is, and how it differs from the nearest entry. Only reads."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import islice

from ..domain.answer_ids import AnswerId
from ..domain.causes import Cause, Explained, Why, present
from ..domain.entry import Entry
from ..domain.messages import Json, last_turn_at
from ..domain.request import Request
from ..domain.settings import Policy
from ..families.choosing import Move, Usable, choose
from ..families.shelf import Shelf
from ..families.wording import instance_of
from ..stamps.freshness import Freshness
from ..stamps.versions import CallVersions
from ..store import Store
from ..text.normalising import normalise
from ..tools.schemas import definition
from ..tools.tool import Tool
from .examples import find_examples
from .replay import find_replay
from .review_targets import find_answer, nothing_kept

_NAMESAKES = 20
_MOST_DIFFERENCES = 10
# Between the first change and the last. Beyond that, the whole stretch is one difference.
_MOST_WORDS = 2_000
_LONGEST_SHOWN = 200


@dataclass(frozen=True)
class Difference:
    # "system prompt", "system_key", "tools", "form of reply", "earlier turns", "task" or "stamps".
    part: str
    in_entry: str
    in_task: str


@dataclass(frozen=True, kw_only=True)
class Explanation(Explained):
    # The route that the answer took, or that the task would take. None if that would be the model.
    route: str | None
    nearest: str | None = None
    differences: list[Difference] = field(default_factory=list)


def explain_answer(store: Store, namespace: str, answer_id: AnswerId) -> Explanation:
    target = find_answer(store, namespace, answer_id)
    if kept := target.kept:
        request = kept.receipt.request
        nearest = _nearest(
            store, request, Freshness.of(store, namespace), but=target.entry.id if target.entry else None
        )
        code = Why.RECORDED if kept.id.startswith(f"ans-{answer_id.nonce}") else Why.AS_LAST_GIVEN
        return _with_differences(kept.route, [code(text=kept.reason)], nearest, request)
    if entry := target.entry:
        withheld = Freshness.of(store, namespace).why_withheld(entry)
        causes = present(Why.ALREADY_STORED(entry=entry.id), withheld and Why.ENTRY_WITHHELD(withheld, entry=entry.id))
        return Explanation(route=None, causes=causes, nearest=entry.id)
    for source, family in target.stand_ins:
        cause = Why.FAMILY_ANSWERED(family=family, entries=[source.id]) if family else Why.REPEATING(entry=source.id)
        return Explanation(route="family" if family else "replay", causes=(cause,), nearest=source.id)
    raise nothing_kept(str(answer_id))


def explain_task(store: Store, request: Request, tools: Sequence[Tool], policy: Policy) -> Explanation:
    """As for a call with no verifier. No program is run."""
    freshness = Freshness(CallVersions(store, request.namespace, named=request.stamps, tools=tools))
    match = find_replay(store, request, freshness)
    if match.entry:
        return _with_differences("replay", [match.cause], match.entry, request)
    route, of_family = None, None
    if policy.families != "off":
        route, of_family = _family(store, request, tools, policy, freshness)
    return _with_differences(route, present(match.cause, of_family), _nearest(store, request, freshness), request)


def differences(entry: Entry, request: Request) -> list[Difference]:
    named = {key: entry.stamps.get(key) for key in request.stamps}
    parts = zip(_parts(entry.request, named), _parts(request, request.stamps), strict=True)
    found = (Difference(part, *change) for (part, old), (_, new) in parts for change in _changes(old, new))
    return list(islice(found, _MOST_DIFFERENCES))


def _family(
    store: Store, request: Request, tools: Sequence[Tool], policy: Policy, freshness: Freshness
) -> tuple[str | None, Cause | None]:
    instance = instance_of(request)
    if instance and (stored := store.families.get(instance.wording)):
        return None, Why.HAS_FAMILY(family=stored.id)
    usable = Usable(Shelf(store, request.namespace), freshness, request.stamps)
    move = choose(usable, request, store.now(), (), [tool.name for tool in tools if tool.effect], policy)
    if not isinstance(move, Move):
        return None, move
    if hindrance := move.why_needs_verifier(policy):
        return None, hindrance
    return "family", Why.FAMILY_ANSWERED(family=move.plan.id, entries=[entry.id for entry in move.evidence])


def _nearest(store: Store, request: Request, freshness: Freshness, but: str | None = None) -> Entry | None:
    """The same words under any setup come before other words under the same. That search reads every entry's row."""
    namespace = request.namespace
    ids = [outline.id for outline in store.entries.unfiled(request.key)][::-1]
    ids += store.entries.ids_with_task(namespace, {request.task, normalise(request.task)}, _NAMESAKES)
    if not set(ids) - {but}:
        ids = [example.id for example in find_examples(store, request, freshness, any_tools=True).found]
        ids = [entry_id for entry_id in ids if entry_id != but][:1] or [
            one.id for one in store.entries.similar(request, 2, 1)
        ]
    entries = filter(None, (store.entries.get(namespace, entry_id) for entry_id in ids if entry_id != but))
    return min(entries, key=lambda entry: _distance(entry, request), default=None)


def _distance(entry: Entry, request: Request) -> int:
    return sum(len(change.in_entry) + len(change.in_task) for change in differences(entry, request))


def _with_differences(
    route: str | None, causes: Sequence[Cause], nearest: Entry | None, request: Request
) -> Explanation:
    if nearest is None:
        return Explanation(route=route, causes=tuple(causes))
    return Explanation(route=route, causes=tuple(causes), nearest=nearest.id, differences=differences(nearest, request))


def _parts(request: Request, stamps: Json) -> list[tuple[str, str]]:
    earlier = request.messages[: last_turn_at(request.messages)]
    return [
        ("system prompt", request.system or ""),
        ("system_key", request.system_key or ""),
        ("tools", " ".join(json.dumps(definition(tool), ensure_ascii=False, sort_keys=True) for tool in request.tools)),
        ("form of reply", json.dumps(request.form, ensure_ascii=False, sort_keys=True) if request.form else ""),
        ("earlier turns", " ".join(f"{message['role']}: {message['content']}" for message in earlier)),
        ("task", " ".join(normalise(message["content"]) for message in request.messages[len(earlier) :])),
        ("stamps", " ".join(f"{key}={version}" for key, version in stamps.items() if version)),
    ]


def _changes(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Whole words, or the spaces between them."""
    before, after = (re.findall(r"\s+|\S+", text) for text in (old, new))
    start = _shared(before, after)
    end = _shared(before[start:][::-1], after[start:][::-1])
    before, after = before[start : len(before) - end], after[start : len(after) - end]
    spans = [(0, len(before), 0, len(after))]
    if max(len(before), len(after)) <= _MOST_WORDS:
        matcher = SequenceMatcher(str.isspace, before, after, autojunk=False)
        spans = [(a, b, c, d) for tag, a, b, c, d in matcher.get_opcodes() if tag != "equal"]
    for a, b, c, d in spans:
        yield _shown(before[a:b]), _shown(after[c:d])


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _shown(words: Sequence[str]) -> str:
    text = "".join(words)
    text = text.strip() or text
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + " [...]"
