"""Which verifier, stamps and namespace a call is made with."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Unpack

from kvmemory.settings import Choices, Settings


@dataclass
class _Scope:
    choices: Mapping[str, Any]
    outer: "_Scope | None"
    # The adapter whose episode is waiting for its tools. Any other that is called meanwhile is inside one of them.
    waiting: object = None


_scope: ContextVar[_Scope | None] = ContextVar("scope", default=None)


@contextmanager
def per_call(**choices: Unpack[Choices]) -> Iterator[None]:
    """Gives its choices to the adapters that are called inside, in this thread or in tasks that it starts."""
    Settings().but(choices)
    token = _scope.set(_Scope(choices, _scope.get()))
    try:
        yield
    finally:
        _scope.reset(token)


def chosen(adapter: object, settings: Settings, *own: Mapping[str, Any] | None) -> Settings:
    """The adapter's settings, then those of `per_call`, then the call's own."""
    for scope in reversed(_scopes()):
        is_nested = scope.waiting is not None and scope.waiting is not adapter
        settings = settings.but(inherited(scope.choices) if is_nested else scope.choices)
    for choices in own:
        settings = settings.but(choices)
    return settings


def inherited(choices: Mapping[str, Any]) -> Mapping[str, Any]:
    """What holds for a task inside a tool as well. The outer task's verifier says nothing about that one."""
    return {name: choices[name] for name in ("namespace", "depends_on", "ttl") if name in choices}


def mark_waiting(adapter: object, is_waiting: bool) -> None:
    for scope in _scopes():
        if scope.waiting is None or scope.waiting is adapter:
            scope.waiting = adapter if is_waiting else None


def _scopes() -> list[_Scope]:
    """The innermost first."""
    scopes = [_scope.get()]
    while scopes[-1] is not None:
        scopes.append(scopes[-1].outer)
    return [each for each in scopes if each is not None]
