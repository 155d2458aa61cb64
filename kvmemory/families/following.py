"""Follows a plan through the work that has been done on a task, to its next calls or its answer.

Nothing is kept between two steps: each starts again from the task and the results so far.
"""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ..domain.causes import Why
from ..domain.messages import Json
from ..domain.trace import TracedCall
from .clock import Moment, holds_until, message_holds_until, show_an_offset
from .columns import Columns
from .conditions import Condition, ranks
from .forms import fenced_like
from .last_message import Facts, as_certified, shared_templates
from .orders import broken_order
from .plan import Plan
from .refusal import Refusal
from .result_guards import ResultGuards
from .returned import EACH, Returned
from .slot_guards import SlotGuards, require_plain
from .worked import MAX_CALLS, Key, in_order


@dataclass(frozen=True, kw_only=True)
class Next:
    """With neither calls nor text, the steps are done and the model writes the last message."""

    # Each is a tool's name and its arguments.
    calls: tuple[tuple[str, Json], ...] = ()
    text: str | None = None


@dataclass(frozen=True, kw_only=True)
class Situation:
    now: Moment
    work: Sequence[TracedCall]
    # The names of the tools that are declared pure or read_only.
    reads: Collection[str]
    may_write: bool
    columns: Columns
    was_certified: Callable[[str, str], bool]


def slot_guards(plan: Plan, situation: Situation) -> SlotGuards:
    steps = plan.lead.steps
    reading = next((number for number, step in enumerate(steps) if step.tool not in situation.reads), len(steps))
    return SlotGuards(
        plan=plan, now=situation.now, columns=situation.columns, reading=reading, was_certified=situation.was_certified
    )


