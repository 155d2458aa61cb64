"""Chooses among the families whose wording a task has. If two fit and differ, the model decides."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.marks import Mark
from ..domain.request import Request
from ..domain.settings import Policy
from ..domain.trace import TracedCall
from ..stamps.freshness import Findings, Freshness
from ..store import Store
from ..store.labels import Labelled
from .approval import Rulings
from .clock import Moment
from .columns import Columns
from .description import constants_of, terms_of
from .following import Follower, Next, Situation
from .lifting import LEAST_INSTANCES
from .plan import Plan, Resembles, found_nothing
from .refusal import Refusal, Unfit
from .retirement import why_retired
from .returned import Returned
from .shelf import Shelf
from .slot_guards import resembles
from .source import Source
from .syntax import kind_of
from .varying_text import why_varying
from .wording import certified_wording, instance_of
from .worked import Opening, Worked


@dataclass(frozen=True, kw_only=True)
class Move:
    """What a family would do next."""

    next: Next
    plan: Plan
    # Why it may answer only if a verifier passes that.
    doubt: Cause | None
    # Why no person's approval covers it.
    unapproved: Cause | None

    def why_needs_verifier(self, policy: Policy) -> Cause | None:
        return self.doubt or (None if policy.families == "always" else self.unapproved)

    @property
    def evidence(self) -> list[Entry]:
        return [worked.lasting for worked in self.plan.all]


class Usable:
    """The entries that one call may rest on. A plan reads live data, so what its tools reported does not count."""

    def __init__(self, shelf: Shelf, freshness: Freshness, stamps: Mapping[str, str]) -> None:
        self.shelf = shelf
        self.columns = Columns()
        self.resembles = partial(resembles, self.columns)
        self._freshness = freshness
        self._stamps = stamps
        self._findings: Findings = {}
        self._by_stamps: dict[object, Cause | None] = {}

    def fresh(self, rows: Iterable[Labelled]) -> list[Worked]:
        found = []
        for row in rows:
            if (worked := self.shelf.worked(row)) is None:
                continue
            # Where it made calls, an answer on other data is no correction of its steps.
            mark = Mark.read(row.withheld)
            mark = replace(mark, replaced_by=None) if worked.trace.calls and mark.replaced_by else mark
            if not mark.cause and not self.why_withheld(worked.lasting):
                found.append(worked)
        return found

    def why_withheld(self, lasting: Entry) -> Cause | None:
        if missing := self._stamps.items() - lasting.stamps.items():
            key, version = min(missing)
            return Why.STAMP_MISSING(entry=lasting.id, key=key, version=version)
        alike = tuple(lasting.stamps.items()), tuple(lasting.verifier_stamps.items()), lasting.expires_at
        if alike not in self._by_stamps:
            self._by_stamps[alike] = self._freshness.why_withheld(replace(lasting, withheld=None), self._findings)
        return self._by_stamps[alike]

    def plans(self, worded: Sequence[Worked], task: str, alike: Callable[[Worked], list[Labelled]]) -> Iterator[Plan]:
        """One for each solution of each wording that the task has, those with the most slots first."""
        leads = [worked for worked in worded if worked.can_lead and worked.phrasing.splits(task)]
        # A wording that only swallows the end of another's is not worth working out, unless to say why it is refused.
        leads = [lead for lead in leads if not self._lacks_value(lead, task)] or leads
        covered: set[Worked] = set()
        for lead in sorted(leads, key=lambda worked: -len(worked.said)):
            if lead not in covered:
                plan = Plan.of(lead, worded, self.fresh(alike(lead)), self.resembles)
                covered.update(own for own in plan.own if plan.is_grown or own.phrasing == lead.phrasing)
                if plan.is_grown:
                    covered.update(other for other in leads if _is_of_another_day(other, lead))
                yield plan

    def _lacks_value(self, lead: Worked, task: str) -> bool:
        """Whether its one slot goes as it is into one column, which does not have the task's value."""
        sites = [lead.site(key) for key, why in lead.why.items() if why.said]
        if len(sites) != 1 or len(lead.said) != 1 or not lead.database or sites[0].comparison != "exact":
            return False
        is_plain = sites[0].value.casefold() == lead.said[0].casefold() and kind_of(sites[0].value) == "text"
        return is_plain and not any(self.resembles(lead, split) for split in lead.phrasing.splits(task))


def choose(
    usable: Usable,
    request: Request,
    now: float,
    work: Sequence[TracedCall],
    reads: Iterable[str],
    policy: Policy,
) -> Move | Cause | None:
    """None if no entry has the task's wording, or if that is one whose programs the keeper has run."""
    shelf, opening = usable.shelf, Opening.of(request)
    instance = instance_of(request)
    if opening is None or (instance and shelf.store.families.has_instances(instance.wording, LEAST_INSTANCES)):
        return None
    with shelf.store.reading():
        worded = usable.fresh(shelf.worded(opening))
    situation = Situation(
        now=Moment.of(now, request.system),
        work=work,
        reads=set(reads),
        may_write=policy.plan_writes,
        columns=usable.columns,
        was_certified=partial(shelf.was_certified, opening.context),
    )
    among = partial(_among, usable=usable, request=request, opening=opening, situation=situation, policy=policy)
    # More instances only widen what a solution without calls admits, so a few are tried first.
    if worded and not any(worked.trace.calls for worked in worded):
        move = among(list(usable.plans(worded, opening.task, shelf.likest)))
        # People have decided on the whole family, which those few may not show.
        if isinstance(move, Move) and not (move.unapproved and shelf.store.decisions.has_any(request.namespace)):
            return move
    return among(list(usable.plans(worded, opening.task, shelf.alike)))


