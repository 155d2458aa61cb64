"""A slot takes only values that are known to be of its kind: by their syntax, a list, a lookup or their shape."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..domain.causes import Why
from ..domain.template import Number
from .clock import Moment
from .columns import Columns
from .enums import enum_of
from .guards import Guards
from .plan import Plan
from .refusal import Refusal, Unfit
from .spellings import Spelling, plainest
from .syntax import FUNCTION_WORDS, id_shape, kind_of, words
from .worked import Key, Worked

_POSSESSIVE = re.compile(r"['\u2019]s\b|s['\u2019](?!\w)|n['\u2019]t\b", re.I)
_BREAK = re.compile(r"\w{3}\. |\B-|-\B")
_SEARCHES = re.compile("search|find|match|fuzzy|suggest", re.I)
_YEAR = re.compile("(?:19|20)[0-9]{2}")
_IN_NAMES = set(" '\u2019-.")
_PARTICLES = frozenset("al bin da de del della der di du el la le van von".split())  # noqa: SIM905
_BY_SYNTAX = "address", "uuid", "id", "duration"


@dataclass(frozen=True, kw_only=True)
class SlotGuards:
    plan: Plan
    now: Moment
    columns: Columns
    # The steps that only read, and come before any that does not.
    reading: int
    # Whether a value has been certified in a place, in any of the memory's families.
    was_certified: Callable[[str, str], bool]

    def admitted(self, split: Sequence[str]) -> dict[tuple[Key, int], str]:
        """The value that each slot gives each of its sites."""
        plan = self.plan
        values: dict[tuple[Key, int], str] = {}
        for slot, keys in plan.slots.items():
            said, fixed = split[slot], plan.fixed[slot]
            if fixed is not None and said != fixed:
                raise Unfit(Why.GUARD_CONSTANT(value=said, certified=fixed))
            read = [self._read(key, slot, said) for key in keys]
            if keys and not any(is_known for _, is_known in read):
                self._require_like_the_certified(slot, said)
            values |= {(key, slot): value for key, (value, _) in zip(keys, read, strict=True)}
        if plan.lead.is_program:
            self._require_orders(values)
        return values

    def described(self, slot: int) -> str:
        key = self.plan.slots[slot][0]
        site, spellings = self.plan.lead.site(key), self.plan.why[key].said[slot]
        certified = self._certified(slot)
        if typed := _typed(spellings):
            return f"a {min(typed).kind}, by its syntax"
        if self._enum(key) is not None:
            return f"one of the enum of {site.place}"
        if site.column and self.plan.lead.database:
            return f"a value in the column {site.place}"
        ways = [f"a value that was certified in {site.place}"]
        if self.plan.lead.phrasing.quote(slot):
            ways.append("text in quotes")
        elif all(kind_of(text) in _BY_SYNTAX for text in certified):
            ways.append(f"a value that is written like {certified[0]!r}")
        elif (step := self._lookup(slot)) is not None:
            ways.append(f"a name that step {step + 1} finds")
        elif self._may_go_by_shape(slot):
            ways.append(f"a name with the shape of {certified[0]!r}")
        return ", or ".join(ways)

    def kinds(self, slot: int) -> set[str]:
        """The ways in which it knows a value. More values of the same kinds add none."""
        plan, certified = self.plan, self._certified(slot)
        key = plan.slots[slot][0]
        if typed := _typed(plan.why[key].said[slot]):
            if min(typed).kind != "number":
                return {min(typed).kind}
            return {Number(worked.value(key).removesuffix(".0")).kind for worked in plan.all}
        if self._enum(key) is not None or (plan.lead.site(key).column and plan.lead.database):
            return {"listed"}
        if plan.lead.phrasing.quote(slot):
            return {"certified", "quoted"}
        if all(kind_of(text) in _BY_SYNTAX for text in certified):
            return {"certified", *map(_syntax, certified)}
        if self._lookup(slot) is not None:
            return {"certified", "found", *["found in lower case"] * (not all(map(_is_capitalised, certified)))}
        return {"certified", *["shaped"] * self._may_go_by_shape(slot)}

    def _read(self, key: Key, slot: int, said: str) -> tuple[str, bool]:
        """The site's value, and whether its syntax or a list shows that it is of the slot's kind."""
        plan, site = self.plan, self.plan.lead.site(key)
        spellings, enum = plan.why[key].said[slot], self._enum(key)
        if typed := _typed(spellings):
            number = self._typed_value(key, slot, said, typed)
            if enum is not None and number not in enum:
                raise Unfit(Why.GUARD_LIST(value=said, source=f"the enum of {site.place}"))
            return number, True
        paired = {member.worked.value(key) for member in plan.members if member.said(key, slot) == said}
        if len(paired) > 1:
            raise Refusal(Why.GUARD_AGREEMENT(place=site.place))
        value = next(iter(paired), None) or plainest(spellings).of(said, self.now)
        if enum is not None:
            alike = [item for item in enum if words(item) == words(said)]
            return _only(value, [value] if value in enum else alike, said, f"the enum of {site.place}"), True
        if site.column and plan.lead.database:
            stored = self._stored(key, slot, value or said)
            may_be_part = not stored and could_be_name(said, self._certified(slot))
            if may_be_part and value and self.columns.has_words(plan.lead.database, site, value):
                return value, True
            listed = _only(value, stored, said, f"the column {site.place}")
            return listed if site.comparison == "exact" or not value else value, True
        if value is None:
            pairs = {
                member.worked.value(key) for member in plan.members if words(member.said(key, slot)) == words(said)
            }
            return _only(None, list(pairs), said, f"the values that were certified in {site.place}"), True
        has_name = bool(site.path or site.column)
        return value, bool(paired) or (has_name and self.was_certified(site.place, value))

    def _stored(self, key: Key, slot: int, value: str) -> list[str]:
        """A value that is sought in several columns at once need only be in one of them."""
        lead = self.plan.lead
        columns = dict.fromkeys(lead.site(other).column for other in [key, *self.plan.slots[slot]])
        found = (self.columns.spellings(lead.database, column, value) for column in columns if column and lead.database)
        return next(filter(None, found), [])

    def _typed_value(self, key: Key, slot: int, said: str, typed: set[Spelling]) -> str:
        plan, site = self.plan, self.plan.lead.site(key)
        if relative := {spelling for spelling in typed if not spelling.has_fixed_year}:
            typed = relative
        elif not re.search("[0-9]{4}", said) and not any(self.now.is_same_day(own.moment) for own in plan.own):
            raise Refusal(Why.GUARD_CLOCK())
        values = {spelling.of(said, self.now) for spelling in typed}
        if values == {None}:
            raise Unfit(Why.GUARD_SYNTAX(value=said, kind=f"a {min(typed).kind} like the certified ones"))
        value = values.pop()
        if values or value is None:
            raise Refusal(Why.GUARD_AGREEMENT(place=site.place))
        if min(typed).kind == "number":
            kinds = {_number_kind(member.worked.value(key), member.said(key, slot)) for member in plan.members}
            if _number_kind(value, said) not in kinds:
                raise Unfit(Why.GUARD_KIND(value=said, kinds=" or ".join(sorted(kinds))))
            if all(_YEAR.fullmatch(worked.value(key)) for worked in plan.all) and len(value) < 4:
                raise Unfit(Why.GUARD_KIND(value=said, kinds="a year"))
        return value

    def _require_like_the_certified(self, slot: int, said: str) -> None:
        certified = self._certified(slot)
        if mark := self.plan.lead.phrasing.quote(slot):
            if _is_several_quotes(said, mark):
                raise Unfit(Why.GUARD_SYNTAX(value=said, kind="one text in quotes"))
        elif all(kind_of(text) in _BY_SYNTAX for text in certified):
            if _syntax(said) not in map(_syntax, certified):
                raise Unfit(Why.GUARD_SYNTAX(value=said, kind=f"written like {certified[0]!r}"))
        elif self._lookup(slot) is not None:
            if not could_be_name(said, certified):
                raise Unfit(Why.GUARD_SHAPE(value=said))
        elif not (self._may_go_by_shape(slot) and could_be_name(said, certified) and _has_shape(said, certified)):
            raise Unfit(Why.GUARD_SHAPE(value=said))

    def _require_orders(self, values: Mapping[tuple[Key, int], str]) -> None:
        """A program's branches may rest on them."""
        numbers = {key: value for (key, _), value in values.items() if self.plan.lead.site(key).is_number}
        rows = [[Number(worked.value(key)) for key in numbers] for worked in self.plan.all]
        if numbers and (cause := Guards(rows).disorder([Number(value) for value in numbers.values()])):
            raise Unfit(cause)

    def _certified(self, slot: int) -> list[str]:
        return [member.said(self.plan.slots[slot][0], slot) for member in self.plan.members]

    def _lookup(self, slot: int) -> int | None:
        """A reading step that is given the slot's value, and has found something for every certified one.

        A search finds something for anything, so its results must have held the value, as must any before a write.
        """
        lead = self.plan.lead
        has_write = any(step.calls for step in lead.steps[self.reading :])
        for key in self.plan.slots[slot]:
            step = key[0]
            found = [(worked.value(key), result) for worked in self.plan.all for result in worked.steps[step].results]
            if step >= self.reading or any(result.is_nothing for _, result in found):
                continue
            may_be_loose = (has_write or _SEARCHES.search(lead.steps[step].tool)) and lead.site(
                key
            ).comparison != "exact"
            if not may_be_loose or all(result.has_found(value) for value, result in found):
                return step
        return None

    def _may_go_by_shape(self, slot: int) -> bool:
        """Not in a query, where a city would fit in the place of a state."""
        is_sql = any(self.plan.lead.site(key).comparison for key in self.plan.slots[slot])
        return not is_sql and all(map(_is_capitalised, self._certified(slot)))

    def _enum(self, key: Key) -> list[str] | None:
        lead = self.plan.lead
        return enum_of(lead.entry, lead.steps[key[0]].tool, lead.site(key).path)


