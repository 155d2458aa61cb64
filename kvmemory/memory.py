"""The loop: recall, then replay or ask the model, verify, and deposit."""

import copy
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Self

from . import inputs
from .audit import Audit, Comparison, compare
from .deposit import keep, why_refused
from .entry import Entry
from .errors import InputError
from .model import LazyModel
from .progress import working
from .recall import find_examples, find_replay
from .request import Json, Request, Task
from .results import Deposit, Example, Recall, Result, Usage, sentence
from .stamps import Freshness
from .stats import Ledger, Stats
from .store import Store
from .verdict import Identity, Verdict, Verifier, check, require_verifier

if TYPE_CHECKING:
    from .engine.base import Engine
    from .episode import Episode, Reply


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
        """Replays the task, or has the model solve it and deposits what passes. Returns the last attempt if none does."""
        began = time.perf_counter()
        request = Request.of(self._namespace, task, system, tools, depends_on)
        ttl = None if ttl is None else inputs.seconds("ttl", ttl)
        inputs.whole("attempts", attempts, 1)
        inputs.whole("seed", seed, 0)
        inputs.whole("max_new_tokens", max_new_tokens, 1)
        if verifier is not None:
            require_verifier(verifier)

        freshness = Freshness(self._store, self._namespace, request.stamps)
        entry, miss = find_replay(self._store, request, freshness)
        if entry:
            if verdict := self._check_again(entry, request, verifier):
                freshness.publish()
                output = entry.output if verdict.output is None else verdict.output
                usage = Usage(seconds=time.perf_counter() - began)
                result = Result(entry.solution, output, "replay", verdict, entry.id, miss, None, usage)
                self._ledger.replayed(result, entry)
                return result
            miss = f"entry {entry.id} was checked again, and the verdict is {verdict}"

        loading = time.perf_counter()
        episode = self._episode(request, f"The task cannot be replayed ({miss})")
        began += time.perf_counter() - loading
        episode.require_room()
        self._store.require_writable()
        freshness.publish()
        examples, no_example = find_examples(self._store, request, freshness)
        reply, outcome, attempt = self._ask(episode, request, examples, verifier, attempts, seed, max_new_tokens)

        spent = episode.usage
        entry_id, fate = None, sentence(reply.flaw, "not deposited: there is no verifier")
        if verifier is not None and outcome is not None:
            entry_id, fate = self._keep(request, reply.text, verifier, outcome, ttl, episode, spent)
        reason = sentence(miss, no_example, attempt, reply.reason, fate)
        usage = replace(spent, seconds=time.perf_counter() - began)
        output = None if outcome is None else outcome.output
        result = Result(reply.text, output, reply.route, outcome, entry_id, reason, reply.logits_sha256, usage)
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
        episode = self._episode(request, "State cannot be built") if verdict and self._model.given else None
        return Deposit(verdict, *self._keep(request, solution, verifier, verdict, ttl, episode, None))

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
        with self._store.reading():
            entry = self._store.entries.get(self._namespace, inputs.name("The entry id", entry_id))
            freshness = Freshness(self._store, self._namespace, {})
            return entry and replace(entry, withheld=freshness.why_withheld(entry))

    def entries(self) -> Iterator[Entry]:
        """Every entry of the namespace, newest first, withheld ones included."""
        return filter(None, map(self.entry, self._store.entries.ids(self._namespace)))

    def stats(self) -> Stats:
        return self._ledger.read()

    def audit(self, tasks: Sequence[Task] = (), *, system: str | None = None, limit: int = 20) -> Audit:
        """Runs prompts from stored state and cold, and compares their logits. Writes nothing.

        Each task is asked after its best example. Without tasks, the newest entries are asked their own.
        """
        engine = self._model.engine("An audit runs the model")
        freshness = Freshness(self._store, self._namespace, {})
        cases: list[tuple[Request, Entry | Example | None, str]] = []
        for task in [tasks] if isinstance(tasks, str) else tasks:
            request = Request.of(self._namespace, task, system, None, None)
            examples, no_example = find_examples(self._store, request, freshness)
            cases.append((request, examples[0] if examples else None, no_example))
        if not tasks:
            for entry in islice(
                (each for each in self.entries() if not each.withheld), inputs.whole("limit", limit, 1)
            ):
                cases.append((Request.of(self._namespace, entry.task, entry.system, entry.tools, None), entry, ""))
        comparisons = []
        with working("Auditing", len(cases)) as advance:
            for request, example, reason in cases:
                skipped = Comparison(request.task, None, reason=reason)
                comparisons.append(compare(engine, self._store, request, example) if example else skipped)
                advance(1)
        return Audit(comparisons)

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
        if verifier is None or entry.verifier.vouches_for(Identity.of(verifier)):
            return Verdict("pass", f"certified earlier by {entry.verifier}", output=entry.output)
        verdict = check(verifier, request.task, entry.solution)
        if verdict.status == "fail":
            self._store.entries.withhold(entry.id, f"it failed a later check by {Identity.of(verifier)}")
        return verdict

    def _episode(self, request: Request, need: str) -> "Episode":
        engine = self._model.engine(need)
        from .episode import Episode  # Brings in the tokenizer's libraries, which a replay does without.

        return Episode(engine, self._store, request)

    def _ask(
        self,
        episode: "Episode",
        request: Request,
        examples: list[Example],
        verifier: Verifier | None,
        attempts: int,
        seed: int,
        max_new_tokens: int,
    ) -> "tuple[Reply, Verdict | None, str]":
        """Makes attempts until one passes. Returns the last reply, its verdict, and which attempt it was."""
        from .episode import plans

        correction = None
        for number, plan in enumerate(plans(examples, attempts, seed), 1):
            reply = episode.attempt(plan, None if plan.seed is None else correction, max_new_tokens)
            if verifier is None:
                return reply, None, ""
            verdict = Verdict("undecided", reply.flaw) if reply.flaw else check(verifier, request.task, reply.text)
            if reply.example and verdict.status != "undecided":
                self._store.entries.served(reply.example.id, passed=bool(verdict))
            label = f"attempt {number} of {attempts}" if number > 1 else ""
            if verdict:
                break
            correction = (reply.text, verdict.feedback) if verdict.feedback else correction
        return reply, verdict, label

    def _keep(
        self,
        request: Request,
        solution: str,
        verifier: Verifier,
        verdict: Verdict,
        ttl: float | None,
        episode: "Episode | None",
        cost: Usage | None,
    ) -> tuple[str | None, str]:
        """The only way into the store. Returns the entry's id, if there is one, and what became of the solution."""
        if refusal := why_refused(request, verdict):
            return None, refusal
        entry = Entry.certified(request, solution, Identity.of(verifier), verdict, ttl)
        if cost:
            tokens = cost.prefilled_tokens + cost.generated_tokens
            entry = replace(entry, source="model", cost_tokens=tokens, cost_seconds=cost.seconds)
        entry = keep(self._store, request, entry)
        if entry.withheld:
            return entry.id, f"deposited as entry {entry.id}, but stale on arrival: {entry.withheld}"
        if episode is None:
            return entry.id, f"deposited as entry {entry.id}; its state will be built on first use"
        began, before = time.perf_counter(), episode.usage.prefilled_tokens
        note = episode.keep_state(entry)
        built = episode.usage.prefilled_tokens - before
        self._ledger.built_state(Usage(prefilled_tokens=built, seconds=time.perf_counter() - began))
        return entry.id, sentence(f"deposited as entry {entry.id}", note)
