"""The memory's public face. The way of one task is in loop.py."""

import copy
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from .documents.adding import add_document
from .documents.search import find_passages
from .domain import inputs
from .domain.document import Added, Document, checked_name
from .domain.entry import Entry
from .domain.errors import InputError, unknown_entry
from .domain.family import Family
from .domain.messages import Json
from .domain.receipt import Receipt
from .domain.request import Request, Task, with_own_ids
from .domain.results import Deposit, Recall, Result, sentence
from .domain.settings import Extract, Policy, Settings
from .domain.verdict import Verdict, Verifier
from .domain.verifier import check, require_verifier
from .families.answering import as_judged
from .families.listing import list_families
from .knowledge.deposit import keep, recertify, reject
from .knowledge.recall import find_entry, find_examples, find_replay, standing
from .knowledge.stats import Ledger, Stats
from .loop.episode import Journal
from .loop.run import Run
from .loop.waiting import Paused
from .maintenance.archive.exporting import Exported, export
from .maintenance.archive.importing import Imported, import_archive
from .maintenance.audit import Audit, audit_entries, audit_tasks
from .maintenance.gc import Collected, collect
from .maintenance.warm import Warmed, warm
from .models.hosted import Hosted
from .models.lazy import LazyModel
from .stamps.freshness import Freshness
from .stamps.lookups import is_looked_up, retaken
from .store import Store
from .store.damage import Check
from .store.eraser import Erased
from .tools.declarations import Reading, tell
from .tools.schemas import Tool, tools_of
from .tools.scopes import namespace_in_scope, nested
from .util.work import finish

if TYPE_CHECKING:
    from .engine.base import Engine

_BATCH = 50