def _among(
    plans: Sequence[Plan], usable: Usable, request: Request, opening: Opening, situation: Situation, policy: Policy
) -> Move | Cause | None:
    shelf = usable.shelf
    moves: list[Move] = []
    young: list[Plan] = []
    unfit = None
    for plan in _by_outcome(plans, situation.work):
        splits = plan.lead.phrasing.splits(opening.task)
        if not plan.is_grown:
            young += [plan] * any(usable.resembles(plan.lead, split) for split in splits)
            continue
        if not is_sound(shelf.store, plan):
            continue
        doubt = why_retired(shelf, plan, opening)
        rulings = Rulings(shelf.store, shelf.namespace, plan.id, [worked.entry.id for worked in plan.all])
        unapproved = rulings.why_unapproved(partial(terms_of, plan), policy.approvers)
        may_write = situation.may_write or not unapproved
        for split in splits:
            try:
                step = Follower(plan, split, replace(situation, may_write=may_write and not doubt)).next()
            except Unfit as refusal:
                if not unfit or refusal.cause.code is not Why.GUARD_CONSTANT:  # That may be only a wrong split.
                    unfit = Why.FAMILY_REFUSES(refusal.cause, family=plan.id)
                continue
            except Refusal as refusal:
                if refusal.cause.code is Why.SIDE_EFFECT and may_write:
                    return doubt
                is_lapsed = unapproved and unapproved.code is not Why.FAMILY_NEEDS_VERIFIER
                return unapproved if is_lapsed else Why.FAMILY_REFUSES(refusal.cause, family=plan.id)
            if barred := rulings.why_barred(request, None if plan.lead.trace.calls else step.text):
                return barred
            if varying := _why_varying(request, plan, step, situation.work):
                return Why.FAMILY_REFUSES(varying, family=plan.id)
            moves.append(Move(next=step, plan=plan, doubt=doubt, unapproved=unapproved))
    young = [plan for plan in young if not any(_is_excused(plan, move.plan, usable.resembles) for move in moves)]
    if not moves:
        return unfit or (
            Why.FAMILY_TOO_YOUNG(entry=young[0].lead.entry.id, count=young[0].instances) if young else None
        )
    if young or any(move.next != moves[0].next for move in moves):
        return Why.FAMILIES_DIFFER()
    return max(moves, key=lambda move: (move.doubt is not None, move.unapproved is None))


def _why_varying(request: Request, plan: Plan, step: Next, work: Sequence[TracedCall]) -> Cause | None:
    if request.system_key is None:
        return None
    cause = why_varying(request, [worked.entry for worked in plan.all], constants_of(plan), plan.wording)
    if cause or not work or step.text is None:
        return cause
    given = "\n".join([request.task, *(call.result or "" for call in work)])
    # A last message may be that of one instance alone.
    causes = (why_varying(request, [worked.entry], step.text, given) for worked in plan.all)
    return next(filter(None, causes), None)


def _by_outcome(plans: Sequence[Plan], work: Sequence[TracedCall]) -> Sequence[Plan]:
    """A wording may have one plan for when its search finds something, and a shorter one for when it does not."""
    short = [plan for plan in plans if any(found_nothing(plan.lead, other.lead) for other in plans)]
    long = [plan for plan in plans if all(plan is not other for other in short)]
    is_empty = bool(short) and any(Returned.of(call.result or "").is_nothing for call in work)
    preferred, other = (short, long) if is_empty else (long, short)
    return preferred if any(plan.is_grown for plan in preferred) or not other else other


def is_sound(store: Store, plan: Plan) -> bool:
    """A program must compute its answer, and not be one that the keeper has run and found no family in."""
    if not plan.lead.is_program:
        return True
    source, families = Source.of(plan.lead.entry.solution), store.families
    wordings = filter(None, {certified_wording(worked.entry) for worked in plan.all})
    tried = (wording for wording in wordings if families.has_instances(wording, LEAST_INSTANCES))
    return source is not None and source.computes and all(map(families.get, tried))


def _is_excused(young: Plan, grown: Plan, resembles: Resembles) -> bool:
    """Whether the grown plan has weighed it as an instance of its own wording, and found it to be no rival."""
    splits = grown.lead.phrasing.splits(young.lead.opening.task)
    return young.lead in grown.all or any(resembles(grown.lead, split) for split in splits)


def _is_of_another_day(other: Worked, lead: Worked) -> bool:
    is_same = other.phrasing == lead.phrasing and other.likeness == lead.likeness
    return is_same and not other.moment.is_same_day(lead.moment)
