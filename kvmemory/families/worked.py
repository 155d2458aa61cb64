"""One certified entry as steps with values, and every way in which each value can be explained."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from ..databases import Database, database_in
from ..domain.entry import Entry
from ..domain.messages import split_work
from ..domain.request import Request
from ..domain.stamp_keys import VERIFIER_KEY
from ..domain.trace import Trace, TracedCall
from ..text.normalising import normalise
from ..text.sensitive import secret_in
from ..util.digest import digest
from .clock import Moment, Offset, offsets_of
from .forms import Cutter, Form, Site
from .mentions import Mentions, apart
from .phrasing import MAX_SLOTS, MAX_TASK, Phrasing
from .returned import EACH, Pick, Returned, Source, picks_of
from .spellings import Spelling
from .syntax import around

MAX_CALLS = 200
MAX_SITES = 2_000

# A step's number, and that of a site within it.
Key = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Explanations:
    """What may have given a site its value."""

    constant: str | None = None
    # By the number of the slot.
    said: dict[int, frozenset[Spelling]] = field(default_factory=dict)
    picks: dict[Source, frozenset[Pick]] = field(default_factory=dict)
    offsets: frozenset[Offset] = frozenset()

    def __bool__(self) -> bool:
        return self.constant is not None or bool(self.said or self.picks or self.offsets)


@dataclass(frozen=True)
class Step:
    """A call, or one for each item of a list. Without calls it is the solution itself: a program, a query or JSON."""

    forms: tuple[Form, ...]
    calls: tuple[TracedCall, ...] = ()
    results: tuple[Returned, ...] = ()

    @property
    def tool(self) -> str:
        return self.calls[0].tool if self.calls else ""

    @cached_property
    def sites(self) -> list[Site]:
        return self.forms[0].sites

    @cached_property
    def values(self) -> list[tuple[str, ...]]:
        """For each site, its value in each call."""
        return list(zip(*([site.value for site in form.sites] for form in self.forms), strict=True))

    @cached_property
    def returned(self) -> Returned:
        return Returned.joined(self.results)


@dataclass(frozen=True)
class Opening:
    """A task without the work that has been done on it."""

    task: str
    # A hash of all else that is in its key.
    context: str

    @classmethod
    def of(cls, request: Request) -> "Opening | None":
        messages, _ = split_work(request.messages)
        if not messages or messages[-1]["role"] != "user":
            return None
        *earlier, last = [{**message, "content": normalise(message["content"])} for message in messages]
        return cls(last["content"], digest(request.scope, earlier, {**last, "content": ""}))


class Worked:
    def __init__(self, entry: Entry, opening: Opening) -> None:
        self.entry = entry
        self.opening = opening
        self.trace = Trace.read(entry.trace) or Trace(made_at=entry.certified_at)
        self.moment = Moment.of(self.trace.made_at, entry.system)
        self.is_program = entry.output is not None and f"{VERIFIER_KEY}program" in entry.verifier_stamps
        self._database: Database | None = None
        self._mentions = Mentions(opening.task, self.moment)
        self.steps = self._steps()
        found = (self._mentions.of(self.value(key)) for key in self.keys if len(set(self.values(key))) == 1)
        self._spans = apart(span for mentions in found for span in mentions)
        self.phrasing = Phrasing(tuple(around(opening.task, self._spans)))
        # What stands in its slots.
        self.said = tuple(opening.task[start:end] for start, end in self._spans)
        self.outline = digest(opening.context, [[step.tool, step.forms[0].outline] for step in self.steps])

    @classmethod
    def of(cls, entry: Entry) -> "Worked | None":
        """None if it is damaged or too large to examine, or if its calls were not kept."""
        opening = Opening.of(entry.request) if entry.intact else None
        if opening is None or len(opening.task) > MAX_TASK:
            return None
        if not entry.trace.get("calls") and (entry.steps or entry.no_replay or entry.messages[-1]["role"] != "user"):
            return None
        try:
            return cls(entry, opening)
        except (ValueError, ArithmeticError, RecursionError):
            return None

    @property
    def database(self) -> Database | None:
        """A server that this process does not know of yet may become known."""
        self._database = self._database or database_in(self.entry.stamps)
        return self._database

    @property
    def last_message(self) -> str:
        return self.entry.solution if self.trace.last_message is None else self.trace.last_message

    @cached_property
    def lasting(self) -> Entry:
        return self.entry.lasting

    @cached_property
    def keys(self) -> list[Key]:
        return [(number, site) for number, step in enumerate(self.steps) for site in range(len(step.sites))]

    @cached_property
    def is_detour(self) -> bool:
        """Whether the model went wrong and put that right, so that its steps say nothing for or against a plan."""
        calls = self.trace.calls
        failed = [at for at, call in enumerate(calls) if call.failed]
        mended = [any(later.tool == calls[at].tool and not later.failed for later in calls[at:]) for at in failed]
        return bool(calls) and (self.trace.was_retried or (bool(failed) and all(mended)))

    @cached_property
    def can_lead(self) -> bool:
        """Whether a family may rest on it."""
        calls = self.trace.calls
        is_whole = all(call.result is not None and not call.failed for call in calls) and not self.is_detour
        written = [self.entry.solution, *(call.arguments for call in calls)]
        return bool(self.steps) and is_whole and len(self.said) <= MAX_SLOTS and not secret_in(written)

    @cached_property
    def likeness(self) -> str:
        """A hash of its outline, and of the values that only a constant explains."""
        constants = [None if why.said or why.picks or why.offsets else why.constant for why in self.why.values()]
        return digest(self.outline, constants)

    @property
    def spelling(self) -> str:
        """A hash of its solution in its wording."""
        return digest(self.likeness, self.phrasing.pieces)

    @cached_property
    def why(self) -> dict[Key, Explanations]:
        return {key: self._explained(key) for key in self.keys}

    def site(self, key: Key) -> Site:
        return self.steps[key[0]].sites[key[1]]

    def values(self, key: Key) -> tuple[str, ...]:
        return self.steps[key[0]].values[key[1]]

    def value(self, key: Key) -> str:
        return self.values(key)[0]

    def turn(self, step: int) -> float:
        calls = self.steps[step].calls
        return calls[0].turn if calls else float("inf")

    def _explained(self, key: Key) -> Explanations:
        values = self.values(key)
        picks = dict(_picks(values, self.steps[: key[0]], self.turn(key[0])))
        if len(set(values)) > 1:
            return Explanations(picks=picks)
        mentions = self._mentions.of(values[0])
        said = {slot: mentions[span] for slot, span in enumerate(self._spans) if span in mentions}
        offsets = frozenset() if said else offsets_of(values[0], self.moment.at, self.opening.task)
        return Explanations(constant=values[0], said=said, picks=picks, offsets=offsets)

    def _steps(self) -> list[Step]:
        calls = self.trace.calls
        if len(calls) > MAX_CALLS:
            raise ValueError("it has too many calls")
        cutter = Cutter(self._mentions, self.database.dialect if self.database else None)
        singles: list[Step] = []
        for _, of_turn in groupby(calls, key=lambda call: call.turn):
            made = [(cutter.arguments(call.tool, dict(call.arguments)), call) for call in in_order(of_turn)]
            for form, call in made:
                singles.append(Step((form,), (call,), (Returned.of(call.result or ""),)))
                self._mentions.add_result(singles[-1].results[0])
        steps: list[Step] = []
        for _, alike in groupby(singles, key=lambda step: (step.tool, step.forms[0].outline)):
            steps += _as_one_if_for_each(list(alike), steps)
        is_extracted = self.trace.last_message is not None
        solution = None if is_extracted else cutter.solution(self.entry.solution, is_program=self.is_program)
        if solution and not (calls and solution.language == "json"):  # That is a report of the results, as prose is.
            steps.append(Step((solution,)))
        if sum(len(step.sites) * len(step.forms) for step in steps) > MAX_SITES:
            raise ValueError("it has too many values")
        return steps


def in_order(calls: Iterable[TracedCall]) -> list[TracedCall]:
    """Those of one turn by their tools, reads first, since a model lists them in any order."""
    return sorted(calls, key=lambda call: (call.turn, call.effect is None, call.tool))


def _as_one_if_for_each(alike: Sequence[Step], before: Sequence[Step]) -> Sequence[Step]:
    one = Step(
        tuple(step.forms[0] for step in alike),
        tuple(step.calls[0] for step in alike),
        tuple(step.results[0] for step in alike),
    )
    for values in one.values:
        if len(set(values)) > 1 and any(EACH in picks for _, picks in _picks(values, before, one.calls[0].turn)):
            return [one]
    return alike


def _picks(values: Sequence[str], before: Sequence[Step], turn: float) -> Iterator[tuple[Source, frozenset[Pick]]]:
    for number, step in enumerate(before):
        if not step.calls or step.calls[-1].turn >= turn:
            continue
        for table, name in sorted(step.returned.places.get(values[0], ())):
            if picks := picks_of(values, step.returned.tables[table], name):
                yield Source(number, table, name), picks