class Memory:
    """Certified solutions in a folder, or in PostgreSQL for many machines. Safe across threads and processes."""

    def __init__(
        self,
        store: str | os.PathLike[str],
        model: "str | os.PathLike[str] | Engine | None" = None,
        *,
        namespace: str = "default",
        disk_budget: int | None = None,
        families: str = "verified",
        base_url: str | None = None,
        blocks: str | None = None,
        client: Any = None,
        api_key: str | None = None,
        engine_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._policy = Policy(families)
        self._namespace = inputs.name("The namespace", namespace)
        budget = None if disk_budget is None else min(inputs.whole("disk_budget", disk_budget, 0), 2**62)
        self._store = Store(store, budget, blocks)
        if api_key is not None and base_url is None:
            raise InputError("api_key is the key for base_url. Give that too, or leave api_key out.")
        hosted = None if base_url is None and client is None else Hosted(model, base_url, client, api_key)
        self._model = LazyModel(model, hosted, engine_options)
        self._store.after_erasures(self._model.drop_state)
        self._paused = Paused()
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
        """Answers by replay or by a family, or has the model try and deposits what passes. Else the last attempt."""
        settings = Settings(verifier, depends_on, None, ttl, attempts, seed, max_new_tokens, extract)
        request, known = self._request(task, system, tools, depends_on)
        messages = with_own_ids(request, task)
        run = self._run(settings, self._paused.journal_for(request, messages), known, forgiving=False)
        result = finish(run.step(messages))
        if result.tool_calls:  # Each call of solve is a whole run, so the next will not count this one.
            run.count(result)
            self._paused.keep(run.journal)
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
        request = replace(request, stamps=retaken(request.stamps))
        freshness = Freshness(self._store, self._here, request.stamps, tools=known)
        freshness.publish()
        entry, reason = find_replay(self._store, request, freshness)
        examples, no_example = find_examples(self._store, request, freshness)
        freshness.publish()
        passages = find_passages(self._store, self._here, request.task, stamps=request.stamps)
        return Recall(entry.solution if entry else None, examples, sentence(reason, no_example), passages)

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
        request, solution = self._request(task, system, tools, depends_on)[0], inputs.text("The solution", solution)
        ttl = None if ttl is None else inputs.seconds("ttl", ttl)
        require_verifier(verifier)
        receipt = Receipt(request, solution, began_at=self._store.now(), ttl=ttl)
        with nested(Settings(), request.namespace):
            verdict = check(verifier, request.task, solution)
        return self._keep(replace(receipt, expires_at=self._store.expiry(ttl)), verifier, verdict)

    def certify(self, receipt: Json | str, *, verifier: Verifier) -> Deposit:
        """Certifies a result by its receipt, and stores it with its stamps as they were read, in its own namespace.

        On a fail, it withholds the entry or the family that gave that answer.
        """
        read = Receipt.read(receipt)
        if self._namespace not in ("default", read.request.namespace):
            raise InputError(
                f"The receipt is from another namespace than {self._namespace!r}. Certify it in the one that made it."
            )
        require_verifier(verifier)
        if read.barred:
            return Deposit(Verdict("undecided", read.barred), None, f"not deposited: {read.barred}")
        with nested(Settings(), read.request.namespace):
            verdict = check(verifier, read.request.task, as_judged(read, verifier))
        if verdict.status == "fail":
            return reject(self._store, read, verifier, verdict)
        return self._keep(read, verifier, verdict, is_late=True)

    def recertify(
        self,
        entry_id: str,
        *,
        verifier: Verifier,
        depends_on: Mapping[str, str] | None = None,
        ttl: float | None = None,
    ) -> Deposit:
        """Checks a stored solution again. On a pass, its stamps move to the current versions and its ttl restarts."""
        require_verifier(verifier)
        named, ttl = inputs.stamps(depends_on), None if ttl is None else inputs.seconds("ttl", ttl)
        if (entry := self.entry(entry_id)) is None:
            raise unknown_entry(entry_id)
        with nested(Settings(), entry.namespace):
            return recertify(self._store, entry, verifier, named, ttl)

    def add_document(self, name: str, text: str) -> Added:
        """Keeps a text to ask questions of. It replaces one of the same name, and withholds what derives from that."""
        return add_document(self._store, self._here, name, text)

    def ask(
        self,
        question: str,
        *,
        verifier: Verifier | None = None,
        attempts: int = 3,
        seed: int = 0,
        max_new_tokens: int = 512,
    ) -> Result:
        """Has the model answer from the part of a document that fits best, which is the result's `sources`."""
        settings = Settings(verifier, None, None, None, attempts, seed, max_new_tokens)
        sources = find_passages(self._store, self._here, inputs.text("The question", question), 1)
        if not sources:
            result = self.solve(
                question, verifier=verifier, attempts=attempts, seed=seed, max_new_tokens=max_new_tokens
            )
            return replace(
                result, reason=sentence("no document has any of the question's telling words", result.reason)
            )
        (source,) = sources
        request = Request.of(self._here, question, source.part.prompt, None, source.stamp)
        tell(Reading(dict(source.stamp)))  # A tool that asks has read the document.
        run = self._run(settings, Journal(request), (), forgiving=False, part=source.id)
        result = finish(run.step(request.messages))
        found = f"the source is {source.name!r} from line {source.line} (score {source.score:.2f})"
        return replace(result, reason=sentence(found, result.reason), sources=sources)

    def set_version(self, key: str, version: str) -> None:
        """Publishes a dependency's current version. Entries stamped with any other are withheld."""
        key, version = inputs.name("The key", key), inputs.name("The version", version)
        if is_looked_up(key) or self._store.documents.stamped(self._here, key):
            raise InputError(f"The version of {key} is looked up on every read, so it cannot be set.")
        with self._store.writing():
            self._store.versions.publish(self._here, key, version)
            # A tenant's tool that changes what the shared entries rest on must retire those too.
            if self._here != self._namespace and self._store.versions.latest(self._namespace, key):
                self._store.versions.publish(self._namespace, key, version)

    def forget(self, entry_id: str) -> list[str]:
        """Erases an entry, its state and the entries derived from it. Returns their ids: none if it is unknown."""
        self._model.drop_state()
        return self._store.eraser.forget(self._here, inputs.name("The entry id", entry_id))

    def forget_document(self, name: str) -> list[str] | None:
        """Erases a document, its state and the entries derived from it. Returns their ids, or None if it is unknown."""
        self._model.drop_state()
        return self._store.eraser.forget_document(self._here, checked_name(name))

    def erase_namespace(self) -> Erased:
        """Erases all that this namespace has: entries, documents, versions, state and statistics."""
        self._model.drop_state()
        return self._store.eraser.erase_namespace(self._here)

    def pin(self, entry_id: str, pinned: bool = True) -> None:
        """Keeps an entry's state from being evicted, or lets it be again."""
        entry_id, pinned = inputs.name("The entry id", entry_id), inputs.flag("pinned", pinned)
        if not self._store.entries.pin(self._here, entry_id, pinned):
            raise unknown_entry(entry_id)
        self._store.hold_budget()

    def warm(self, *, all_namespaces: bool = False) -> Warmed:
        """Builds the model's state for this namespace's entries and documents, as far as the disk budget allows."""
        self._store.require_existing()
        namespaces = self.namespaces() if inputs.flag("all_namespaces", all_namespaces) else [self._here]
        engine = self._model.engine("State is built by a model")
        return sum((warm(engine, self._store, each) for each in namespaces), Warmed())

    def gc(self, *, other_models: bool = False) -> Collected:
        """Reclaims space in the whole store. No entry or document is removed."""
        if not inputs.flag("other_models", other_models):
            return collect(self._store, None)
        return collect(self._store, self._model.engine("One model's state is to be kept").fingerprint)

    def check(self, *, repair: bool = True) -> Check:
        """Reads the whole store, reports any damage, and repairs all but that to text."""
        return self._store.check(inputs.flag("repair", repair))

    def export_archive(self, path: str | os.PathLike[str], *, state: bool = False) -> Exported:
        """Writes this namespace to a file."""
        return export(self._store, self._here, inputs.path("The archive", path), inputs.flag("state", state))

    def import_archive(
        self, path: str | os.PathLike[str], *, namespace: str | None = None, state: bool = True
    ) -> Imported:
        """Reads an export, on the sender's word. Unless a namespace was named, into the one that it came from."""
        if namespace is None and (self._is_view or self._here != "default"):
            namespace = self._here
        namespace = None if namespace is None else inputs.name("The namespace", namespace)
        return import_archive(self._store, namespace, inputs.path("The archive", path), inputs.flag("state", state))

    def using(self, namespace: str) -> Self:
        """The same memory under another namespace, sharing its engine and its connection."""
        view = copy.copy(self)
        view._namespace, view._is_view = inputs.name("The namespace", namespace), True
        return view

    def entry(self, entry_id: str) -> Entry | None:
        return find_entry(self._store, self._here, inputs.name("The entry id", entry_id))

    def entries(self) -> Iterator[Entry]:
        """Every entry of the namespace, newest first, withheld ones included."""
        return self._entries(for_anyone=False)

    def families(self) -> list[Family]:
        """Every family of the namespace, newest first, withheld and retired ones included."""
        return list_families(self._store, self._here)

    def documents(self) -> list[Document]:
        return self._store.documents.all(self._here)

    def namespaces(self) -> list[str]:
        return self._store.namespaces()

    def stats(self) -> Stats:
        return self._ledger.read()

    def audit(self, tasks: Sequence[Task] = (), *, system: str | None = None, limit: int = 20) -> Audit:
        """Runs prompts from stored state and cold, and compares their logits. Writes nothing.

        Each task is asked after its best example. Without tasks, the newest entries are asked their own.
        """
        tasks = [tasks] if isinstance(tasks, str) else tasks
        requests = [Request.of(self._here, task, system, None, None) for task in tasks]
        limit = min(inputs.whole("limit", limit, 1), sys.maxsize)
        engine = self._model.engine("An audit runs the model")
        if requests:
            return audit_tasks(engine, self._store, requests)
        fresh = (entry for entry in self._entries(for_anyone=True) if not entry.withheld)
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

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self._store.announce_budget()
        self.close()

    @property
    def _here(self) -> str:
        """Inside another namespace's tool, verifier or `per_call`, a memory that names none of its own is in that."""
        return self._namespace if self._is_view or self._namespace != "default" else namespace_in_scope()

    @property
    def _ledger(self) -> Ledger:
        return Ledger(self._store, self._here)

    def _run(self, settings: Settings, journal: Journal, tools: Sequence[Tool], **options: Any) -> Run:
        """How the adapters and the command enter the loop."""
        options.setdefault("policy", self._policy)
        return Run(self._store, self._model, settings, journal, tools, **options)

    def _on(self, store: Store) -> Self:
        """The same model and choices on another store, which is the caller's to close."""
        view = self.using(self._here)
        view._store = store
        return view

    def _request(self, task: Task, system: str | None, tools: object, depends_on: object) -> tuple[Request, list[Tool]]:
        known = tools_of(tools)
        return Request.of(self._here, task, system, [each.schema for each in known], depends_on), known

    def _entries(self, for_anyone: bool) -> Iterator[Entry]:
        store, namespace = self._store, self._here
        ids = store.entries.ids(namespace)
        batches = (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))
        return (entry for batch in batches for entry in standing(store, namespace, batch, for_anyone=for_anyone))

    def _keep(self, receipt: Receipt, verifier: Verifier, verdict: Verdict, *, is_late: bool = False) -> Deposit:
        """With the state of this memory's own model, whoever found the solution."""
        voice = self._model.voice(self._store, receipt.request) if verdict and self._model.is_local else None
        return keep(self._store, receipt, verifier, verdict, voice, self._policy, is_late=is_late)
