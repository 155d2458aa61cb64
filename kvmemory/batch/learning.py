"""Spends effort once on a file of tasks. The store is the only record of progress, so any later run resumes."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..domain.receipt import Receipt
from ..domain.results import Result, Usage
from ..domain.settings import Settings
from ..domain.verdict import Identity
from ..knowledge.deposit import deposit_with_state
from ..knowledge.ledger import Ledger
from ..knowledge.replay import find_replay
from ..knowledge.resources import Resources
from ..loop.context import Context
from ..loop.episode import Episode
from ..loop.run import Run
from ..loop.settling import receipt_of
from ..models.lazy import LazyModel
from ..models.protocol import Reply, Session
from ..stamps.freshness import Freshness
from ..util.digest import digest
from .tasks import FileTask, GoingOn, naming_the_line, require_room

Status = Literal["learned", "known", "unsolved", "unsolved before", "left"]

# For an endpoint that reports no usage, so that a budget still holds.
_TOKEN_CHARACTERS = 4


@dataclass(frozen=True)
class Budget:
    """Of one run. A task that has begun is finished."""

    generated_tokens: int | None = None
    seconds: float | None = None

    def is_spent(self, usage: Usage) -> bool:
        pairs = (self.generated_tokens, usage.generated_tokens), (self.seconds, usage.seconds)
        return any(most is not None and spent >= most for most, spent in pairs)


@dataclass(frozen=True)
class Lesson:
    line: int
    status: Status
    reason: str = ""
    entry_id: str | None = None
    route: str | None = None
    attempts: int = 0
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)


class Learner:
    def __init__(self, resources: Resources, teacher: LazyModel | None, settings: Settings) -> None:
        self._store = resources.store
        self._settings = settings
        self._is_taught = teacher is not None
        self._solver = teacher or resources.model
        # How a teacher does with an example says nothing of how the model would.
        self._resources = replace(resources, policy=replace(resources.policy, judges_examples=not self._is_taught))

    def learn(self, tasks: Sequence[FileTask], budget: Budget, *, retry: bool) -> Iterator[Lesson]:
        """In the file's order. Every prompt is known to fit before the first is tried."""
        if pending := [task for task in tasks if not self._settled(task, retry)]:
            require_room(self._session(pending[0]), pending)
            if self._resources.model.is_local:  # So that a wrong name is found before the teacher has been paid.
                self._resources.model.engine("State is to be built")
        self._store.require_writable()
        spent = Usage()
        for task in tasks:
            with naming_the_line(task):
                lesson = self._settled(task, retry)
                if lesson is None:
                    lesson = Lesson(task.line, "left") if budget.is_spent(spent) else self._try(task)
            spent += lesson.usage
            yield lesson

    def _settled(self, task: FileTask, retry: bool) -> Lesson | None:
        identity, request = Identity.of(task.verifier), task.request
        freshness = Freshness.of(self._store, request.namespace, request.stamps, verifier=identity)
        match = find_replay(self._store, request, freshness)
        entry = match.entry
        if entry and not match.awaits_verifier and entry.verifier.vouches_for(identity):
            return Lesson(task.line, "known", str(match.cause), entry.id)
        if not entry and not retry and self._store.trials.was_in_vain(request.namespace, self._effort(task)):
            return Lesson(task.line, "unsolved before", "the same attempts have failed in an earlier run")
        return None

    def _try(self, task: FileTask) -> Lesson:
        began = time.perf_counter()
        settings = replace(self._settings, verifier=task.verifier)
        context = Context(self._resources, settings, Episode(request=task.request))
        run = Run(context, GoingOn(self._session(task)) if self._is_taught or not self._solver.is_local else None)
        result = run.step(task.request.messages, settle=not self._is_taught).finish()
        if result.route == "family":
            result = self._deposit(task, Receipt.read(result.receipt), result)
        elif self._is_taught and run.replies:
            run.count(result)
            result = self._deposit(task, receipt_of(context), result)
        if result.entry_id is None and any(map(_is_real_attempt, run.replies)):
            self._note_in_vain(task, result.usage)
        status: Status = "unsolved" if result.entry_id is None else "known" if result.route == "replay" else "learned"
        generated = sum(map(_generated_tokens, run.replies))
        usage = replace(result.usage, generated_tokens=generated, seconds=time.perf_counter() - began)
        reason = result.reason if result.verdict else str(result.verdict)
        return Lesson(task.line, status, reason, result.entry_id, result.route, len(run.replies), usage)

    def _deposit(self, task: FileTask, receipt: Receipt, result: Result) -> Result:
        if not result.verdict:
            return result
        kept = deposit_with_state(self._resources, receipt, task.verifier, result.verdict)
        return replace(result, entry_id=kept.entry_id, causes=kept.causes)

    def _note_in_vain(self, task: FileTask, usage: Usage) -> None:
        with self._store.writing(task.request.namespace):
            self._store.trials.note_in_vain(task.request.namespace, self._effort(task))
            Ledger(self._store, task.request.namespace).tried_in_vain(usage)

    def _session(self, task: FileTask) -> Session:
        return self._solver.session(self._store, task.request, "There are tasks to learn", stores=not self._is_taught)

    def _effort(self, task: FileTask) -> str:
        request, settings = task.request, self._settings
        choices = self._solver.name, settings.attempts, settings.seed, settings.max_new_tokens
        return digest(request.key, request.stamps, Identity.of(task.verifier).stored, choices)


def _is_real_attempt(reply: Reply) -> bool:
    """An endpoint that gave no reply at all says nothing about the task."""
    return reply.flaw is None or reply.finish_reason == "length"


def _generated_tokens(reply: Reply) -> int:
    return reply.usage.generated_tokens or math.ceil(len(reply.text) / _TOKEN_CHARACTERS)
