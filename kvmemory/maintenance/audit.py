"""Proves a graft: the same prompt from stored state and from nothing, with both hashes."""

from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from ..domain.causes import Why, present, sentence
from ..domain.entry import Entry
from ..domain.request import Request
from ..domain.results import Example
from ..knowledge.entries import all_entries
from ..knowledge.examples import find_examples
from ..models.prompts import Coverage, Prompts, reusable
from ..stamps.freshness import Freshness
from ..store import Store
from ..util.progress import working

if TYPE_CHECKING:
    from ..engine.base import Engine


@dataclass(frozen=True)
class Comparison:
    """The hashes are None, and `reason` says why, when there was nothing to graft."""

    task: str
    entry_id: str | None
    prompt_tokens: int = 0
    grafted_tokens: int = 0
    graft_sha256: str | None = None
    cold_sha256: str | None = None
    reason: str = ""
    # The example's own tokens in the prompt, and how many of them were grafted.
    example_tokens: int = 0
    grafted_example_tokens: int = 0

    @property
    def is_short(self) -> bool:
        """Whether it is a graft that covers less than 95% of its example."""
        return Coverage(self.example_tokens, self.grafted_example_tokens).is_short

    @property
    def equal(self) -> bool:
        return self.graft_sha256 == self.cold_sha256


@dataclass(frozen=True)
class Audit:
    comparisons: list[Comparison]

    @property
    def grafted(self) -> int:
        return sum(comparison.grafted_tokens > 0 for comparison in self.comparisons)

    @property
    def different(self) -> int:
        return sum(not comparison.equal for comparison in self.comparisons)

    @property
    def short(self) -> int:
        return sum(comparison.is_short for comparison in self.comparisons)

    @property
    def passed(self) -> bool:
        return self.grafted > 0 and not self.different


def audit_tasks(engine: "Engine", store: Store, requests: list[Request]) -> Audit:
    """Asks each task after its best example."""
    comparisons = []
    with working("Auditing", len(requests)) as advance:
        for request in requests:
            examples = find_examples(store, request, Freshness.of(store, request.namespace))
            if examples.found:
                comparisons.append(_compare(engine, store, request, examples.found[0]))
            else:
                comparisons.append(Comparison(request.task, None, reason=str(examples.lack)))
            advance(1)
    return Audit(comparisons)


def audit_entries(engine: "Engine", store: Store, namespace: str, limit: int) -> Audit:
    """Asks each of the newest fresh entries' own task after it."""
    fresh = (entry for entry in all_entries(store, namespace, for_anyone=True) if not entry.withheld)
    entries = list(islice(fresh, limit))
    comparisons = []
    with working("Auditing", len(entries)) as advance:
        for entry in entries:
            request = Request.of(entry.namespace, entry.task, entry.system, entry.tools, None)
            comparisons.append(_compare(engine, store, request, entry))
            advance(1)
    return Audit(comparisons)


def _compare(engine: "Engine", store: Store, request: Request, example: Entry | Example) -> Comparison:
    """Never builds or repairs state, since that would compare a cold run with itself."""
    from ..engine.base import logits_sha256
    from ..models.graft import StoredStates

    prompts = Prompts(engine.chat, request)
    prefix, prompt = engine.storable(prompts.prefix(example)), prompts.prompt(example)
    if not prefix and prompts.prefix(example):
        reason = engine.inexact or f"the example is shorter than the {engine.grain} tokens stored at a time"
        return Comparison(request.task, example.id, len(prompt), reason=reason)
    if len(prompt) > engine.context_length:
        return Comparison(request.task, example.id, len(prompt), reason="the prompt is longer than the model's context")
    wanted = prefix[: prompts.usable(engine, example, prompt)] if engine.recurrent else prefix
    opening = prompts.opening_snapshot(engine, wanted)
    restored = StoredStates(store, engine, request.namespace).restore(wanted, opening=opening, from_disk=True)
    state = restored.state
    engine.rewind(state, reusable(state.tokens, prompt))
    grafted, bare = len(state), prompts.prompt()
    gap = prompts.why_missing(example, restored.cause) if restored.cause else None
    reason = sentence([*present(gap), *prompts.limits(example, prompt, bare, engine)])
    if not grafted:
        return Comparison(request.task, example.id, len(prompt), reason=reason or str(Why.TEMPLATE_UNSHARED()))
    coverage = prompts.coverage(example, prompt, bare, grafted)
    warm = engine.forward(prompt[grafted:], state)
    cold = engine.forward(prompt, engine.new_state())
    return Comparison(
        request.task,
        example.id,
        len(prompt),
        grafted,
        logits_sha256(warm),
        logits_sha256(cold),
        reason,
        coverage.tokens,
        coverage.grafted,
    )
