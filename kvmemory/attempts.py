"""Asks the model until an answer passes: the best example, then the next or none, then sampling with feedback."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import inputs
from .digest import digest
from .recall import find_entry
from .request import Request
from .results import Example
from .store import Store
from .verdict import Verdict, Verifier, check

if TYPE_CHECKING:
    from .episode import Episode, Reply


@dataclass(frozen=True)
class Effort:
    attempts: int
    seed: int
    max_new_tokens: int

    def __post_init__(self) -> None:
        inputs.whole("attempts", self.attempts, 1)
        inputs.whole("seed", self.seed, 0)
        inputs.whole("max_new_tokens", self.max_new_tokens, 1)


@dataclass(frozen=True)
class Attempt:
    number: int
    reply: "Reply"
    verdict: Verdict | None


def make_attempts(
    episode: "Episode",
    store: Store,
    request: Request,
    examples: list[Example],
    verifier: Verifier | None,
    effort: Effort,
) -> Attempt:
    """Returns the first attempt that passes, or the last."""
    greedy = [*examples, None][:2]
    correction = None
    for number in range(1, effort.attempts + 1):
        sampling = number > len(greedy)
        example = greedy[0 if sampling else number - 1]
        # An attempt takes long enough for a version to change, or for the entry to be forgotten.
        entry = example and find_entry(store, request.namespace, example.id)
        if not entry or entry.withheld:
            example = None
        if sampling:
            reply = episode.attempt(
                example, effort.max_new_tokens, int(digest(effort.seed, number)[:15], 16), correction
            )
        else:
            reply = episode.attempt(example, effort.max_new_tokens)
        if verifier is None:
            return Attempt(number, reply, None)
        verdict = Verdict("undecided", reply.flaw) if reply.flaw else check(verifier, request.task, reply.text)
        if reply.example and verdict.status != "undecided":
            store.entries.served(reply.example.id, passed=bool(verdict))
        if verdict:
            break
        if verdict.feedback:
            correction = reply.text, verdict.feedback
    return Attempt(number, reply, verdict)
