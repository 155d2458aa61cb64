"""Spends effort once on a file of tasks. The store is the only record of progress, so any later run resumes."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from ..domain.receipt import Receipt
from ..domain.results import Result, Usage
from ..domain.settings import Settings
from ..domain.verdict import Identity
from ..knowledge.recall import find_replay
from ..loop.ending import receipt_of
from ..loop.episode import Journal
from ..models.lazy import LazyModel, Voice
from ..stamps.freshness import Freshness
from ..util.digest import digest
from ..util.work import finish
from .tasks import FileTask, going_on, naming_the_line, require_room

if TYPE_CHECKING:
    from ..memory import Memory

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
    def __init__(self, memory: "Memory", teacher: LazyModel | None, settings: Settings) -> None:
        self._memory, self._store, self._teacher, self._settings = memory, memory._store, teacher, settings
        self._solver = teacher or memory._model

    def learn(self, tasks: Sequence[FileTask], budget: Budget, *, retry: bool) -> Iterator[Lesson]:
        """In the file's order. Every prompt is known to fit before the first is tried."""
        if pending := [each for each in tasks if not self._settled(each, retry)]:
            require_room(self._voice(pending[0]), pending)
            if self._memory._model.is_local:  # So that a wrong name is found before the teacher has been paid.
                self._memory._model.engine("State is to be built")
        self._store.require_writable()
        spent = Usage()
        for task in tasks:
            with naming_the_line(task):
                lesson = self._settled(task, retry)
                lesson = lesson or (Lesson(task.line, "left") if budget.is_spent(spent) else self._try(task))
            spent += lesson.usage
            yield lesson

    def _settled(self, task: FileTask, retry: bool) -> Lesson | None:
        identity, request = Identity.of(task.verifier), task.request
        freshness = Freshness(self._store, request.namespace, request.stamps, verifier=identity)
        entry, reason = find_replay(self._store, request, freshness)
        if entry and not entry.withheld and entry.verifier.vouches_for(identity):
            return Lesson(task.line, "known", reason, entry.id)
        if not entry and not retry and self._store.trials.was_in_vain(request.namespace, self._effort(task)):
            return Lesson(task.line, "unsolved before", "the same attempts have failed in an earlier run")
        return None

    def _try(self, task: FileTask) -> Lesson:
        memory, journal, began = self._memory, Journal(task.request), time.perf_counter()
        settings = replace(self._settings, verifier=task.verifier)
        is_taught = self._teacher is not None
        speaker = going_on(self._voice(task)) if is_taught or not self._solver.is_local else None
        # How a teacher does with an example says nothing of how the model would.
        policy = replace(memory._policy, judges_examples=not is_taught)
        run = memory._run(settings, journal, (), speaker=speaker, forgiving=False, policy=policy)
        result = finish(run.step(task.request.messages, settle=not is_taught))
        if result.route == "family":
            result = self._keep(task, Receipt.read(result.receipt), result)
        elif is_taught and run.replies:
            run.count(result)
            result = self._keep(task, receipt_of(journal, settings), result)
        # An endpoint that gave no reply at all says nothing about the task.
        if result.entry_id is None and any(not each.flaw or "token limit" in each.flaw for each in run.replies):
            with self._store.writing():
                self._store.trials.note_in_vain(task.request.namespace, self._effort(task))
                memory._ledger.tried_in_vain(result.usage)
        status: Status = "unsolved" if result.entry_id is None else "known" if result.route == "replay" else "learned"
        generated = sum(each.usage.generated_tokens or -(-len(each.text) // _TOKEN_CHARACTERS) for each in run.replies)
        usage = replace(result.usage, generated_tokens=generated, seconds=time.perf_counter() - began)
        reason = str(result.verdict) if not result.verdict else result.reason
        return Lesson(task.line, status, reason, result.entry_id, result.route, len(run.replies), usage)

    def _keep(self, task: FileTask, receipt: Receipt, result: Result) -> Result:
        if not result.verdict:
            return result
        kept = self._memory._keep(receipt, task.verifier, result.verdict)
        return replace(result, entry_id=kept.entry_id, reason=kept.reason)

    def _voice(self, task: FileTask) -> Voice:
        return self._solver.voice(self._store, task.request, "There are tasks to learn", stores=not self._teacher)

    def _effort(self, task: FileTask) -> str:
        request, settings = task.request, self._settings
        choices = self._solver.name, settings.attempts, settings.seed, settings.max_new_tokens
        return digest(request.key, request.stamps, Identity.of(task.verifier).stored, choices)
