"""The memory's public face. The way of one task is in loop.py."""

import copy
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from . import inputs
from .audit import Audit, audit_entries, audit_tasks
from .deposit import keep
from .driving import finish
from .entry import Entry
from .errors import InputError
from .hosted import Hosted
from .journal import Journal
from .loop import Run
from .model import LazyModel
from .recall import find_entry, find_examples, find_replay
from .receipt import Receipt, expiry
from .request import Json, Request, Task, with_own_ids
from .results import Deposit, Recall, Result, sentence
from .settings import Extract, Settings
from .stamps import Freshness
from .stats import Ledger, Stats
from .store import Store
from .tools.declaring import earliest
from .tools.schemas import Tool, tools_of
from .verdict import Verdict, Verifier, check, require_verifier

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
        client: Any = None,
        engine_options: Mapping[str, Any] | None = None,
    ) -> None:
        if families not in ("verified", "always", "off"):
            raise InputError(f"families is {families!r}. Use 'verified', 'always' or 'off'.")
        if blocks is not None:
            raise InputError("This version has no object store. Leave out blocks.")
        self._namespace = inputs.name("The namespace", namespace)
        self._store = Store(store, inputs.whole("disk_budget", disk_budget, 0))
        hosted = None if base_url is None and client is None else Hosted(model, base_url, client)
        self._model = LazyModel(model, hosted, engine_options)
        self._is_view = False

    def solve(
        self,
        task: Task,
        *,
        verifier: Verifier | None = None,
        system: str | None = None,
        tools: Sequence[Json | Callable[..., Any]] | None = None,
        depends_on: Mapping[str, str] | None = None,
        ttl: float | None = None,
        attempts: int = 3,
        seed: int = 0,
        max_new_tokens: int = 512,
        extract: Extract | None = None,
    ) -> Result:
        """Replays the task, or has the model solve it and deposits what passes. If nothing does, the last attempt."""
        settings = Settings(verifier, depends_on, None, ttl, attempts, seed, max_new_tokens, extract)
        request, known = self._request(task, system, tools, depends_on)
        run = self._run(settings, Journal(request), known, forgiving=False)
        result = finish(run.step(with_own_ids(request, task)))
        if result.tool_calls:  # Each call of solve is a whole run, so the next will not count this one.
            self._ledger.generated(result, 0.0)
        return result

    def recall(
        self,
        task: Task,
        *,
        system: str | None = None,
        tools: Sequence[Json | Callable[..., Any]] | None = None,
        depends_on: Mapping[str, str] | None = None,
    ) -> Recall:
        """What the memory has for a task. Never calls the model."""
        request, known = self._request(task, system, tools, depends_on)
        freshness = Freshness(self._store, self._namespace, request.stamps, tools=known)
        freshness.publish()
        entry, reason = find_replay(self._store, request, freshness)
        examples, no_example = find_examples(self._store, request, freshness)
        freshness.publish()
        return Recall(entry.solution if entry else None, examples, sentence(reason, no_example))

    def deposit(
        self,
        task: Task,
        solution: str,
        *,
        verifier: Verifier,
        system: str | None = None,
        tools: Sequence[Json | Callable[..., Any]] | None = None,
        depends_on: Mapping[str, str] | None = None,
        ttl: float | None = None,
    ) -> Deposit:
        """Certifies a solution, then stores it. With a model, it also builds the solution's state."""
        receipt = Receipt(self._request(task, system, tools, depends_on)[0], inputs.text("The solution", solution))
        return self._certify(receipt, verifier, None if ttl is None else inputs.seconds("ttl", ttl))

    def certify(self, receipt: Json | str, *, verifier: Verifier) -> Deposit:
        """Certifies a result by its receipt, and stores it with its stamps as they were read, in its own namespace."""
        read = Receipt.read(receipt)
        if self._namespace not in ("default", read.request.namespace):
            raise InputError(
                f"The receipt is from another namespace than {self._namespace!r}. Certify it in the one that made it."
            )
        return self._certify(read, verifier)

    def set_version(self, key: str, version: str) -> None:
        """Publishes a dependency's current version. Entries stamped with any other are withheld."""
        self._store.versions.publish(self._namespace, inputs.name("The key", key), inputs.name("The version", version))

    def forget(self, entry_id: str) -> list[str]:
        """Erases an entry, its state and the entries derived from it. Returns their ids: none if it is unknown."""
        self._model.drop_state()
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

    def __deepcopy__(self, _: object) -> Self:
        """Frameworks copy their models and agents. A memory is shared, as a connection is."""
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _ledger(self) -> Ledger:
        return Ledger(self._store, self._namespace)

    def _run(self, settings: Settings, journal: Journal, tools: Sequence[Tool], **options: Any) -> Run:
        """How the adapters and the command enter the loop."""
        return Run(self._store, self._model, settings, journal, tools, **options)

    def _request(self, task: Task, system: str | None, tools: object, depends_on: object) -> tuple[Request, list[Tool]]:
        known = tools_of(tools)
        return Request.of(self._namespace, task, system, [each.schema for each in known], depends_on), known

    def _certify(self, receipt: Receipt, verifier: Verifier, ttl: float | None = None) -> Deposit:
        require_verifier(verifier)
        if receipt.barred:
            return Deposit(Verdict("undecided", receipt.barred), None, f"not deposited: {receipt.barred}")
        verdict = check(verifier, receipt.request.task, receipt.solution)
        voice = self._model.voice(self._store, receipt.request) if verdict and self._model.is_local else None
        receipt = replace(receipt, expires_at=earliest(receipt.expires_at, expiry(ttl)))
        return keep(self._store, receipt, verifier, verdict, voice)
