"""The choices that one call of the loop is made with."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypedDict

from . import inputs
from .errors import InputError
from .results import Transcript
from .verdict import Verifier
from .verifier import require_verifier

Extract = Callable[[Transcript], str | None]
OnUnverified = Literal["return", "raise"]
Examples = Literal["auto", 0, 1]

ATTEMPTS = 3
MAX_PENDING = 10_000
PENDING_TTL = 30 * 86_400
MAX_NEW_TOKENS = 512


class Choices(TypedDict, total=False):
    """The keywords of every adapter, and of each of its calls."""

    verifier: Verifier | None
    depends_on: Mapping[str, str] | None
    namespace: str | None
    ttl: float | None
    attempts: int
    seed: int
    max_new_tokens: int
    extract: Extract | None
    on_unverified: OnUnverified
    examples: Examples | None
    system_key: str | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The choices of one call.

    - `verifier` certifies the answer. Without one, entries are recalled and nothing is deposited.
    - `namespace` says whose entries these are. None is the memory's own.
    - `depends_on` has stamps, besides those that tools report, and `ttl` is how many seconds the entry is served.
    - `attempts` is the most answers to try, and `seed` seeds those that sample.
    - `max_new_tokens` is the longest reply of the memory's own model.
    - `extract` is given a transcript with `task`, `text`, `steps` and `messages`, and returns the text to verify and
      store. If it returns nothing or raises, the verdict is undecided. Where that text was an argument of a tool call,
      the example shows that call and its result.
    - `on_unverified` is "return" for the last attempt with its verdict, or "raise" for an `UnverifiedError` whose
      `result` is that attempt.
    - `examples` is 0 for none, 1 for the best wherever there is one, or "auto" for as long as that pays. None leaves it
      to the memory.
    - `system_key` names the system prompt in the task's key, for a prompt that holds the date or the time.
    """

    verifier: Verifier | None = None
    depends_on: Mapping[str, str] | None = None
    namespace: str | None = None
    ttl: float | None = None
    attempts: int = ATTEMPTS
    seed: int = 0
    max_new_tokens: int = MAX_NEW_TOKENS
    extract: Extract | None = None
    on_unverified: OnUnverified = "return"
    examples: Examples | None = None
    system_key: str | None = None

    def __post_init__(self) -> None:
        inputs.stamps(self.depends_on)
        inputs.whole("attempts", self.attempts, 1)
        inputs.whole("seed", self.seed, 0)
        inputs.whole("max_new_tokens", self.max_new_tokens, 1)
        if self.namespace is not None:
            inputs.name("The namespace", self.namespace)
        if self.ttl is not None:
            inputs.seconds("ttl", self.ttl)
        if self.verifier is not None:
            require_verifier(self.verifier)
        if self.extract is not None and not callable(self.extract):
            raise InputError(f"extract is {reprlib.repr(self.extract)}. Give a function from a transcript to text.")
        if self.on_unverified not in ("return", "raise"):
            raise InputError(f"on_unverified is {reprlib.repr(self.on_unverified)}. Use 'return' or 'raise'.")
        if self.examples is not None:
            _require_examples(self.examples)
        if self.system_key is not None:
            inputs.name("system_key", self.system_key)

    def but(self, choices: Mapping[str, Any] | None) -> "Settings":
        """With a call's own choices. None leaves one as it is, and stamps add to those that are there."""
        if not isinstance(choices, Mapping | None):
            raise InputError(f"The choices for kvmemory are {reprlib.repr(choices)}. Give a dict.")
        if not choices:
            return self
        if unknown := choices.keys() - set(NAMES):
            raise InputError(f"There is no choice {min(map(str, unknown))!r}. The choices are {', '.join(NAMES)}.")
        given = {name: value for name, value in choices.items() if value is not None}
        if "depends_on" in given:
            given["depends_on"] = {**(self.depends_on or {}), **inputs.stamps(given["depends_on"])}
        return replace(self, **given) if given else self


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What the memory itself may do in a call. No adapter's caller chooses these."""

    families: str = "verified"
    # Whether a plan may propose a call of a tool that is not declared pure or read_only.
    plan_writes: bool = False
    # Whether a verdict goes on the record of its example.
    judges_examples: bool = True
    # For scoring: a replay or a family's answer stands whatever its verdict, and is neither withheld nor retired.
    is_scored: bool = False
    examples: Examples = "auto"
    review: bool = False
    approvers: int = 1
    max_pending: int = MAX_PENDING
    pending_ttl: float = PENDING_TTL
    # The share of hits on which the model is asked all the same. With 1, the memory changes nothing at all.
    shadow: float = 0

    @property
    def is_shadow(self) -> bool:
        return self.shadow == 1

    def __post_init__(self) -> None:
        _require_examples(self.examples)
        inputs.flag("review", self.review)
        inputs.whole("approvers", self.approvers, 1, 100)
        inputs.whole("max_pending", self.max_pending, 1, 1_000_000)
        inputs.seconds("pending_ttl", self.pending_ttl)
        if not isinstance(self.shadow, int | float) or not 0 <= self.shadow <= 1:
            raise InputError(f"shadow is {reprlib.repr(self.shadow)}. Give True, False, or a share such as 0.02.")
        inputs.flag("plan_writes", self.plan_writes)
        if self.families not in ("verified", "always", "off"):
            raise InputError(f"families is {self.families!r}. Use 'verified', 'always' or 'off'.")


def _require_examples(given: object) -> None:
    if given not in ("auto", 0, 1):
        raise InputError(f"examples is {reprlib.repr(given)}. Use 'auto', 0 for none, or 1 for the best.")


NAMES = tuple(choice.name for choice in fields(Settings))
