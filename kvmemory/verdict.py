"""What a verifier says, who said it, and how one is run."""

import inspect
import logging
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, Literal

from . import inputs
from .digest import digest
from .errors import InputError

logger = logging.getLogger("kvmemory")


@dataclass(frozen=True)
class Verdict:
    """Only a pass is truthy. `reason` is for people, and only `feedback` reaches the model."""

    status: Literal["pass", "fail", "undecided"]
    reason: str = ""
    feedback: str = ""
    output: str | None = None
    depends_on: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if self.status not in ("pass", "fail", "undecided"):
            raise InputError(f"A verdict's status is {self.status!r}. Use 'pass', 'fail' or 'undecided'.")
        inputs.text("A verdict's reason", self.reason, blank=True)
        inputs.text("A verdict's feedback", self.feedback, blank=True)
        if self.output is not None:
            inputs.text("A verdict's output", self.output, blank=True)
        inputs.stamps(self.depends_on)

    def __bool__(self) -> bool:
        return self.status == "pass"

    def __str__(self) -> str:
        return f"{self.status} ({self.reason})" if self.reason else self.status


Verifier = Callable[[str, str], Verdict | bool]


@dataclass(frozen=True)
class Identity:
    """Two verifiers with one identity give the same verdicts. Without `settings`, nothing is promised."""

    kind: str
    version: str = ""
    settings: str | None = None

    @classmethod
    def of(cls, verifier: Verifier) -> "Identity":
        declared = getattr(verifier, "identity", None)
        if isinstance(declared, Identity):
            return declared
        named = verifier if hasattr(verifier, "__qualname__") else type(verifier)
        return cls(f"{named.__module__}.{named.__qualname__}")

    @classmethod
    def declare(cls, verifier: object, owner: type, kind: str, version: str, *settings: object) -> "Identity":
        if type(verifier) is not owner:  # A subclass may have rules and settings of which its parent knows nothing.
            return cls(f"{type(verifier).__module__}.{type(verifier).__qualname__}")
        return cls(kind, version, digest(*settings))

    def around(self, inner: "Identity") -> "Identity":
        settings = self.settings and inner.settings and digest(self.settings, inner.settings)
        version = f"{self.version}({inner.version})" if inner.version else self.version
        return Identity(f"{self.kind}({inner.kind})", version, settings)

    def vouches_for(self, other: "Identity") -> bool:
        return self.settings is not None and self == other

    def __str__(self) -> str:
        return f"{self.kind}, version {self.version}" if self.version else self.kind


def require_verifier(verifier: object) -> None:
    if isinstance(verifier, type) or not callable(verifier):
        raise InputError(
            f"The verifier is {reprlib.repr(verifier)}. Give AnswerKey('42'), say, or a function (task, solution)."
        )


def check(verifier: Verifier, task: str, solution: str) -> Verdict:
    """Runs a verifier. One that crashes or answers oddly has decided nothing."""
    try:
        answer: object = verifier(task, solution)
    except (Exception, SystemExit) as error:
        logger.warning("The verifier %s raised %r", Identity.of(verifier), error, exc_info=True)
        return Verdict("undecided", f"the verifier raised {repr(error)[:500]}")
    if isinstance(answer, Verdict):
        return answer
    if isinstance(answer, bool):
        return Verdict("pass" if answer else "fail")
    if inspect.iscoroutine(answer):
        answer.close()
    reason = f"the verifier returned {reprlib.repr(answer)}, not a Verdict or a bool"
    logger.warning("%s: %s", Identity.of(verifier), reason)
    return Verdict("undecided", reason)


def registered(name: str) -> Any:
    """A verifier class, by its entry point. This is how the core reaches verifiers without importing them."""
    for point in entry_points(group="kvmemory.verifiers", name=name):
        return point.load()
    raise InputError(f"No verifier is registered as {name!r}. Install kvmemory with pip, which registers its own.")
