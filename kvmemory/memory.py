"""The loop: recall, then replay or ask the model, verify, and deposit."""

import copy
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Self

from . import inputs
from .attempts import Effort, make_attempts
from .audit import Audit, audit_entries, audit_tasks
from .deposit import keep
from .entry import Entry
from .errors import InputError
from .model import LazyModel
from .recall import find_entry, find_examples, find_replay
from .request import Json, Request, Task
from .results import Deposit, Recall, Result, Usage, sentence
from .stamps import Freshness
from .stats import Ledger, Stats
from .store import Store
from .verdict import Identity, Verdict, Verifier, check, require_verifier

if TYPE_CHECKING:
    from .engine.base import Engine


class Memory:
    """Certified solutions in a folder, which is created on the first write. Safe across threads and processes."""

    def __init__(
        self,
        store: str | os.PathLike[str],
        model: "str | os.PathLike[str] | Engine | None" = None,
        *,
        namespace: str = "default",
        disk_budget: int = 10 * 2**30,
        families: str = "verified",
        base_url: str | None = None,
        blocks: str | None = None,
    ) -> None:
        if families not in ("verified", "always", "off"):
            raise InputError(f"families is {families!r}. Use 'verified', 'always' or 'off'.")
        if base_url is not None or blocks is not None:
            raise InputError("This version has no hosted models and no object store. Leave out base_url and blocks.")
        self._namespace = inputs.name("The namespace", namespace)
        self._store = Store(store, inputs.whole("disk_budget", disk_budget, 0))
        self._model = LazyModel(model)
        self._is_view = False

    def solve(
        self,
        task: Task,
        *,
        verifier: Verifier | None = None,
        system: str | None = None,
        tools: Sequence[Json] | None = None,
        depends_on: Mapping[str, str] | None = None,
        ttl: float | None = None,
        attempts: int = 3,
        seed: int = 0,
        max_new_tokens: int = 512,
    ) -> Result:
        """Replays the task, or has the model solve it and deposits what passes. If nothing does, the last attempt."""
        began = time.perf_counter()
        store, request = self._store, Request.of(self._namespace, task, system, tools, depends_on)
        effort = Effort(attempts, seed, max_new_tokens)
        ttl = None if ttl is None else inputs.seconds("ttl", ttl)
        if verifier is not None:
            require_verifier(verifier)

        freshness = Freshness(store, self._namespace, request.stamps)
        entry, recalled = find_replay(store, request, freshness)
        if entry:
            if verdict := self._check_again(entry, request, verifier):
                freshness.publish()
                output = entry.output if verdict.output is None else verdict.output
                usage = Usage(seconds=time.perf_counter() - began)
                result = Result(entry.solution, output, "replay", verdict, entry.id, recalled, None, usage)
                self._ledger.replayed(result, entry)
                return result
            fate = "is now withheld" if verdict.status == "fail" else "is passed over"
            recalled = f"entry {entry.id} {fate}: checked again, its verdict is {verdict}"

        loading = time.perf_counter()
        episode = self._model.episode(store, request, f"The task cannot be replayed ({recalled})")
        began += time.perf_counter() - loading
        episode.require_room()
        store.require_writable()
        freshness.publish()

        examples, no_example = find_examples(store, request, freshness)
        last = make_attempts(episode, store, request, examples, verifier, effort)
        reply, spent = last.reply, episode.usage
        entry_id, fate = None, sentence(reply.flaw, "not deposited: there is no verifier")
        if verifier is not None and last.verdict is not None:
            kept = keep(store, request, reply.text, verifier, last.verdict, ttl, episode, spent)
            entry_id, fate = kept.entry_id, kept.reason

        retried = f"attempt {last.number} of {attempts}" if last.number > 1 else ""
        result = Result(
            text=reply.text,
            output=None if last.verdict is None else last.verdict.output,
            route=reply.route,
            verdict=last.verdict,
            entry_id=entry_id,
            reason=sentence(recalled, no_example, retried, reply.reason, fate),
            logits_sha256=reply.logits_sha256,
            usage=replace(spent, seconds=time.perf_counter() - began),
        )
        self._ledger.generated(result, episode.saved_seconds)
        return result

    def recall(
        self,
        task: Task,
        *,
        system: str | None = None,
        tools: Sequence[Json] | None = None,
        depends_on: Mapping[str, str] | None = None,
    ) -> Recall:
        """What the memory has for a task. Never calls the model."""
        request = Request.of(self._namespace, task, system, tools, depends_on)
        freshness = Freshness(self._store, self._namespace, request.stamps)
        freshness.publish()
        entry, reason = find_replay(self._store, request, freshness)
        examples, no_example = find_examples(self._store, request, freshness)
        return Recall(entry.solution if entry else None, examples, sentence(reason, no_example))

    def deposit(
        self,
        task: Task,
        solution: str,
        *,
        verifier: Verifier,
        system: str | None = None,
        tools: Sequence[Json] | None = None,
        depends_on: Mapping[str, str] | None = None,
        ttl: float | None = None,
    ) -> Deposit:
        """Certifies a solution, then stores it. With a model, it also builds the solution's state."""
        request = Request.of(self._namespace, task, system, tools, depends_on)
        inputs.text("The solution", solution)
        ttl = None if ttl is None else inputs.seconds("ttl", ttl)
        require_verifier(verifier)
        verdict = check(verifier, request.task, solution)
        episode = self._model.episode(self._store, request) if verdict and self._model.given else None
        return keep(self._store, request, solution, verifier, verdict, ttl, episode)

    def set_version(self, key: str, version: str) -> None:
        """Publishes a dependency's current version. Entries stamped with any other are withheld."""
        self._store.versions.publish(self._namespace, inputs.name("The key", key), inputs.name("The version", version))

    def forget(self, entry_id: str) -> list[str]:
        """Erases an entry, its state and the entries derived from it. Returns their ids: none if it is unknown."""
        return self._store.forget(self._namespace, inputs.name("The entry id", entry_id))

    def using(self, namespace: str) -> Self:
        """The same memory under another namespace, sharing its engine and its connection."""
        view = copy.copy(self)
        view._namespace, view._is_view = inputs.name("The namespace", namespace), True
        return view

    def entry(self, entry_id: str) -> Entry | None:
        return find_entry(self._store, self._namespace, inputs.name("The entry id", entry_id))

    def entries(self) -> Iterator[Entry]:
        """Every entry of the namespace, newest first, withheld ones included."""
        return filter(None, map(self.entry, self._store.entries.ids(self._namespace)))

    def stats(self) -> Stats:
        return self._ledger.read()

    def audit(self, tasks: Sequence[Task] = (), *, system: str | None = None, limit: int = 20) -> Audit:
        """Runs prompts from stored state and cold, and compares their logits. Writes nothing.

        Each task is asked after its best example. Without tasks, the newest entries are asked their own.
        """
        tasks = [tasks] if isinstance(tasks, str) else tasks
        requests = [Request.of(self._namespace, task, system, None, None) for task in tasks]
        limit = min(inputs.whole("limit", limit, 1), sys.maxsize)
        engine = self._model.engine("An audit runs the model")
        if requests:
            return audit_tasks(engine, self._store, requests)
        fresh = (entry for entry in self.entries() if not entry.withheld)
        return audit_entries(engine, self._store, islice(fresh, limit))

    def close(self) -> None:
        """Releases the connection and the model. A later call opens them again. A view from `using` owns neither."""
        if not self._is_view:
            self._store.close()
            self._model.unload()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _ledger(self) -> Ledger:
        return Ledger(self._store, self._namespace)

    def _check_again(self, entry: Entry, request: Request, verifier: Verifier | None) -> Verdict:
        if verifier is None or entry.verifier.vouches_for(identity := Identity.of(verifier)):
            return Verdict("pass", f"certified earlier by {entry.verifier}", output=entry.output)
        verdict = check(verifier, request.task, entry.solution)
        if verdict.status == "fail":
            self._store.entries.withhold_solution(entry, f"it failed a later check by {identity}")
        return verdict