def resembles(columns: Columns, lead: Worked, split: Sequence[str]) -> bool:
    """Whether a task that fits the entry's wording could really be an instance of it."""
    for slot, (said, certified) in enumerate(zip(split, lead.said, strict=True)):
        sites = [lead.site(key) for key, why in lead.why.items() if slot in why.said]
        site = next((site for site in sites if site.column), None)
        if said == certified or lead.phrasing.quote(slot):
            continue
        if kind_of(certified) != "text":
            is_like = kind_of(said) == kind_of(certified) or {kind_of(said), kind_of(certified)} == {"time", "number"}
        elif site and site.column and lead.database:
            is_like = bool(columns.spellings(lead.database, site.column, said))
            is_like = is_like or (could_be_name(said, [certified]) and columns.has_words(lead.database, site, said))
        else:
            is_like = could_be_name(said, [certified])
        if not is_like:
            return False
    return True


def could_be_name(said: str, certified: Sequence[str]) -> bool:
    """Whether it has nothing of a sentence that the certified values lack."""
    known = " ".join(certified)
    has_grammar = (FUNCTION_WORDS - set(words(known))).intersection(words(said))
    if has_grammar or (_POSSESSIVE.search(said) and not _POSSESSIVE.search(known)):
        return False
    if not _marks(said) <= _marks(known) | _IN_NAMES or (_BREAK.search(said) and not _BREAK.search(known)):
        return False
    if any(map(str.isdigit, said)) and not any(map(str.isdigit, known)):
        return False
    is_short = len(said.split()) <= max(len(text.split()) for text in certified) + 2
    return is_short and (_is_capitalised(said) or not all(map(_is_capitalised, certified)))


