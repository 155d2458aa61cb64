"""Whether a step's result is like those on which the certified episodes went on."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..domain.causes import Cause, Why
from .clock import Moment
from .conditions import Condition, speaks_of_hours
from .enums import is_listed
from .plan import Plan
from .returned import EACH, WHOLE, Pick, Returned, Source, field_name, names_an_id, order_key, syntax_of
from .seen import (
    Field,
    Seen,
    are_before_noon,
    are_between,
    column_of,
    has_one_value,
    is_known,
    keeps_holding,
    masked_of,
    own_words,
    sides_of,
    sign_of,
    totals_of,
    without_names,
    words_after,
)
from .syntax import FUNCTION_WORDS, kind_of, words
from .worked import Key, Worked

_STATE = re.compile(r"status|state|stage|role|type|tier|plan|priority|severity|result|outcome", re.I)
_LONGEST_NAME = 8
# With so many values in the family, a field on which a wording's few episodes agree is taken to be free text.
_LEAST_FREE = 4


class ResultGuards:
    def __init__(self, plan: Plan, step: int, condition: Condition, *, is_reported: bool = False) -> None:
        """A result `is_reported` if a template's words rest on it."""
        self._is_reported = is_reported
        self._plan = plan
        self._step = step
        self._tool = plan.lead.steps[step].tool
        self._condition = condition
        self._sources = {source for source in plan.sources if source.step == step}
        # Sites of this step and before, and slots wherever they are used.
        self._keys = [key for key in plan.varying if key[0] <= step or plan.why[key].said]
        by_episode = {worked: list(self._certified(worked)) for worked in plan.all}
        self._own = [seen for worked in plan.own for seen in by_episode[worked]]
        self._all = [seen for results in by_episode.values() for seen in results]
        self._counted = self._own if condition else self._all
        self._words = {word for word in words(plan.wording) if word not in FUNCTION_WORDS and not word.isdigit()}

    def seen(self, returned: Returned, call: int, values: Mapping[Key, Sequence[str]], moment: Moment) -> Seen:
        rows = dict(returned.tables)
        for table in {source.table for source in self._sources} & rows.keys():
            picked = {id(row): row for pick in self._picks(table) for row in pick.rows(rows[table])}
            rows[table] = list(picked.values()) or rows[table]
        own = {key: values[key][call if key[0] == self._step and call < len(values[key]) else 0] for key in self._keys}
        return Seen(returned, own, moment, rows)

    def misfit(self, new: Seen) -> Cause | None:
        for difference in self._as_lookup(new):
            return Why.GUARD_LOOKUP(tool=self._tool, difference=difference)
        for field in self._as_condition(new):
            return Why.GUARD_CONDITION(tool=self._tool, what=field_name(*field))
        return None

    def is_as_before(self, new: Seen) -> bool:
        """For a read that gives no later step a value, and so can only have been a condition."""
        if new.columns and all(map(self._only_repeats, new.columns)):  # It holds nothing to ask about.
            return True
        return any(new.mask(new.returned.text) == seen.mask(seen.returned.text) for seen in self._counted)

    def agreed(self) -> Iterator[tuple[Field, str]]:
        """The fields that have had one value in every result that counts."""
        for field in sorted(set.intersection(*(set(seen.columns) for seen in self._counted))):
            values = {value for seen in self._counted for value in seen.columns[field]}
            if len(values) == 1 and len(self._counted) > 1:
                yield field, values.pop()

    def _certified(self, worked: Worked) -> Iterator[Seen]:
        values = {key: worked.values(key) for key in self._keys}
        for call, returned in enumerate(worked.steps[self._step].results):
            yield self.seen(returned, call, values, worked.moment)

    def _as_lookup(self, new: Seen) -> Iterator[str]:
        def is_new(fact: Callable[[Seen], object]) -> bool:
            return fact(new) not in map(fact, self._all)

        if is_new(lambda seen: seen.returned.is_nothing):
            yield "says that nothing was found" if new.returned.is_nothing else "has found something"
        if is_new(lambda seen: seen.returned.is_prose):
            yield "has another form"
        for table in {name for seen in [new, *self._all] for name in seen.returned.tables}:
            counts = [min(len(seen.returned.tables.get(table, ())), 2) for seen in self._all]
            count = len(new.returned.tables.get(table, ()))
            if min(count, 2) not in counts and not (count and self._picks(table) == {EACH}):
                yield f"has another number of rows ({count})"
        shared = set.intersection(*(set(seen.columns) for seen in self._all))
        if missing := shared - new.columns.keys():
            yield f"lacks {field_name(*min(missing))}"
        if unknown := new.columns.keys() - {field for seen in self._all for field in seen.columns}:
            yield f"has the new field {field_name(*min(unknown))}"
        for total, table in sorted(set.intersection(*map(totals_of, self._all)) - totals_of(new)):
            yield f"has fewer or more rows in {field_name(table, WHOLE)} than its {total} says"
        sources = {(source.table, source.field) for source in self._sources}
        for field in sorted(shared if len(shared) == 1 else shared & (sources | {(WHOLE, WHOLE)})):
            syntaxes = {syntax_of(value) for seen in self._all for value in seen.columns[field]}
            if unlike := set(map(syntax_of, new.columns[field])) - syntaxes:
                yield f"has {min(unlike)} as {field_name(*field)}"
        for key in self._keys:
            for field in sorted(shared):
                if not keeps_holding(key, field, new, self._all):
                    yield f"does not hold {new.values[key]!r} in {field_name(*field)}"

    def _as_condition(self, new: Seen) -> Iterator[Field]:
        sources = {(source.table, source.field) for source in self._sources}
        for field in sorted(set.intersection(*(set(seen.columns) for seen in self._own))):
            holding = self._holds_as_source if field in sources else self._holds
            if field not in new.columns or not all(holding(field, new)):
                yield field

    def _holds_as_source(self, field: Field, new: Seen) -> Iterator[bool]:
        """Its values are meant to differ. But a condition may be about an amount, or about the words beside an id."""
        values, own = new.columns[field], column_of(self._own, field)
        arguments = (
            self._plan.lead.site(key).place
            for key, why in self._plan.why.items()
            if Source(self._step, *field) in why.picks
        )
        is_id = field[1] == "0" or any(map(names_an_id, [field[1], *arguments]))
        if self._condition is Condition.ANY and not is_id and None not in map(order_key, own):
            yield self._is_within(field, values, own, is_named=True)
        if new.returned.is_prose and self._is_filtered(field):
            shared = set.intersection(*(after for seen in self._counted for after in words_after(seen, field)))
            yield all(shared <= after for after in words_after(new, field))

    def _holds(self, field: Field, new: Seen) -> Iterator[bool]:
        """Each thing that a task may have asked of a field."""
        values, own = new.columns[field], column_of(self._own, field)
        if all(len(value.split()) <= _LONGEST_NAME for value in own):
            for word in self._words.intersection(*map(words, own)):
                yield all(word in words(value) for value in values)
        if len(sides := {side for seen in self._counted for side in sides_of(seen, field)}) == 1:
            yield sides_of(new, field) == sides
        if self._is_filtered(field) and len(before_noon := are_before_noon(own)) > 2 and len(set(before_noon)) == 1:
            yield set(are_before_noon(values)) <= set(before_noon)
        is_named = not self._words.isdisjoint(words(field[1]))
        if set(own) <= {"true", "false"} and is_named:
            yield set(values) <= set(own)
        is_examined = self._is_reported or self._is_filtered(field)
        if has_one_value(self._all, field) or (is_examined and self._is_state(field)):
            yield is_known(new, self._all, field)
        if self._is_reported:
            yield set(map(sign_of, values)) <= set(map(sign_of, column_of(self._all, field)))
        if (field == (WHOLE, WHOLE) and new.returned.is_prose) or not self._plan.lead.steps[self._step].calls[0].effect:
            shared = set.intersection(*map(own_words, masked_of(self._counted, field)))
            yield all(shared <= own_words(value) for value in new.masked[field])
        if self._condition and not is_known(new, self._own, field) and not self._is_a_name(field):
            yield self._is_within(field, values, own, is_named)

    def _is_within(self, field: Field, values: Sequence[str], own: Sequence[str], is_named: bool) -> bool:
        """For a value that none of the wording's episodes had. A state must be one of theirs, and a title need not."""
        keys = [order_key(value) for value in [*own, *values]]
        if None not in keys and len({type(key) for key in keys}) == 1:
            if self._condition is Condition.OF_DATES:
                return True
            has_hours = isinstance(keys[0], str) and speaks_of_hours(self._plan.wording)
            hours = [value[11:16] for value in [*own, *values]] if has_hours else []
            return are_between(keys[: len(own)], keys) and are_between(hours[: len(own)], hours)
        if field == (WHOLE, WHOLE):
            return all(without_names(value) in map(without_names, own) for value in values)
        is_free = len(set(column_of(self._all, field))) >= _LEAST_FREE or not has_one_value(self._own, field)
        return is_free and not is_named and not self._is_state(field)

    def _is_filtered(self, field: Field) -> bool:
        """Whether each row is acted on. The model may have had a filter that kept them all."""
        return EACH in self._picks(field[0])

    def _picks(self, table: str) -> set[Pick]:
        sources = [source for source in self._sources if source.table == table]
        return {pick for why in self._plan.why.values() for source in sources for pick in why.picks.get(source, ())}

    def _is_state(self, field: Field) -> bool:
        """Whether it takes one of a few values."""
        rows = {tuple(row.items()) for seen in self._all for row in seen.returned.tables.get(field[0], ())}
        values = [value for row in rows for name, value in row if name == field[1]]
        is_worded = all(kind_of(value) == "text" and order_key(value) is None for value in values)
        repeats = is_worded and 2 * len(set(values)) <= len(values) and not self._is_a_name(field)
        return repeats or _STATE.search(field[1]) is not None or is_listed(self._plan.lead.entry, field[1])

    def _is_a_name(self, field: Field) -> bool:
        """Whether it only says what the row is: an id, or the name that was asked for in full."""
        return names_an_id(field[1]) or self._only_repeats(field)

    def _only_repeats(self, field: Field) -> bool:
        masked = masked_of(self._all, field)
        return (
            bool(masked)
            and all("\0" in value and len(value.split()) <= 2 for value in masked)
            and field != (WHOLE, WHOLE)
        )
