"""One task, and the steps that have been taken on it. It is plain data, so that a framework can checkpoint it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..domain.answer_ids import AnswerId, new_nonce
from ..domain.bills import Bill
from ..domain.causes import Cause, Why
from ..domain.errors import InputError
from ..domain.messages import Json, checked_messages
from ..domain.receipt import Receipt
from ..domain.request import Request
from ..domain.results import Usage
from ..domain.review import StandIn, Trial
from ..domain.sameness import subject_of, task_name
from ..knowledge.harmful_examples import Candidate
from ..models.protocol import Correction
from ..tools.reports import Reading
from ..util import records
from .steps import (
    Answer,
    Barred,
    Bypassed,
    ExampleRefused,
    IssuedCall,
    Mending,
    ModelCall,
    PlannedCallsRefused,
    Recalled,
    Resumed,
    Retry,
    Step,
    StoodIn,
    ToolCalls,
    ToolResult,
    Tried,
    Unplanned,
    Unsafe,
)

S = TypeVar("S")


@dataclass(kw_only=True)
class Episode:
    """Steps are only ever added. This reads them back, and `deposit_and_retry_rules.py` draws the conclusions."""

    request: Request
    steps: list[Step] = field(default_factory=list)
    # Stamps that the caller has just looked up, and so knows better than the store.
    live: dict[str, str] = field(default_factory=dict)
    # The id of the part of a document that the system prompt holds.
    part: str | None = None
    # By the store's clock: when it began, and when the call's own ttl runs out.
    began_at: float = 0.0
    expires_at: float | None = None
    # Spent in the loop, less loading the model.
    seconds: float = 0.0
    # Shared by the ids of its results.
    nonce: str = field(default_factory=new_nonce)

    @classmethod
    def read(cls, saved: Json, history: Sequence[Json]) -> "Episode":
        """From what `saved` gave, and the messages that it left out."""
        try:
            episode = records.load(cls, saved)
        except ValueError:
            raise InputError("The saved run cannot be read. Give what Run.save returned, from this release.") from None
        with suppress(InputError):  # Then the call was not keyed either.
            history = checked_messages(history)
        episode.request = replace(episode.request, messages=(*history, *episode.request.messages))
        if episode.request.key != saved.get("key"):  # A follow-up must not be stored as a task of its own.
            episode.note(Barred, Why.HISTORY_CHANGED())
        return episode

    def saved(self, history: int) -> Json:
        """As JSON values, without the first `history` messages, and without the texts that no later step needs."""
        request = replace(self.request, messages=self.request.messages[history:])
        needed = self.last(Answer), self.correction, self.awaited
        steps = [_lean(step, *needed) for step in self.steps]
        return {**records.dump(replace(self, request=request, steps=steps)), "key": self.request.key}

    def add(self, step: Step) -> None:
        self.steps.append(step)

    def note(self, kind: type[Barred | Unsafe | Unplanned | Bypassed], cause: Cause | None) -> None:
        """Adds such a step, if there is a cause and it is news."""
        if cause and kind(cause=cause) not in self.steps:
            self.add(kind(cause=cause))

    def all(self, kind: type[S]) -> list[S]:
        return [step for step in self.steps if isinstance(step, kind)]

    def last(self, kind: type[S]) -> S | None:
        for step in reversed(self.steps):
            if isinstance(step, kind):
                return step
        return None

    @property
    def answer(self) -> Answer:
        answer = self.last(Answer)
        if answer is None:
            raise InputError("The run has no answer yet. Take steps until one has no tool calls, or call conclude.")
        return answer

    @property
    def attempt(self) -> int:
        return 1 + len(self.all(Retry))

    @property
    def bypass(self) -> Cause | None:
        step = self.last(Bypassed)
        return step.cause if step else None

    @property
    def recall_causes(self) -> tuple[Cause, ...]:
        recalled = self.last(Recalled)
        refusals = (Why.EXAMPLE_REFUSED(entry=step.entry_id) for step in self.all(ExampleRefused))
        told = (Why.STEPS_AS_TEXT() for _ in self.all(PlannedCallsRefused))
        return (*(recalled.causes if recalled else ()), *refusals, *told)

    @property
    def examples(self) -> tuple[Candidate, ...]:
        for step in reversed(self.steps):
            if isinstance(step, ExampleRefused):
                break
            if isinstance(step, Recalled | Resumed):
                return step.examples
        return ()

    @property
    def correction(self) -> Correction | None:
        for step in reversed(self.steps):
            if isinstance(step, Retry | Mending) and step.correction:
                return step.correction
        return None

    @property
    def last_reply(self) -> Resumed | ToolCalls | Answer | None:
        for step in reversed(self.steps):
            if isinstance(step, Resumed | ToolCalls | Answer):
                return step
        return None

    @property
    def awaited(self) -> tuple[IssuedCall, ...]:
        """The calls whose results have not come yet."""
        for step in reversed(self.steps):
            if isinstance(step, ToolResult):
                break
            if isinstance(step, ToolCalls):
                return step.calls
        return ()

    @property
    def usage(self) -> Usage:
        return sum((call.usage for call in self.all(ModelCall)), Usage(seconds=self.seconds))

    @property
    def bare_usage(self) -> Usage:
        spared = (Usage(prefilled_tokens=bill.input, generated_tokens=bill.output) for bill in self._spared)
        return sum((*spared, *(call.bare for call in self.all(ModelCall))), Usage())

    @property
    def bills(self) -> list[Bill]:
        return [call.bill for call in self.all(ModelCall) if call.bill]

    @property
    def bare_bills(self) -> list[Bill]:
        return [*self._spared, *(call.bare_bill for call in self.all(ModelCall) if call.bare_bill)]

    @property
    def _spared(self) -> tuple[Bill, ...]:
        """The replies whose calls the memory proposed before it handed over to the model."""
        stood_in = self.last(StoodIn)
        turns = sum(step.origin.route in ("replay", "family") for step in self.all(ToolCalls))
        return stood_in.bills[:turns] if stood_in and self.last(ModelCall) else ()

    @property
    def stand_in(self) -> StandIn | None:
        step = self.last(StoodIn)
        return step.stand_in if step else None

    @property
    def trial(self) -> Trial | None:
        step = self.last(Tried)
        return step.trial if step else None

    def answer_id(
        self, entry_id: str | None = None, kept: str | None = None, *, by_family: Receipt | None = None
    ) -> str:
        stand_in = self.stand_in
        source, family = (stand_in.entries[0], stand_in.family) if stand_in else (None, None)
        source = None if source == entry_id and not family else source
        named = AnswerId(nonce=self.nonce, entry=entry_id, source=source, family=family, kept=kept)
        if by_family:
            subject = subject_of(replace(by_family, request=self.request))  # This one has its key worked out already.
            named = replace(named, task=task_name(self.request), subject=subject)
        return str(named)

    @property
    def reading(self) -> Reading:
        """All that the episode rests on."""
        total = Reading(stamps={**self.request.stamps, **self.live}, expires_at=self.expires_at)
        for step in self.all(Barred):
            total.bar(step.cause)
        for result in self.all(ToolResult):
            total.absorb(result.reading)
        return total


def _lean(step: Step, answer: Answer | None, correction: Correction | None, awaited: tuple[IssuedCall, ...]) -> Step:
    """Without its text, unless it holds one of these three."""
    if isinstance(step, Answer) and step is not answer:
        return replace(step, text="", solution="", verdict=None)
    if isinstance(step, Retry | Mending) and step.correction is not correction:
        return replace(step, correction=None)
    if isinstance(step, ToolCalls) and step.calls is not awaited:
        return replace(step, calls=())
    return step