def require_plain(plan: Plan, key: Key, value: str) -> None:
    """Quoting cannot protect a pattern, or a part of a text whose language is unknown."""
    site, certified = plan.lead.site(key), [value for worked in plan.all for value in worked.values(key)]
    if value in certified:
        return
    is_wild = site.comparison in ("like", "within") and re.search(r"[%_*?\[\\]", value)
    is_foreign = site.is_part and (not _marks(value) <= _marks("".join(certified)) or value[:1] in "-./")
    if is_wild or is_foreign:
        raise Refusal(Why.GUARD_QUOTING(value=value))


def _typed(spellings: Iterable[Spelling]) -> set[Spelling]:
    return {spelling for spelling in spellings if spelling.kind in ("number", "date", "time")}


def _only(value: str | None, listed: Sequence[str | None], said: str, source: str) -> str:
    found = [value] if value in listed else listed
    if len(found) != 1 or found[0] is None:
        raise Unfit(Why.GUARD_LIST(value=said, source=source))
    return found[0]


def _number_kind(value: str, said: str) -> str:
    return Number(value.removesuffix(".0")).kind + " with commas" * ("," in said)


def _syntax(text: str) -> str:
    kind = kind_of(text)
    if kind == "duration":
        return words(text)[-1].removesuffix("s")
    return id_shape(text) if kind in ("id", "number") else f"{kind} {'://' in text}"


def _marks(text: str) -> set[str]:
    return set(re.findall(r"\W", text))


def _is_capitalised(text: str) -> bool:
    first, *rest = text.split() or [""]
    return first[:1].isupper() and all(not word[0].islower() or word in _PARTICLES for word in rest)


def _has_shape(said: str, certified: Sequence[str]) -> bool:
    counts = {len(text.split()) for text in certified}
    return min(counts) <= len(said.split()) <= max(counts) and said.isupper() in map(str.isupper, certified)


def _is_several_quotes(said: str, mark: str) -> bool:
    """As in 'a' and 'b'. An apostrophe, or a quotation within, opens before it closes."""
    closing = re.search(rf"(?<=\S){re.escape(mark)}(?!\w)", said)
    if closing is None:
        return False
    opening = re.compile(r"(?<!\S)['\"`\u2018\u201c«「]")
    return not opening.search(said, 0, closing.start()) and opening.search(said, closing.end()) is not None
