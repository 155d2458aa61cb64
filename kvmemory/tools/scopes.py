"""Which choices a call is made with, when some come from further out.

A task that is set inside a tool or a verifier stays in the outer task's namespace, under its stamps. It does not get
the outer verifier, which says nothing about it.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Unpack

from ..domain.settings import Choices, Settings


class Inherited(dict[str, Any]):
    """What an outer task's choices mean for an inner one."""

    def __init__(self, choices: Mapping[str, Any]) -> None:
        super().__init__({name: choices.get(name) for name in ("namespace", "depends_on", "ttl")})


@dataclass(frozen=True)
class _Scope:
    choices: Mapping[str, Any]
    # The frameworks' tool calls that it was opened in.
    calls: frozenset[object]


_NO_CHOICES = Settings()
_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("scopes", default=())
# Each gives the tool call that its framework is making here, or None.
TOOL_PROBES: list[Callable[[], object]] = []
# Each gives the choices that its framework has handed into that call.
CHOICE_PROBES: list[Callable[[], list[Mapping[str, Any]]]] = []


@contextmanager
def per_call(**choices: Unpack[Choices]) -> Iterator[None]:
    """Gives its choices to the adapters that are called inside, in this thread or in tasks that it starts."""
    Settings().but(choices)
    with _within((*_scopes.get(), _Scope(choices, _calls()))):
        yield


@contextmanager
def nested(settings: Settings, namespace: str) -> Iterator[None]:
    """Around a tool or a verifier of an episode with these settings."""
    with _within((_Scope(Inherited({**vars(settings), "namespace": namespace}), frozenset()),)):
        yield


def is_nested() -> bool:
    return bool(_calls()) or any(isinstance(each.choices, Inherited) for each in _scopes.get())


def chosen(settings: Settings, namespace: str, *own: Mapping[str, Any] | None) -> Settings:
    """An adapter's settings, then those from further out, then the call's own. `namespace` is its memory's."""
    is_named, calls = (settings.namespace or namespace) != "default", _calls()
    outer = [each.choices if calls <= each.calls else Inherited(each.choices) for each in _scopes.get()]
    handed = [Inherited(each) for probe in CHOICE_PROBES if calls for each in probe()]
    for choices in sorted([*handed, *outer, *own], key=lambda each: not isinstance(each, Inherited)):
        keeps_own = isinstance(choices, Inherited) and (is_named or choices["namespace"] == "default")
        settings = settings.but({**choices, "namespace": None} if choices and keeps_own else choices)
    return settings


def namespace_in_scope() -> str:
    """For a memory that names none of its own. A framework's choices hold in its hooks too, and not only in tools."""
    handed = [Inherited(choices) for probe in CHOICE_PROBES for choices in probe()]
    if not handed and not _scopes.get():
        return "default"
    return chosen(_NO_CHOICES, "default", *handed).namespace or "default"


def _calls() -> frozenset[object]:
    return frozenset(filter(None, (probe() for probe in TOOL_PROBES)))


@contextmanager
def _within(scopes: tuple[_Scope, ...]) -> Iterator[None]:
    token = _scopes.set(scopes)
    try:
        yield
    finally:
        _scopes.reset(token)
