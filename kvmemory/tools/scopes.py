"""Which choices a call is made with, when some come from further out.

A task that is set inside a tool or a verifier stays in the outer task's namespace, under its stamps. It does not get
the outer verifier, which says nothing about it.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

from ..domain.request import Request
from ..domain.settings import Choices, Settings
from ..domain.verdict import Verdict, Verifier
from ..domain.verifier import check


class Inherited(dict[str, Any]):
    """What an outer task's choices mean for an inner one."""

    def __init__(self, choices: Mapping[str, Any]) -> None:
        super().__init__({name: choices.get(name) for name in ("namespace", "depends_on", "ttl")})


@dataclass(frozen=True)
class _Scope:
    choices: Mapping[str, Any]
    # The frameworks' tool calls that it was opened in.
    calls: frozenset[object]


class _Framework(NamedTuple):
    running: Callable[[], object]
    choices: Callable[[], list[Mapping[str, Any]]]


_NO_CHOICES = Settings()
_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("scopes", default=())
_frameworks: list[_Framework] = []


def watch_tools(running: Callable[[], object], choices: Callable[[], list[Mapping[str, Any]]]) -> None:
    """For a framework that runs tools where no adapter can stand around them.

    `running` gives the tool call that it is making here, or None. `choices` gives those that it has handed into that.
    """
    _frameworks.append(_Framework(running, choices))


@contextmanager
def per_call(**choices: Unpack[Choices]) -> Iterator[None]:
    """Gives its choices to the adapters that are called inside, in this thread or in tasks that it starts."""
    Settings().but(choices)
    with _within((*_scopes.get(), _Scope(choices, _calls()))):
        yield


def nested(namespace: str, settings: Settings = _NO_CHOICES) -> AbstractContextManager[None]:
    """Around a tool or a verifier of an episode with these settings."""
    choices = Inherited({**vars(settings), "namespace": namespace})
    return _within((_Scope(choices, frozenset()),))


def check_nested(verifier: Verifier, request: Request, solution: str, settings: Settings = _NO_CHOICES) -> Verdict:
    with nested(request.namespace, settings):
        return check(verifier, request.task, solution)


def is_nested() -> bool:
    """Whether this code runs inside a tool or a verifier."""
    return bool(_calls()) or any(isinstance(scope.choices, Inherited) for scope in _scopes.get())


def chosen(settings: Settings, namespace: str, *own: Mapping[str, Any] | None) -> Settings:
    """An adapter's settings, then those from further out, then the call's own. `namespace` is its memory's."""
    is_named = (settings.namespace or namespace) != "default"
    calls = _calls()
    layers: list[Mapping[str, Any] | None] = [*_handed()] if calls else []
    layers += [scope.choices if calls <= scope.calls else Inherited(scope.choices) for scope in _scopes.get()]
    layers += own
    for choices in sorted(layers, key=lambda layer: not isinstance(layer, Inherited)):
        if isinstance(choices, Inherited) and (is_named or choices["namespace"] == "default"):
            choices = {**choices, "namespace": None}
        settings = settings.but(choices)
    return settings


def namespace_in_scope() -> str:
    """For a memory that names none of its own. A framework's choices hold in its hooks too, and not only in tools."""
    handed = _handed()
    if not handed and not _scopes.get():
        return "default"
    return chosen(_NO_CHOICES, "default", *handed).namespace or "default"


def _handed() -> list[Inherited]:
    return [Inherited(choices) for framework in _frameworks for choices in framework.choices()]


def _calls() -> frozenset[object]:
    return frozenset(filter(None, (framework.running() for framework in _frameworks)))


@contextmanager
def _within(scopes: tuple[_Scope, ...]) -> Iterator[None]:
    token = _scopes.set(scopes)
    try:
        yield
    finally:
        _scopes.reset(token)
