"""The memory's public face. Each method checks its arguments and hands over to a floor below."""

import copy
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from .documents.adding import add_document
from .documents.search import find_passages
from .domain import inputs
from .domain.answer_ids import AnswerId
from .domain.document import Added, Document, checked_name
from .domain.entry import Entry
from .domain.errors import InputError, unknown_entry
from .domain.family import Family
from .domain.messages import Json
from .domain.receipt import Receipt
from .domain.request import Request, Task
from .domain.results import Deposit, Recall, Result
from .domain.review import Decided, Pending, Revoked
from .domain.settings import ATTEMPTS, MAX_NEW_TOKENS, MAX_PENDING, PENDING_TTL, Examples, Extract, Policy, Settings
from .domain.verdict import Verifier
from .domain.verifier import require_verifier
from .families.listing import list_families
from .families.shelf import drop_examined
from .knowledge import review
from .knowledge.approving import revoke
from .knowledge.deposit import deposit_supplied
from .knowledge.entries import all_entries, find_entry
from .knowledge.later_checks import certify, recertify
from .knowledge.pending import list_pending
from .knowledge.prices import GivenPrices, Prices
from .knowledge.recall import NOTHING, recall
from .knowledge.resources import Resources
from .knowledge.review_targets import Reviewable
from .knowledge.stats import Since, Stats, read_stats
from .knowledge.why import Explanation, explain_answer, explain_task
from .loop.runtime import Runtime
from .loop.solve_and_ask import ask, solve
from .loop.waiting import Waiting
from .maintenance.archive.exporting import Exported, export
from .maintenance.archive.importing import Imported, import_archive
from .maintenance.audit import Audit, audit_entries, audit_tasks
from .maintenance.gc import Collected, collect
from .maintenance.warm import Warmed, warm
from .models.endpoint import Endpoint
from .models.hosted import Hosted
from .models.lazy import LazyModel
from .stamps.lookups import retaken
from .stamps.versions import set_version
from .store import Store
from .store.damage import Check
from .store.eraser import Erased
from .tools.scopes import namespace_in_scope
from .tools.tool import Tool, tools_of

if TYPE_CHECKING:
    from .engine.base import Engine


