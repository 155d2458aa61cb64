"""Finds the one way of putting a task's numbers into a certified program that gives every certified output."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice, product

from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.template import Number, Slot, Template
from ..sandbox import Limits
from .guards import Guards
from .programs import printed, run
from .source import Source

LEAST_INSTANCES = 3
MAX_BINDINGS = 256
_MOST_PROGRAMS = 4
_MOST_COMPARED = 16
_MOST_FITS = 8
_PROBES = 8
# A wrong binding may loop for ever, so once one fits, the others get this many times as long as that took.
_PATIENCE = 10
_LEAST_SECONDS = 1.0


@dataclass(frozen=True)
class Case:
    entry: Entry
    numbers: tuple[Number, ...]


class NoFamily(Exception):
    def __init__(self, cause: Cause) -> None:
        self.cause = cause


def reproduces(templates: Sequence[Template], cases: Sequence[Case], limits: Limits) -> bool:
    pairs = product(cases, templates)
    return all(printed(run(source.filled(case.numbers), limits)) == case.entry.output for case, source in pairs)


def lift(cases: Sequence[Case], limits: Limits) -> tuple[Case, list[Template]]:
    """The case whose program it is, and the bindings that fit. `cases` has the newest first."""
    guards = Guards([known.numbers for known in cases])
    sources = [
        (compared, source) for compared in cases[:_MOST_COMPARED] if (source := Source.of(compared.entry.solution))
    ]
    # Where none of an instance's numbers is by chance another's, or a constant's, there is the least to try.
    candidates = sorted(
        (_Candidate(*candidate, sources, guards) for candidate in sources), key=lambda each: each.bindings
    )
    tried: set[tuple[str, ...]] = set()
    cause, is_decisive = Why.NO_PROGRAM(), False
    for candidate in candidates:
        case, source = candidate.case, candidate.source
        is_of_use = source.computes and any(map(any, candidate.choices))
        if source.pieces in tried or not is_of_use or len(tried) == _MOST_PROGRAMS:
            continue
        if candidate.has_worked_out:
            cause = cause if is_decisive else Why.WORKED_OUT_NUMBER()
            continue
        tried.add(source.pieces)
        if candidate.bindings > MAX_BINDINGS:
            cause = cause if is_decisive else Why.TOO_MANY_BINDINGS(limit=MAX_BINDINGS)
            continue
        trial = _Trial([*(known for known in cases if known is not case), case], limits)
        fits = list(islice(trial.fitting(map(source.bound, product(*candidate.choices))), _MOST_FITS + 1))
        if not fits:
            cause = cause if is_decisive else Why.NO_BINDING()
        elif len(fits) <= _MOST_FITS and candidate.accounts_for(fits[0].positions) and trial.agree(fits, guards):
            return case, fits
        else:
            cause, is_decisive = Why.AMBIGUOUS_BINDING(), True
    raise NoFamily(cause)


class _Candidate:
    """One entry's program. Each number in it has `choices`: the task's numbers that it may be, and None for a constant.

    Other entries' copies of the program show which of those it is not.
    """

    def __init__(self, case: Case, source: Source, sources: Sequence[tuple[Case, Source]], guards: Guards) -> None:
        self.case, self.source, self._parameters = case, source, guards.parameters
        self._alike = [
            (other_case.numbers, other)
            for other_case, other in sources
            if other.outline == source.outline and len(other.literals) == len(source.literals)
        ]
        positions: dict[Decimal, list[int]] = {}
        for position in guards.parameters:
            positions.setdefault(case.numbers[position].value.copy_abs(), []).append(position)
        choices: list[list[Slot | None]] = []
        for site in range(len(source.literals)):
            matching = positions.get(source.value(site).copy_abs(), ())
            choices.append([*(source.slot(site, position, case.numbers[position]) for position in matching), None])
        narrowed = [[slot for slot in options if self._explains(slot, site)] for site, options in enumerate(choices)]
        self.choices = [some or every for some, every in zip(narrowed, choices, strict=True)]
        self.bindings = math.prod(map(len, self.choices))
        # Copies differ in a number that is none of their tasks', such as 0.15 for 15%. No binding can follow that.
        self.has_worked_out = any(
            other.value(site).copy_abs() not in {number.value.copy_abs() for number in numbers}
            for site, some in enumerate(narrowed)
            if not some
            for numbers, other in self._alike
        )

    def accounts_for(self, positions: set[int]) -> bool:
        """A number that goes unused may have been worked into a constant, unless enough copies show that it was not."""
        return bool(positions) and (positions >= {*self._parameters} or len(self._alike) >= LEAST_INSTANCES)

    def _explains(self, slot: Slot | None, site: int) -> bool:
        own = self.source.value(site)
        return all(
            other.value(site) == (own if slot is None else Decimal(slot.filled(numbers).strip("()")))
            for numbers, other in self._alike
        )


class _Trial:
    def __init__(self, cases: Sequence[Case], limits: Limits) -> None:
        self._cases, self._limits = cases, limits
        self._seconds: float | None = None

    def fitting(self, templates: Iterator[Template]) -> Iterator[Template]:
        for template in templates:
            slowest = 0.0
            for case in self._cases:
                began, ended = time.perf_counter(), run(template.filled(case.numbers), self._limits, self._seconds)
                slowest = max(slowest, time.perf_counter() - began)
                if ended.exceeded == "time" and self._seconds is None:
                    return  # With no fit to compare with, each further binding could take as long.
                if printed(ended) != case.entry.output:
                    break
            else:
                self._seconds = self._seconds or max(_LEAST_SECONDS, _PATIENCE * slowest)
                yield template

    def agree(self, fits: Sequence[Template], guards: Guards) -> bool:
        """Whether they print the same for other numbers that the guards admit, and something for some of them."""
        if len(fits) == 1:
            return True
        has_printed = False
        for numbers in islice(_probes([case.numbers for case in self._cases], guards), _PROBES):
            outputs = {printed(run(fit.filled(numbers), self._limits, self._seconds)) for fit in fits}
            if len(outputs) > 1:
                return False
            has_printed |= outputs != {None}
        return has_printed


def _probes(rows: Sequence[Sequence[Number]], guards: Guards) -> Iterator[list[Number]]:
    """Numbers near the certified ones, and some times larger and smaller."""
    draw = random.Random(0)
    for attempt in range(25 * _PROBES):
        row, factor = list(draw.choice(rows)), Decimal(("1", "2", "0.5", "10", "0.1")[attempt % 5])
        for position in guards.parameters:
            if draw.random() < 0.75:
                value = row[position].value
                moved = (value * factor + draw.choice((-1, 1, 2, 3))).to_integral_value() + (value - int(value))
                for twin in guards.twins(position):
                    row[twin] = Number(f"{moved:,f}" if "," in row[twin].text else f"{moved:f}")
        if not guards.refusal(row) and all(row != list(each) for each in rows):
            yield row
