"""A plan in words, so that a person can judge it."""

from collections.abc import Iterator

from ..domain.family import Terms
from ..domain.template import slot_name
from ..util.digest import digest
from .columns import Columns
from .following import Situation, slot_guards
from .last_message import shared_templates
from .plan import Plan
from .result_guards import ResultGuards
from .returned import Pick, field_name
from .worked import Key

_ONLY = Pick("only")


def steps_of(plan: Plan) -> Iterator[str]:
    lead = plan.lead
    for number, step in enumerate(lead.steps):
        text = step.forms[0].shown(_name(plan, (number, site)) for site in range(len(step.sites)))
        if not step.calls:
            yield text
            return
        is_parallel = number and all(worked.turn(number) == worked.turn(number - 1) for worked in plan.own)
        notes = [step.calls[0].effect or "side effect", *["beside the step before"] * bool(is_parallel)]
        yield f"{number + 1}. {step.tool} {text} ({', '.join(notes)})"
    template = next(shared_templates(plan), None)
    yield f"Then: {template.shown}" if template else "Then the model writes the last message."


def slots_of(plan: Plan) -> Iterator[str]:
    guards = slot_guards(plan, _as_certified(plan))
    return (f"{slot_name(slot)} is {guards.described(slot)}" for slot, text in enumerate(plan.fixed) if text is None)


def terms_of(plan: Plan) -> Terms:
    """Where it has side effects, any condition that falls away widens it."""
    guards = slot_guards(plan, _as_certified(plan))
    kinds = [
        digest(key, kind)[:8]
        for slot, keys in plan.slots.items()
        if plan.fixed[slot] is None
        for kind in guards.kinds(slot)
        for key in keys
    ]
    has_side_effects = any(not call.effect for call in plan.lead.trace.calls)
    only_rows = [
        (key, str(source)) for key in plan.varying for source, picks in plan.why[key].picks.items() if _ONLY in picks
    ]
    conditions = [*guards_of(plan), *only_rows] if has_side_effects else []
    return Terms(
        family=plan.id,
        wording=digest(plan.wording)[:16],
        likeness=plan.lead.likeness[:16],
        spelling=plan.lead.spelling[:16],
        kinds=tuple(sorted(set(kinds))),
        conditions=tuple(sorted(digest(condition)[:8] for condition in conditions)),
        has_side_effects=has_side_effects,
    )


def constants_of(plan: Plan) -> str:
    """The text of its steps, without the values that vary."""
    texts = []
    for number, step in enumerate(plan.lead.steps):
        explanations = (plan.why[number, site] for site in range(len(step.sites)))
        texts.append(step.forms[0].shown(" " if why.constant is None else None for why in explanations))
    return "\n".join(texts)


def guards_of(plan: Plan) -> Iterator[str]:
    lead, condition = plan.lead, plan.condition
    if condition and lead.trace.calls:
        yield "it may have a condition, so results must be like those of this wording's own instances"
    for number, step in enumerate(lead.steps):
        if not step.calls:
            continue
        is_followed = lead.turn(len(lead.steps) - 1) > lead.turn(number)
        if step.calls[0].effect and is_followed and number not in plan.feeding:
            yield f"step {number + 1} is a condition: it must give what it gave before"
            continue
        yield f"step {number + 1} must give the rows, fields and syntax that it gave before"
        for field, value in ResultGuards(plan, number, condition).agreed():
            yield f"{field_name(*field)} of step {number + 1} must be {value[:80]!r}"
    if any(why.offsets for why in plan.why.values()):
        yield "a date that is not in the task holds on its day, unless instances of different days show an offset"


def _name(plan: Plan, key: Key) -> str | None:
    why = plan.why[key]
    if why.constant is not None:
        return None
    if why.said:
        return slot_name(min(why.said))
    if why.picks:
        source = min(why.picks)
        picks = sorted(map(str, why.picks[source]))
        return f"{{{'only' if 'only' in picks else ' and '.join(picks)}: {source}}}"
    return f"{{today {max(why.offsets, key=lambda offset: abs(offset.days)).days:+} days}}"


def _as_certified(plan: Plan) -> Situation:
    lead = plan.lead
    return Situation(
        now=lead.moment,
        work=(),
        reads={call.tool for call in lead.trace.calls if call.effect},
        may_write=False,
        columns=Columns(),
        was_certified=lambda place, value: False,
    )