class Follower:
    """Raises a Refusal wherever a guard does not hold."""

    def __init__(self, plan: Plan, split: Sequence[str], situation: Situation) -> None:
        self._plan = plan
        self._steps = plan.lead.steps
        self._split = split
        self._condition = plan.condition
        self._situation = situation
        self._said = slot_guards(plan, situation).admitted(split)
        self._values: dict[Key, tuple[str, ...]] = {}
        # Of the steps that are done, a result for each call.
        self._results: list[list[Returned]] = []

    def next(self) -> Next:
        plan, work = self._plan, in_order(self._situation.work)
        if plan.rival:
            raise Refusal(Why.GUARD_OTHER_STEPS(entry=plan.rival.entry.id))
        self._require_current_dates()
        for number, step in enumerate(self._steps):
            if not work:  # Else that was done when the step was proposed.
                self._require_fitting_results(number)
            if not step.calls:
                (text,) = self._filled(number)
                if work:
                    break
                return Next(text=fenced_like(plan.lead.entry.solution, step.forms[0], text))
            calls = self._calls(number)
            done, work = work[: len(calls)], work[len(calls) :]
            if [(call.tool, call.arguments) for call in done] != calls[: len(done)]:
                raise Refusal(Why.OTHER_WORK())
            if failed := next((call for call in done if call.failed or call.result is None), None):
                difference = "is an error" if failed.failed else "is too long to examine"
                raise Refusal(Why.GUARD_LOOKUP(tool=failed.tool, difference=difference))
            results = [Returned.of(call.result or "") for call in done]
            if len(done) < len(calls):
                self._check(number, results, self._condition, skip=len(results) - 1)
                if not done and self._situation.may_write and step.tool not in self._situation.reads:
                    self._check_ahead(number)
                return Next(calls=tuple(self._batch(number, calls[len(done) :])))
            self._results.append(results)
        if work:
            raise Refusal(Why.OTHER_WORK())
        self._require_like_outcomes()
        return Next(text=self._last_message())

    def _batch(self, first: int, calls: list[tuple[str, Json]]) -> list[tuple[str, Json]]:
        """With those that the model made at the same time. A write waits for the reads beside it."""
        situation, own = self._situation, self._plan.own
        is_write = self._steps[first].tool not in situation.reads
        if is_write and not situation.may_write:
            raise Refusal(Why.SIDE_EFFECT(tool=self._steps[first].tool))
        if any(len({call.turn for call in worked.steps[first].calls}) > 1 for worked in own):
            return calls[:1]
        for number in range(first + 1, len(self._steps)):
            is_parallel = all(worked.turn(number) == worked.turn(first) for worked in own)
            if not is_parallel or (self._steps[number].tool not in situation.reads) != is_write:
                break
            calls += self._calls(number)
        lead = self._plan.lead
        tools = [call.tool for call in lead.trace.calls if call.turn == lead.turn(first)]
        return sorted(calls, key=lambda call: tools.index(call[0]))

    def _check_ahead(self, first: int) -> None:
        """Before a write, the reads beside it, and every value of a later step that is known by now."""
        for number in range(first):
            self._check(number, self._results[number], self._condition)
        for key, why in self._plan.why.items():
            if key[0] > first and all(source.step < first for source in why.picks):
                self._value(key)
        for number in range(first + 1, len(self._steps)):
            form = self._steps[number].forms[0]
            known = (self._values.get((number, at), (site.value,))[0] for at, site in enumerate(form.sites))
            form.filled(known)

    def _require_fitting_results(self, before: int) -> None:
        """Of the steps whose results the model had seen when it took this one, and had not at the one before."""
        plan, lead = self._plan, self._plan.lead
        for number in range(before):
            if lead.turn(before - 1) <= lead.turn(number) < lead.turn(before):
                is_condition = self._steps[number].tool in self._situation.reads and number not in plan.feeding
                self._check(number, self._results[number], self._condition, must_be_same=is_condition)
        self._require_orders(self._condition)

    def _require_orders(self, condition: Condition) -> None:
        if condition is Condition.ANY and self._results:
            results = [Returned.joined(results) for results in self._results]
            if what := broken_order(self._plan, self._known, results):
                raise Refusal(Why.GUARD_CONDITION(tool=self._steps[len(results) - 1].tool, what=what))

    def _check(
        self,
        step: int,
        results: Sequence[Returned],
        condition: Condition,
        *,
        must_be_same: bool = False,
        is_reported: bool = False,
        skip: int = 0,
    ) -> None:
        """`skip` is how many of the results have been checked at earlier steps."""
        if not results:
            return
        guards = ResultGuards(self._plan, step, condition, is_reported=is_reported)
        for call in range(skip, len(results)):
            seen = guards.seen(results[call], call, self._known, self._situation.now)
            if cause := guards.misfit(seen):
                raise Refusal(cause)
            if must_be_same and not guards.is_as_before(seen):
                raise Refusal(Why.GUARD_CONDITION(tool=self._steps[step].tool, what="the result"))

    @property
    def _known(self) -> dict[Key, tuple[str, ...]]:
        """The values of the steps so far, and those that slots give to later ones."""
        return {**{key: (value,) for (key, _), value in self._said.items()}, **self._values}

    def _calls(self, step: int) -> list[tuple[str, Json]]:
        return [(self._steps[step].tool, json.loads(text)) for text in self._filled(step)]

    def _filled(self, number: int) -> list[str]:
        step = self._steps[number]
        columns = [self._value((number, site)) for site in range(len(step.sites))]
        counts = {len(values) for values in columns} - {1}
        if len(counts) > 1 or max(counts, default=1) > (MAX_CALLS if step.calls else 1):
            raise Refusal(Why.GUARD_AGREEMENT(place=f"each call of {step.tool}"))
        calls = range(max(counts, default=1))
        filled = [step.forms[0].filled(values[call % len(values)] for values in columns) for call in calls]
        if len(set(filled)) < len(filled):  # The model may have meant each different one.
            raise Refusal(Why.GUARD_AGREEMENT(place=f"each call of {step.tool}"))
        return filled

    def _value(self, key: Key) -> tuple[str, ...]:
        """For each call, or one for all. Every explanation that is left must give the same."""
        plan, why = self._plan, self._plan.why[key]
        found: set[tuple[str, ...]] = {(self._said[key, slot],) for slot in why.said}
        for source, picks in why.picks.items():
            rows = Returned.joined(self._results[source.step]).tables.get(source.table, [])
            picked = {pick.values(rows, source.field) for pick in picks}
            if ranks(plan.wording) and len(rows) > 1 and not any(pick.measures(rows) for pick in picks):
                picked.add(())  # Its place in the list may have been chance.
            # A column that only repeats a constant or the task's value says nothing of how many calls there are.
            is_echo = (
                EACH in picks
                and (why.constant is not None or why.said)
                and len(set(EACH.values(rows, source.field))) == 1
            )
            found |= {EACH.values(rows, source.field)[:1]} if is_echo else picked
        is_offset = bool(why.offsets) and self._is_offset(key)
        if is_offset:
            found |= {(offset.at(self._situation.now.at),) for offset in why.offsets}
        elif why.constant is not None:
            found.add((why.constant,))
        elif why.offsets and not found:
            raise Refusal(Why.GUARD_CLOCK())
        values = found.pop()
        if found or not values:
            raise Refusal(Why.GUARD_AGREEMENT(place=plan.lead.site(key).place))
        for value in values:
            require_plain(plan, key, value)
        self._values[key] = values
        return values

    def _is_offset(self, key: Key) -> bool:
        own = self._plan.own
        is_shown = show_an_offset([worked.moment.at for worked in own])
        is_today = any(self._situation.now.is_same_day(worked.moment) for worked in own)
        return self._plan.why[key].constant is None and (is_shown or is_today)

    def _require_current_dates(self) -> None:
        """Those in the constants."""
        plan = self._plan
        texts = []
        for number, step in enumerate(self._steps):
            explanations = (plan.why[number, site] for site in range(len(step.sites)))
            texts.append(step.forms[0].shown(" " if why.constant is None or why.said else None for why in explanations))
        has_offsets = any(plan.why[key].offsets for key in plan.varying)
        for worked in plan.own:
            until = holds_until("\n".join(texts), worked.moment.at, plan.wording, by_words=not has_offsets)
            if until is None or self._situation.now.at < until:
                return
        raise Refusal(Why.GUARD_CLOCK())

    def _require_like_outcomes(self) -> None:
        """Its instances may have ended where they did only because they found something, or because they did not."""
        for number, results in enumerate(self._results):
            certified = {result.is_nothing for worked in self._plan.own for result in worked.steps[number].results}
            if unlike := {result.is_nothing for result in results} - certified:
                difference = "says that nothing was found" if True in unlike else "has found something"
                raise Refusal(Why.GUARD_LOOKUP(tool=self._steps[number].tool, difference=difference))

    def _last_message(self) -> str | None:
        plan = self._plan
        results = [Returned.joined(results) for results in self._results]
        said = {key: self._split[min(plan.why[key].said)] for key in plan.varying if plan.why[key].said}
        facts = Facts.of(plan, self._values, said, results)
        text = as_certified(plan, self._values, results, facts)
        for template in shared_templates(plan) if text is None else ():
            condition = Condition.ANY if template.is_a_judgement(plan) else self._condition
            try:
                for step, tool in enumerate(step.tool for step in self._steps):
                    is_unused = tool in self._situation.reads and step not in plan.feeding and not template.quotes(step)
                    self._check(step, self._results[step], condition, must_be_same=is_unused, is_reported=True)
                self._require_orders(condition)
                text = text or template.filled(facts)
            except Refusal:
                continue
        if text is None:
            return None
        sources, now = "\n".join(returned.text for returned in results), self._situation.now
        asked = f"{plan.wording}\n" + "\n".join(facts.by_origin.values())
        ends = (message_holds_until(text, worked.moment.at, plan.wording, sources, asked) for worked in plan.own)
        return text if any(until is None or now.at < until for until in ends) else None
