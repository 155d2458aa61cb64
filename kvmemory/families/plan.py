"""A family as one wording has it: the steps, and those explanations of their values that fit every instance.

The instances in this wording are its own. Those in other wordings show which values vary and how they are spelled,
but not which row is meant: "the latest" and "the oldest" have the same steps.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..util.digest import digest
from .conditions import Condition, has_rule_for
from .lifting import LEAST_INSTANCES
from .returned import Source
from .spellings import LISTED, Spelling, is_code, spellings_between
from .worked import Explanations, Key, Worked

Why = dict[Key, Explanations]
# Whether these could be the values of that entry's slots.
Resembles = Callable[[Worked, Sequence[str]], bool]


@dataclass(frozen=True)
class Member:
    worked: Worked
    # For one of the plan's own, what stands in the plan's slots.
    split: tuple[str, ...] | None = None

    def said(self, key: Key, slot: int) -> str:
        """The words that gave a site its value."""
        return self.worked.said[min(self.worked.why[key].said)] if self.split is None else self.split[slot]


@dataclass(frozen=True)
class Plan:
    # The first gives the wording and the text of the steps.
    members: tuple[Member, ...]
    why: Why
    # An entry in this wording that was certified with other steps.
    rival: Worked | None

    @classmethod
    def of(cls, lead: Worked, worded: Sequence[Worked], alike: Sequence[Worked], resembles: Resembles) -> "Plan":
        """`worded` may have its wording, and `alike` have its outline."""
        plan = cls((Member(lead, lead.said),), lead.why, None)
        others = []
        for worked in {worked.entry.id: worked for worked in [*worded, *alike]}.values():
            if worked.entry.id == lead.entry.id or worked.is_detour:
                continue
            if splits := lead.phrasing.splits(worked.opening.task):
                plan = plan.with_own(worked, splits, resembles)
            if worked.can_lead and worked is not plan.rival and worked.outline == lead.outline:
                others.append(worked)
        # At first only those that keep its slots, so that one with a constant in their place does not close them.
        for may_close_slots in False, True:
            if not (may_close_slots and plan.is_grown):
                for worked in others:
                    plan = plan.with_other(worked, may_close_slots)
        return plan

    @property
    def lead(self) -> Worked:
        return self.members[0].worked

    @cached_property
    def own(self) -> list[Worked]:
        return [member.worked for member in self.members if member.split is not None]

    @cached_property
    def all(self) -> list[Worked]:
        return [member.worked for member in self.members]

    @cached_property
    def instances(self) -> int:
        """How many have different values."""
        return len({tuple(worked.values(key) for key in self.why) for worked in self.all})

    @property
    def is_grown(self) -> bool:
        return self.instances >= LEAST_INSTANCES

    @cached_property
    def id(self) -> str:
        """Of its solution, whatever the wording."""
        return digest(self.lead.outline, [why.constant for why in self.why.values()])[:16]

    @cached_property
    def slots(self) -> dict[int, list[Key]]:
        """The sites that each slot fills. One that fills none is a part of the wording."""
        found: dict[int, list[Key]] = {slot: [] for slot in range(len(self.lead.said))}
        for key, why in self.why.items():
            for slot in why.said:
                found[slot].append(key)
        return found

    @cached_property
    def varying(self) -> list[Key]:
        return [key for key, why in self.why.items() if why.constant is None]

    @cached_property
    def fixed(self) -> list[str | None]:
        """For each slot that can hold only one text, that text."""
        is_open = (any(key in self.varying for key in keys) for keys in self.slots.values())
        return [None if opened else said for opened, said in zip(is_open, self.lead.said, strict=True)]

    @cached_property
    def wording(self) -> str:
        return self.lead.phrasing.shown(self.fixed)

    @cached_property
    def condition(self) -> Condition:
        """The wording's, unless the system prompt has a rule for one of its side effects."""
        writes = [call.tool for call in self.lead.trace.calls if not call.effect]
        return Condition.ANY if has_rule_for(self.lead.entry.system or "", writes) else Condition.of(self.wording)

    @cached_property
    def feeding(self) -> set[int]:
        """The steps whose results give a later one a value that the task does not."""
        return {source.step for source in self.sources}

    @cached_property
    def sources(self) -> set[Source]:
        return {source for key in self.varying if not self.why[key].said for source in self.why[key].picks}

    def with_own(self, worked: Worked, splits: Sequence[tuple[str, ...]], resembles: Resembles) -> "Plan":
        for split in splits if worked.outline == self.lead.outline else ():
            why = {key: _own_narrowed(mine, worked, key, split) for key, mine in self.why.items()}
            used = {slot for left in why.values() for slot in left.said}
            is_worded = all(slot in used or said == self.lead.said[slot] for slot, said in enumerate(split))
            unexplained = [key for key, left in why.items() if not left]
            if is_worded and not unexplained:
                return (
                    replace(self, members=(*self.members, Member(worked, split)), why=why) if worked.can_lead else self
                )
            is_dated = all(self.lead.why[key].offsets for key in unexplained)
            if is_worded and is_dated and not worked.moment.is_same_day(self.lead.moment):
                return self
        is_akin = found_nothing(worked, self.lead) or found_nothing(self.lead, worked)
        if self.rival or is_akin or not any(resembles(self.lead, split) for split in splits):
            return self
        return replace(self, rival=worked)

    def with_other(self, worked: Worked, may_close_slots: bool) -> "Plan":
        if worked in self.all:
            return self
        why = {key: _other_narrowed(mine, worked.why[key]) for key, mine in self.why.items()}
        closes_a_slot = any(self.why[key].said and not left.said for key, left in why.items())
        if not all(why.values()) or (closes_a_slot and not may_close_slots):
            return self
        plan = replace(self, members=(*self.members, Member(worked)), why=why)
        # Where one slot fills two sites, that may be chance, unless it is so in the other too.
        is_alike = all(set.intersection(*_slots_of(worked, keys)) for keys in plan.slots.values() if keys)
        return plan if is_alike else self


