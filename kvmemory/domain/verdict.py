"""What a verifier says, and who said it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from ..util.digest import digest
from . import inputs
from .causes import Cause, Why
from .errors import InputError
from .stamp_keys import VERIFIER_KEY


@dataclass(frozen=True)
class Verdict:
    """Only a pass is truthy. `reason` is for people, and only `feedback` reaches the model."""

    status: Literal["pass", "fail", "undecided"]
    reason: str = ""
    feedback: str = ""
    output: str | None = None
    depends_on: Mapping[str, str] | None = None
    # Whether the check looked at the answer's form, and not at whether it is right.
    form_only: bool = field(default=False, kw_only=True)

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

    def as_cause(self, code: Why, **data: object) -> Cause:
        return code(verdict=str(self), status=self.status, **data)

    def __str__(self) -> str:
        return f"{self.status} ({self.reason})" if self.reason else self.status


Verifier = Callable[[str, str], Verdict | bool | Awaitable[Verdict | bool]]


@dataclass(frozen=True)
class Identity:
    """Two verifiers with one identity give the same verdicts. Without `settings`, nothing is promised."""

    kind: str
    version: str = ""
    settings: str | None = None
    # For one that `around` made: the wrapper, and every verifier inside it. Neither of these two is stored.
    parts: tuple["Identity", ...] = field(default=(), compare=False, repr=False, kw_only=True)
    # A higher version of a built-in verifier is known to be the later one.
    is_built_in: bool = field(default=False, compare=False, repr=False, kw_only=True)

    @classmethod
    def of(cls, verifier: Verifier) -> "Identity":
        declared = getattr(verifier, "identity", None)
        if isinstance(declared, Identity):
            return declared
        if isinstance(declared, str) and declared.strip():
            return cls.from_settings(declared, "")
        named = verifier if hasattr(verifier, "__qualname__") else type(verifier)
        return cls(f"{named.__module__}.{named.__qualname__}")

    @classmethod
    def from_settings(cls, kind: str, version: str, *settings: object) -> "Identity":
        """`settings` are JSON values: everything that can change a verdict. Only their hash is kept."""
        try:
            hashed = digest(*settings)
        except (TypeError, ValueError) as error:
            raise InputError(f"A verifier's settings must be JSON values ({error}). Convert them.") from None
        return cls(
            inputs.name("A verifier's kind", kind), inputs.text("A verifier's version", version, blank=True), hashed
        )

    @classmethod
    def declare(cls, verifier: object, owner: type, kind: str, version: str, *settings: object) -> "Identity":
        if type(verifier) is not owner:  # A subclass may have rules and settings of which its parent knows nothing.
            return cls(f"{type(verifier).__module__}.{type(verifier).__qualname__}")
        return replace(cls.from_settings(kind, version, *settings), is_built_in=True)

    def around(self, *inner: "Identity") -> "Identity":
        hashes = [identity.settings for identity in (self, *inner)]
        versions = ", ".join(identity.version or "-" for identity in inner)
        version = f"{self.version}({versions})" if any(identity.version for identity in inner) else self.version
        kind = f"{self.kind}({', '.join(identity.kind for identity in inner)})"
        parts = tuple(part for identity in (self, *inner) for part in identity.parts or [identity])
        return Identity(kind, version, digest(*hashes) if all(hashes) else None, parts=parts)

    @property
    def stamps(self) -> dict[str, str]:
        """Its version, or those of its parts, each under its kind."""
        return {f"{VERIFIER_KEY}{part.kind}": str(part.version) for part in self.parts or [self]}

    @property
    def built_in_keys(self) -> set[str]:
        return {key for part in self.parts or [self] if part.is_built_in for key in part.stamps}

    @property
    def stored(self) -> dict[str, str | None]:
        return {"kind": self.kind, "version": self.version, "settings": self.settings}

    def vouches_for(self, other: "Identity") -> bool:
        return self.settings is not None and self == other

    def __str__(self) -> str:
        return f"{self.kind}, version {self.version}" if self.version else self.kind
