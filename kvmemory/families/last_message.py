"""What a plan says once its steps are done: the certified message, or a template that its instances share."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..text.code_blocks import json_in
from .conditions import Condition
from .forms import Cutter, Form, Site, fenced_like, text_form
from .lifting import LEAST_INSTANCES
from .mentions import spans_of
from .plan import Member, Plan
from .returned import WHOLE, Returned
from .syntax import NUMBER_WORDS, Span, holds
from .worked import Key

# Where a value may be from, as in ("result", step). A constant is its own: ("constant", value).
Origin = tuple[object, ...]

_MAX_MESSAGE = 100_000
# These rest on something that no slot or field shows.
_INFERRED = re.compile(rf"[0-9]+|\b(?:he|she|him|his|hers?|both|{'|'.join(NUMBER_WORDS[2:])})\b", re.I)
_YES_OR_NO = re.compile(r"\W*(?:yes|no|true|false|is|are|was|were|does|do|did|has|have|should)\b", re.I)


@dataclass(frozen=True)
class Facts:
    """All that a last message may quote."""

    by_origin: Mapping[Origin, str]

    @classmethod
    def of(
        cls, plan: Plan, values: Mapping[Key, Sequence[str]], said: Mapping[Key, str], results: Sequence[Returned]
    ) -> "Facts":
        found: dict[Origin, str] = {}
        for key in plan.varying:
            if len(set(values[key])) == 1:
                found["value", key] = values[key][0]
        for key, text in said.items():
            found["said", key] = text
            found["capitalised", key] = text.title() if text.islower() else text
        for step, returned in enumerate(results):
            found["result", step] = returned.text
            for table, rows in returned.tables.items():
                if len(rows) == 1:
                    found |= {("field", step, table, name): value for name, value in rows[0].items()}
                if table != WHOLE:
                    found["rows", step, table] = str(len(rows))
        return cls(found)

    def has(self, value: str) -> bool:
        return value in self.by_origin.values()

    has_returned = has

    def parts_of(self, text: str) -> list[Span]:
        return spans_of(set(self.by_origin.values()), text)

    def origins(self, value: str) -> set[Origin]:
        return {origin for origin, fact in self.by_origin.items() if fact == value}


@dataclass(frozen=True)
class Template:
    message: str
    form: Form
    # For each site, those that fit every instance.
    origins: tuple[frozenset[Origin], ...]

    @classmethod
    def shared_by(cls, plan: Plan, members: Sequence[Member]) -> "Template | None":
        """None if they share none, or if it holds a number or a pronoun that nothing explains."""
        try:
            first, *others = (cls._of(plan, member) for member in members)
        except ValueError:
            return None
        for other in others:
            if other.form.outline != first.form.outline:
                return None
            first = replace(first, origins=tuple(map(frozenset.intersection, first.origins, other.origins)))
        is_explained = all(holds(plan.wording, word) for word in _INFERRED.findall(first.constant_text))
        return first if all(first.origins) and is_explained else None

    @classmethod
    def _of(cls, plan: Plan, member: Member) -> "Template":
        worked, message = member.worked, member.worked.last_message
        if len(message) > _MAX_MESSAGE:
            raise ValueError("it is too long")
        said = {key: member.said(key, min(plan.why[key].said)) for key in plan.varying if plan.why[key].said}
        values = {key: worked.values(key) for key in plan.varying}
        facts = Facts.of(plan, values, said, [step.returned for step in worked.steps])
        value = None if facts.has(message) else json_in(message)
        if value is None:
            form = text_form(message, facts.parts_of(message), Site(""))
            return cls(message, form, tuple(frozenset(facts.origins(site.value)) for site in form.sites))
        form = Cutter(facts, None).arguments("", value)
        origins = ({*facts.origins(site.value), ("constant", site.value)} for site in form.sites)
        return cls(message, form, tuple(map(frozenset, origins)))

    @property
    def constant_text(self) -> str:
        return self.form.shown(None if all(map(_is_constant, origins)) else "x" for origins in self.origins)

    @property
    def shown(self) -> str:
        return self.form.shown(None if all(map(_is_constant, origins)) else "{...}" for origins in self.origins)

    def quotes(self, step: int) -> bool:
        quoted = (origin for origins in self.origins for origin in origins)
        return any(origin[0] in ("result", "field", "rows") and origin[1] == step for origin in quoted)

    def is_a_judgement(self, plan: Plan) -> bool:
        """Then its words rest on the results as a condition does."""
        text = self.constant_text
        return bool(_YES_OR_NO.match(text) or _YES_OR_NO.match(plan.wording) or Condition.of(f"the {text}"))

    def filled(self, facts: Facts) -> str | None:
        values = []
        for origins in self.origins:
            found = {origin[1] if _is_constant(origin) else facts.by_origin.get(origin) for origin in origins}
            if len(found) > 1 or None in found:
                return None
            values.append(str(found.pop()))
        return fenced_like(self.message, self.form, self.form.filled(iter(values)))


def shared_templates(plan: Plan) -> Iterator[Template]:
    """That of the whole family, and then that of the wording."""
    own = [member for member in plan.members if member.split is not None]
    for members in (plan.members, own) if LEAST_INSTANCES <= len(own) < len(plan.members) else (plan.members,):
        if template := Template.shared_by(plan, members):
            yield template


def as_certified(
    plan: Plan, values: Mapping[Key, Sequence[str]], results: Sequence[Returned], facts: Facts
) -> str | None:
    """For the very results of one of the wording's episodes. With other values in the task, two must show it."""
    texts = [returned.text for returned in results]
    same = [
        member
        for member in plan.members
        if member.split is not None
        and member.worked.trace.last_message is None
        and [step.returned.text for step in member.worked.steps] == texts
    ]
    for member in same:
        if all(member.worked.values(key) == tuple(values[key]) for key in plan.why):
            return member.worked.last_message
    template = Template.shared_by(plan, same) if len({member.split for member in same}) > 1 else None
    return template.filled(facts) if template else None


def _is_constant(origin: Origin) -> bool:
    return origin[0] == "constant"
