"""A family as it is stored, and as it is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Literal

from ..util.digest import digest
from .entry import Approval
from .template import Number, Template

_MOST_FAILED = 256


@dataclass(frozen=True)
class StoredFamily:
    # The first answers. Any others are further bindings that fit as well, and must agree with it on each new instance.
    templates: tuple[Template, ...]
    # The ids of the entries that its guards and its stamps come from. The program is from the first.
    evidence: tuple[str, ...]
    is_fenced: bool
    # Why it no longer answers, or "". Unless it is refuted, a verifier's pass brings it back.
    retired: str = ""
    # Whether an entry has been certified that it gets wrong, so that what replaces it must do better.
    is_refuted: bool = False
    # Hashes of the latest instances whose answers have failed a check. None of those is answered unchecked.
    failed: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return digest(self.evidence[0], list(map(str, self.templates)))[:16]

    def has_failed(self, numbers: Sequence[Number]) -> bool:
        return _hashed(numbers) in self.failed

    def after_failing(self, numbers: Sequence[Number], reason: str) -> "StoredFamily":
        failed = tuple(dict.fromkeys([*self.failed, _hashed(numbers)]))[-_MOST_FAILED:]
        return replace(self, retired=self.retired or reason, failed=failed)

    def after_passing(self, numbers: Sequence[Number]) -> "StoredFamily":
        failed = tuple(instance for instance in self.failed if instance != _hashed(numbers))
        return self if self.is_refuted else replace(self, retired="", failed=failed)

    def solution(self, numbers: Sequence[Number]) -> str:
        code = self.templates[0].filled(numbers)
        fence = "```"
        while fence in code:
            fence += "`"
        return f"{fence}python\n{code}\n{fence}" if self.is_fenced or "```" in code else code


def _hashed(numbers: Sequence[Number]) -> str:
    return digest([number.literal for number in numbers])[:16]


@dataclass(frozen=True)
class Evidence:
    entry_id: str
    task: str
    # Those of the task's that vary, as they were typed.
    numbers: list[str]
    # What its program printed, or else its last message.
    output: str


@dataclass(frozen=True)
class Family:
    id: str
    # Its first wording, with {1} in the place of the task's first value, and so on, where that varies.
    task: str
    # Its program, query or steps, with the slots of that wording.
    program: str
    system: str | None
    # What a new instance must satisfy.
    guards: list[str]
    evidence: list[Evidence]
    stamps: Mapping[str, str]
    status: Literal["fresh", "withheld", "retired"]
    # Why it does not answer, or "".
    reason: str
    wordings: list["Wording"] = field(default_factory=list)
    # Those whose approvals still cover one of its wordings.
    approvals: list[Approval] = field(default_factory=list)

    @property
    def ids(self) -> list[str]:
        """Its own, and those that its program has in other wordings."""
        return list(dict.fromkeys([self.id, *(wording.terms.family for wording in self.wordings)]))

    @property
    def entry_ids(self) -> list[str]:
        return [evidence.entry_id for evidence in self.evidence]

    @property
    def sealed_id(self) -> str:
        return f"{self.id}-{self.seal}"

    @property
    def seal(self) -> str:
        """Changes with anything that an approval would cover."""
        return digest(sorted(astuple(replace(wording.terms, likeness="", spelling="")) for wording in self.wordings))[
            :8
        ]


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What a person agrees to by approving one wording of a family. Apart from the flag, these are hashes."""

    family: str
    wording: str
    # Shared with the answers that have its solution, and with those that have its wording too.
    likeness: str = ""
    spelling: str = ""
    # The kinds of value that its slots take, and the conditions on its results.
    kinds: tuple[str, ...]
    conditions: tuple[str, ...] = ()
    has_side_effects: bool = False


@dataclass(frozen=True)
class Wording:
    """One way to ask for a family's solution. Each has slots and guards of its own."""

    task: str
    # What each slot takes.
    slots: list[str]
    # The program or the query, or a line for each call and one for the last message.
    steps: list[str]
    guards: list[str]
    # Why it has no plan, or "".
    reason: str
    terms: Terms = field(repr=False)
    # Whether it may answer with no verifier.
    is_approved: bool = False