def _slots_of(worked: Worked, keys: Sequence[Key]) -> Iterator[set[int]]:
    return (set(worked.why[key].said) for key in keys)


def _own_narrowed(mine: Explanations, worked: Worked, key: Key, split: Sequence[str]) -> Explanations:
    theirs = worked.why[key]
    said = {slot: spellings & _spellings(split[slot], worked, key) for slot, spellings in mine.said.items()}
    picks = {source: picks & theirs.picks.get(source, frozenset()) for source, picks in mine.picks.items()}
    return Explanations(
        constant=mine.constant if mine.constant == theirs.constant else None,
        said={slot: spellings for slot, spellings in said.items() if spellings},
        picks={source: left for source, left in picks.items() if left},
        offsets=mine.offsets & theirs.offsets,
    )


def _other_narrowed(mine: Explanations, theirs: Explanations) -> Explanations:
    spelled = theirs.said[min(theirs.said)] if theirs.said else frozenset()
    return Explanations(
        constant=mine.constant if mine.constant == theirs.constant else None,
        said={slot: spellings & spelled for slot, spellings in mine.said.items() if spellings & spelled},
        picks={source: picks for source, picks in mine.picks.items() if picks & theirs.picks.get(source, frozenset())},
        offsets=mine.offsets & theirs.offsets,
    )


def _spellings(said: str, worked: Worked, key: Key) -> frozenset[Spelling]:
    value = worked.why[key].constant
    if value is None:
        return frozenset()
    return spellings_between(said, value, worked.moment) or frozenset([LISTED] * is_code(value))


def found_nothing(short: Worked, long: Worked) -> bool:
    """Whether the one only read, as the other began to, and found nothing where that found values to go on with."""
    sources = {source.step for why in long.why.values() if not why.said for source in why.picks}
    if len(short.steps) >= len(long.steps) or not all(call.effect for call in short.trace.calls):
        return False
    for number, (step, other) in enumerate(zip(short.steps, long.steps, strict=False)):
        if (step.tool, step.forms[0].outline) != (other.tool, other.forms[0].outline):
            break
        is_empty, was_empty = (any(result.is_nothing for result in one.results) for one in (step, other))
        if is_empty and not was_empty and number in sources:
            return True
    return False