class Memory:
    """Certified solutions, in a folder or in PostgreSQL for many machines.

    It is a context manager, and is safe across threads and processes. A forked child can go on using it.

    - `store` is a folder, which the first write creates, or the PostgreSQL URL of a fleet. `blocks` is the
      `s3://bucket/prefix` that holds a fleet's state.
    - `model` is what `load_engine` takes, or an engine. It loads on first need, with that call's `engine_options`,
      so a replay never loads it. Without one, everything works but `audit`, `warm`, and a `solve` or `ask` that misses.
    - `base_url` or `client` makes `model` the name of a hosted model. `api_key` is the key for `base_url`.
    - `namespace` says whose memory this is. Namespaces share no entries, documents, versions, state or statistics, and
      none affects another's ranking. They do share the disk budget.
    - `disk_budget` is the most bytes of state to store. The default is what the store was last given, else 10 GiB.
    - `families` says when a family answers: "verified" if the call has a verifier, "always", or "off".
    - `plan_writes` lets a family also propose calls of tools that are not declared `pure` or `read_only`.
    - `examples` is 0 for none, 1 for the best wherever there is one, or "auto" for as long as that pays.
    - `review` keeps answers that nothing could certify until a person decides. An answer or a family needs so many
      different `approvers`. A namespace keeps the latest `max_pending` of them, each for `pending_ttl` seconds.
    - `shadow` is True to change no prompt and no answer, and only compare, or the share of hits to spot-check.
    - `prices` are for a million tokens, as in `{"gpt-4o": {"input": 2.5, "cached": 1.25, "output": 10}}`.
    """

    def __init__(
        self,
        store: str | os.PathLike[str],
        model: "str | os.PathLike[str] | Engine | None" = None,
        *,
        namespace: str = "default",
        disk_budget: int | None = None,
        families: str = "verified",
        plan_writes: bool = False,
        examples: Examples = "auto",
        review: bool = False,
        approvers: int = 1,
        max_pending: int = MAX_PENDING,
        pending_ttl: float = PENDING_TTL,
        shadow: float = False,
        prices: GivenPrices | None = None,
        base_url: str | None = None,
        blocks: str | None = None,
        client: Any = None,
        api_key: str | None = None,
        engine_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._policy = Policy(
            families=families,
            plan_writes=plan_writes,
            examples=examples,
            review=review,
            approvers=approvers,
            max_pending=max_pending,
            pending_ttl=pending_ttl,
            shadow=shadow,
        )
        self._prices = Prices(prices)
        self._namespace = inputs.name("The namespace", namespace)
        budget = None if disk_budget is None else min(inputs.whole("disk_budget", disk_budget, 0), 2**62)
        self._store = Store(store, budget, blocks)
        if api_key is not None and base_url is None:
            raise InputError("api_key is the key for base_url. Give that too, or leave api_key out.")
        hosted = None if base_url is None and client is None else Hosted(Endpoint(model, base_url, client, api_key))
        self._model = LazyModel(model, hosted, engine_options)
        self._store.after_erasures(self._model.drop_state)
        self._waiting_solves = Waiting()
        self._waiting_turns = Waiting()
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
        attempts: int = ATTEMPTS,
        seed: int = 0,
        max_new_tokens: int = MAX_NEW_TOKENS,
        extract: Extract | None = None,
        examples: Examples | None = None,
        system_key: str | None = None,
    ) -> Result:
        """Answers by replay or by a family, or asks the model and deposits what passes.

        `task` is a string, or a list of messages in OpenAI's form. `tools` are JSON schemas or typed functions. The
        model is shown them, and the calls are left to you. `kvmemory.loop.Settings` explains the other arguments.

        If no attempt passes, the last is returned. Without a verifier there is one attempt, and nothing is deposited.

        A call that goes on after tool results is known by the ids of its tool calls. It keeps its example, and a local
        model's state: that waits in RAM for up to 64 episodes and 16,384 tokens besides the newest. After a call of an
        undeclared tool, a retry may reword the answer but call no tool.
        """
        settings = Settings(
            verifier=verifier,
            depends_on=depends_on,
            ttl=ttl,
            attempts=attempts,
            seed=seed,
            max_new_tokens=max_new_tokens,
            extract=extract,
            examples=examples,
        )
        request, known = self._request(task, system, tools, depends_on, system_key)
        return solve(self.resources, self._waiting_solves, request, task, known, settings)

    def recall(
        self,
        task: Task,
        *,
        system: str | None = None,
        tools: Sequence[Json | Callable[..., Any]] | None = None,
        depends_on: Mapping[str, str] | None = None,
        system_key: str | None = None,
    ) -> Recall:
        """Asks no model. Returns a replay's `answer` or None, and up to three `examples` and three `passages`.

        With `shadow=True` it gives only the passages.
        """
        request, known = self._request(task, system, tools, depends_on, system_key)
        found = NOTHING if self._policy.is_shadow else recall(self._store, request, known)
        return Recall(
            answer=found.entry.solution if found.entry else None,
            examples=found.examples,
            passages=find_passages(self._store, self._here, request.task, stamps=retaken(request.stamps)),
            causes=found.causes,
        )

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
        system_key: str | None = None,
    ) -> Deposit:
        """Certifies a solution, then stores it. `entry_id` is None unless it was stored.

        With a local model it builds the solution's state now, and else the first use does. It replaces earlier entries
        for the same task that have the same stamps, or only some of them. Those stay in the store, withheld.
        """
        request, known = self._request(task, system, tools, depends_on, system_key)
        solution = inputs.text("The solution", solution)
        ttl = None if ttl is None else inputs.seconds("ttl", ttl)
        require_verifier(verifier)
        return deposit_supplied(self.resources, request, solution, verifier, ttl, known)

    def certify(self, receipt: Json | str, *, verifier: Verifier) -> Deposit:
        """Certifies an earlier result by its receipt, which may be JSON text.

        A pass deposits the answer, unless its task or namespace has been erased since, or another answer has been
        certified since. An entry that is served already stays as it is. A fail withholds the entry or the family that
        gave the answer.

        The receipt holds the stamps as they were read and the lifetime as it then ran, so an answer can be stale on
        arrival. The entry goes to the receipt's namespace. A memory that names a namespace refuses another's receipt.
        """
        read = Receipt.read(receipt)
        if self._namespace not in ("default", read.request.namespace):
            raise InputError(
                f"The receipt is from another namespace than {self._namespace!r}. Certify it in the one that made it."
            )
        require_verifier(verifier)
        return certify(self.resources, read, verifier)

    def recertify(
        self,
        entry_id: str,
        *,
        verifier: Verifier,
        depends_on: Mapping[str, str] | None = None,
        ttl: float | None = None,
    ) -> Deposit:
        """Checks a stored solution again, with no model. A fail withholds the entry, whatever its stamps.

        On a pass, its stamps move to the versions that were current when the check began, or to those in `depends_on`,
        and its lifetime starts again. It keeps its id, its state and the tool results that it shows, and what derives
        from it is served again.

        A key with several versions in use keeps its own. A tool's stamps do not move, since no check of an answer shows
        that a changed tool may still be skipped. An entry whose file or package is missing is refused.
        """
        require_verifier(verifier)
        named = inputs.stamps(depends_on)
        ttl = None if ttl is None else inputs.seconds("ttl", ttl)
        entry = self.entry(entry_id)
        if entry is None:
            raise unknown_entry(entry_id)
        return recertify(self._store, entry, verifier, named, ttl)

    def pending(self, limit: int | None = None) -> list[Pending]:
        """What waits for a person: disagreements, and then the answers and families that would save most."""
        limit = None if limit is None else inputs.whole("limit", limit, 1, 10**9)
        return list_pending(self._store, self._here, review.policy_in(self.resources, self._here), limit)

    def approve(self, id: Reviewable, *, by: str, overrule: bool = False) -> Decided:
        """Approves an answer, an entry or a family, by its id or as it was listed.

        An answer is deposited under the stamps that it was made with. A family then answers with no verifier. What has
        been rejected, has failed a check or has been corrected is refused, unless the approval is to `overrule` that.
        """
        by, overrule = inputs.name("by", by), inputs.flag("overrule", overrule)
        return review.approve(self.resources, self._here, id, by, overrules=overrule)

    def reject(self, id: Reviewable, *, by: str, correction: str | None = None) -> Decided:
        """Withholds whatever gave this answer, and the families that rest on it. No verifier undoes that.

        A `correction` takes the answer's place, under the same stamps, once it has enough approvers.
        """
        correction = None if correction is None else inputs.text("The correction", correction)
        return review.reject(self.resources, self._here, id, inputs.name("by", by), correction)

    def revoke(self, by: str) -> Revoked:
        """Takes back one person's approvals and corrections in this namespace, and withholds what they let in."""
        return revoke(self._store, self._here, inputs.name("by", by))

    def why(
        self,
        task: Task,
        *,
        system: str | None = None,
        tools: Sequence[Json | Callable[..., Any]] | None = None,
        depends_on: Mapping[str, str] | None = None,
        system_key: str | None = None,
    ) -> Explanation:
        """For a task or an `answer_id`: the causes of its route, and how it differs from the nearest entry."""
        if isinstance(task, str) and (answer_id := AnswerId.read(task.strip())):
            return explain_answer(self._store, self._here, answer_id)
        return explain_task(self._store, *self._request(task, system, tools, depends_on, system_key), self._policy)

    def add_document(self, name: str, text: str) -> Added:
        """Keeps a text to ask questions of, and needs no model.

        It replaces one of the same name, and withholds what derives from that. Line ends, Unicode composition and a
        byte order mark make no difference. Its version is the SHA-256 of its text, and cannot be set.
        """
        return add_document(self._store, self._here, name, text)

    def ask(
        self,
        question: str,
        *,
        verifier: Verifier | None = None,
        attempts: int = ATTEMPTS,
        seed: int = 0,
        max_new_tokens: int = MAX_NEW_TOKENS,
    ) -> Result:
        """Has the model answer from the part of a document that fits best, which is the result's `sources`.

        The part goes into the system prompt, and no example is given. The model's context must hold it, the question
        and the reply. If no part has any of the question's words, it is solved as it is. A certified answer replays for
        the same question and part.
        """
        settings = Settings(verifier=verifier, attempts=attempts, seed=seed, max_new_tokens=max_new_tokens)
        return ask(self.resources, self._here, inputs.text("The question", question), settings)

    def set_version(self, key: str, version: str) -> None:
        """Publishes a dependency's current version. Entries stamped with any other are withheld.

        Inside another namespace's tool, it also reaches this memory's own namespace if that has the key.
        """
        key = inputs.name("The key", key)
        version = inputs.name("The version", version)
        set_version(self._store, self._here, key, version, shared=self._namespace)

    def forget(self, entry_id: str) -> list[str]:
        """Erases an entry, its state and the entries derived from it. Returns their ids: none if it is unknown.

        It also erases the answers to its task that were kept for review, and takes an `answer_id` too.
        """
        self._drop_copies()
        if answer_id := AnswerId.read(inputs.name("The entry id", entry_id)):
            return review.forget(self._store, self._here, answer_id)
        return self._store.eraser.forget(self._here, entry_id)

    def forget_document(self, name: str) -> list[str] | None:
        """Erases a document, its state and the entries derived from it. Returns their ids, or None if it is unknown."""
        self._drop_copies()
        return self._store.eraser.forget_document(self._here, checked_name(name))

    def erase_namespace(self) -> Erased:
        """Erases all that this namespace has: entries, documents, versions, state and statistics."""
        self._drop_copies()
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
        return sum((warm(engine, self._store, namespace) for namespace in namespaces), Warmed())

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
        view: Self = copy.copy(self)
        view._namespace = inputs.name("The namespace", namespace)
        view._is_view = True
        return view

    def entry(self, entry_id: str) -> Entry | None:
        """With `withheld` set to the reason if it is not served. None if this namespace has no such entry."""
        return find_entry(self._store, self._here, inputs.name("The entry id", entry_id))

    def entries(self) -> Iterator[Entry]:
        """Every entry of the namespace, newest first, withheld ones included."""
        return all_entries(self._store, self._here)

    def families(self) -> list[Family]:
        """Every family of the namespace, newest first, withheld and retired ones included."""
        return list_families(self._store, self._here, self._policy.approvers)

    def documents(self) -> list[Document]:
        return self._store.documents.all(self._here)

    def namespaces(self) -> list[str]:
        return self._store.namespaces()

    def stats(self, since: Since | None = None, *, prices: GivenPrices | None = None) -> Stats:
        """Calls, tokens, seconds and money, by route and by day. Savings are net of what the memory cost.

        `since` is a span such as "7d", a date or a time. Counts are kept by the day in UTC, so its whole day counts.
        """
        return read_stats(self._store, self._here, since, self._prices if prices is None else Prices(prices))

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
        return audit_entries(engine, self._store, self._here, limit)

    @property
    def namespace(self) -> str:
        return self._namespace

    @property
    def runtime(self) -> Runtime:
        """What an adapter runs episodes on."""
        return Runtime(self.resources, self._namespace, self._waiting_turns)

    @property
    def resources(self) -> Resources:
        """Its store and its model, for the command, batch jobs and benchmarks. They may change in any release."""
        return Resources(store=self._store, model=self._model, policy=self._policy)

    def close(self) -> None:
        """Releases the connection and the model. A later call opens them again. A view from `using` owns neither."""
        if not self._is_view:
            self._model.pace.wait_for_readers()
            self._store.close()
            self._model.unload()
            drop_examined(self._store)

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

    def _drop_copies(self) -> None:
        self._model.drop_state()
        drop_examined(self._store)

    def _request(
        self, task: Task, system: str | None, tools: object, depends_on: object, system_key: object
    ) -> tuple[Request, list[Tool]]:
        known = tools_of(tools)
        return Request.of(self._here, task, system, [tool.schema for tool in known], depends_on, system_key), known
