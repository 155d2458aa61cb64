"""Gives one task one attempt in each arm. Nothing is deposited, and no verdict changes what a later task is given."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from ...domain.entry import Entry
from ...domain.request import Request
from ...domain.results import Usage, sentence
from ...domain.settings import Settings
from ...domain.verifier import check
from ...knowledge.recall import find_entry, find_examples, find_replay, why_no_example
from ...loop.episode import Journal
from ...sandbox import program_limits
from ...stamps.freshness import Freshness
from ...store.states import Holder
from ...store.working_copy import WorkingCopy
from ...util.digest import digest, sha256
from ...util.work import finish
from ..tasks import FileTask, going_on
from .meters import Meter
from .scores import Arm, Attempt, Scored, input_sha256

if TYPE_CHECKING:
    from ...memory import Memory

_POOL = 1_000


class Arms:
    def __init__(
        self, memory: "Memory", store: WorkingCopy, settings: Settings, arms: Sequence[Arm], sample: Request
    ) -> None:
        """`memory` is on `store`. `sample` has the system prompt and the stamps that all the tasks share."""
        self._memory, self._store, self._settings, self._arms = memory, store, settings, list(arms)
        Freshness(self._store, sample.namespace, sample.stamps).publish()
        ids = self._store.entries.ids(sample.namespace)
        random.Random(settings.seed).shuffle(ids)
        entries = (find_entry(self._store, sample.namespace, each) for each in ids)
        # What a random example is drawn from: entries that could be routed to these tasks.
        self.pool = list(islice((each for each in entries if each and _could_serve(each, sample)), _POOL))
        self._built: dict[str, Usage] = {}

    def warm_up(self, task: FileTask) -> None:
        """So that the first arm is not charged with starting the sandbox or the engine."""
        if program_limits(task.verifier):
            check(task.verifier, task.request.task, "print(0)")
        if self._memory._model.is_local:
            engine = self._memory._model.engine("")
            engine.forward([0], engine.new_state())

    def score(self, task: FileTask, number: int) -> Scored:
        request, store = task.request, self._store
        with store.reading():
            own = next(
                (each.id for each in store.entries.with_key(request.key, request.stamps.get, request.stamps)), None
            )
            freshness = Freshness(store, request.namespace, request.stamps)
            is_replayed = find_replay(store, request, freshness)[0] is not None
            routed = [] if is_replayed else [each.id for each in find_examples(store, request, freshness)[0][:1]]
        others = [each for each in self.pool if each.key != request.key] if "random" in self._arms else []
        drawn = [random.Random(digest(self._settings.seed, request.task)).choice(others).id] if others else []
        for each in *routed, *drawn:
            self._build(request, each)
        # The arms take turns at going first, since that one finds the processor's caches cold.
        turn = number % len(self._arms)
        found = {arm: self._attempt(task, arm, drawn) for arm in self._arms[turn:] + self._arms[:turn]}
        state = self._built.pop(found["memory"].example_id or "", Usage())
        return Scored(task.line, request.task, own, {arm: found[arm] for arm in self._arms}, state)

    def _attempt(self, task: FileTask, arm: Arm, drawn: Sequence[str]) -> Attempt:
        request, journal = task.request, Journal(task.request)
        if arm != "memory":
            journal.recalled, journal.examples = "", [(each, 0.0) for each in drawn if arm == "random"]
        settings = replace(self._settings, verifier=task.verifier, attempts=1)
        policy = replace(self._memory._policy, judges_examples=False, is_scored=True)
        model = self._memory._model
        speaker = None if model.is_local else going_on(model.voice(self._store, request))
        run = self._memory._run(settings, journal, (), speaker=speaker, forgiving=False, policy=policy)
        meter = Meter()
        result = finish(run.step(request.messages, settle=False))
        cost, example = meter.read(), run.replies[-1].example if run.replies else None
        return Attempt(
            correct=bool(result.verdict),
            verdict=str(result.verdict),
            route=result.route,
            reason=sentence(journal.recalled or "", f"entry {example.id} is the example" if example else ""),
            example_id=example.id if example else None,
            text=result.text,
            output=result.output,
            usage=result.usage,
            cost=cost,
            input_sha256=input_sha256(request.system, example.turns if example else (), request.task),
            output_sha256=sha256(result.text),
            logits_sha256=result.logits_sha256,
        )

    def _build(self, request: Request, entry_id: str) -> None:
        model, entry = self._memory._model, self._store.entries.get(request.namespace, entry_id)
        if model.is_local and entry:
            self._store.take_state(Holder(request.namespace, entry_id, model.engine("").fingerprint))
            work, _ = model.voice(self._store, request).keep_state(request, entry)
            if work.prefilled_tokens:
                self._built[entry_id] = work


def _could_serve(entry: Entry, request: Request) -> bool:
    return not why_no_example(entry) and not entry.withheld and entry.request.scope == request.scope
