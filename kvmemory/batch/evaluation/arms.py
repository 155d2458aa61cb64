"""Gives one task one attempt in each arm. Nothing is deposited, and no verdict changes what a later task is given."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from ...domain.causes import Why, present, sentence
from ...domain.entry import Entry
from ...domain.messages import Json
from ...domain.request import Request
from ...domain.results import Usage
from ...domain.settings import Settings
from ...domain.verifier import check
from ...knowledge.entries import find_entry
from ...knowledge.examples import can_be_example, find_examples, fresh_example
from ...knowledge.harmful_examples import Candidate
from ...knowledge.replay import find_replay
from ...knowledge.resources import Resources
from ...loop.context import Context
from ...loop.episode import Episode
from ...loop.run import Run
from ...loop.steps import Recalled
from ...sandbox import program_limits
from ...stamps.freshness import Freshness
from ...stamps.versions import CallVersions
from ...store.states import Holder
from ...store.working_copy import WorkingCopy
from ...util.digest import digest, sha256
from ..tasks import FileTask, GoingOn
from .meters import Meter
from .scores import Arm, Attempt, Scored, input_sha256

_POOL = 1_000


class Arms:
    def __init__(
        self, resources: Resources, store: WorkingCopy, settings: Settings, arms: Sequence[Arm], sample: Request
    ) -> None:
        """`sample` has the system prompt and the stamps that all the tasks share."""
        policy = replace(resources.policy, judges_examples=False, is_scored=True)
        self._resources = replace(resources, store=store, policy=policy)
        self._model = resources.model
        self._store = store
        self._settings = settings
        self._arms = list(arms)
        self._sample = sample
        self._shown: dict[str, Sequence[Json]] = {}
        self._built: dict[str, Usage] = {}
        CallVersions(store, sample.namespace, named=sample.stamps).publish()
        ids = store.entries.ids(sample.namespace)
        random.Random(settings.seed).shuffle(ids)
        entries = (find_entry(store, sample.namespace, entry_id) for entry_id in ids)
        # What a random example is drawn from: entries that could be routed to these tasks.
        self.pool = list(islice((entry for entry in entries if entry and _could_serve(entry, sample)), _POOL))

    def warm_up(self, task: FileTask) -> None:
        """So that the first arm is not charged with starting the sandbox or the engine."""
        if program_limits(task.verifier):
            check(task.verifier, task.request.task, "print(0)")
        if self._model.is_local:
            engine = self._model.engine("")
            engine.forward([0], engine.new_state())

    def score(self, task: FileTask, number: int) -> Scored:
        request, store = task.request, self._store
        with store.reading():
            namesakes = store.entries.with_key(request.key, request.stamps.get, request.stamps)
            own = next((entry.id for entry in namesakes), None)
            routed = self._routed(request)
        drawn = self._drawn(request)
        for entry_id in filter(None, [routed, drawn]):
            self._build(request, entry_id)
        # The arms take turns at going first, since that one finds the processor's caches cold.
        turn = number % len(self._arms)
        found = {arm: self._attempt(task, arm, drawn) for arm in self._arms[turn:] + self._arms[:turn]}
        state = self._built.pop(found["memory"].example_id or "", Usage())
        return Scored(task.line, request.task, own, {arm: found[arm] for arm in self._arms}, state)

    def shown(self, entry_id: str) -> Sequence[Json]:
        """An example's turns as the model was given them, even if it has expired since."""
        if entry_id in self._shown:
            return self._shown[entry_id]
        namespace, candidate = self._sample.namespace, Candidate(entry_id, 0.0)  # It is from before a resume.
        freshness = Freshness.of(self._store, namespace, self._sample.stamps)
        example = fresh_example(self._store, namespace, candidate, freshness)
        example = example or fresh_example(self._store, namespace, candidate, None)
        return example.turns if example else ()

    def _routed(self, request: Request) -> str | None:
        """The example that the memory will give."""
        freshness = Freshness.of(self._store, request.namespace, request.stamps)
        if find_replay(self._store, request, freshness).entry:
            return None
        examples = find_examples(self._store, request, freshness).found
        return examples[0].id if examples else None

    def _drawn(self, request: Request) -> str | None:
        others = [entry for entry in self.pool if entry.key != request.key] if "random" in self._arms else []
        return random.Random(digest(self._settings.seed, request.task)).choice(others).id if others else None

    def _attempt(self, task: FileTask, arm: Arm, drawn: str | None) -> Attempt:
        request = task.request
        episode = Episode(request=request)
        if arm != "memory":
            episode.add(Recalled(examples=(Candidate(drawn, 0.0),) if drawn and arm == "random" else ()))
        settings = replace(self._settings, verifier=task.verifier, attempts=1)
        model = None if self._model.is_local else GoingOn(self._model.session(self._store, request))
        run = Run(Context(self._resources, settings, episode), model)
        meter = Meter()
        result = run.step(request.messages, settle=False).finish()
        cost = meter.read()
        example = run.replies[-1].example if run.replies else None
        if example:
            self._shown[example.id] = example.turns
        return Attempt(
            correct=bool(result.verdict),
            verdict=str(result.verdict),
            route=result.route,
            reason=sentence(present(*episode.recall_causes, Why.GIVEN_EXAMPLE(entry=example.id) if example else None)),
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
        entry = self._store.entries.get(request.namespace, entry_id)
        if self._model.is_local and entry:
            self._store.take_state(Holder(request.namespace, entry_id, self._model.engine("").fingerprint))
            work, _ = self._model.session(self._store, request).keep_state(request, entry)
            if work.prefilled_tokens:
                self._built[entry_id] = work


def _could_serve(entry: Entry, request: Request) -> bool:
    return can_be_example(entry) and not entry.withheld and entry.request.scope == request.scope
