"""How a tool says that it changes nothing."""

import functools
import inspect
import reprlib
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, cast, overload

from ..domain.errors import InputError
from .code import code_version, read_source
from .reports import Reading, listening

T = TypeVar("T")
Effect = Literal["pure", "read_only"]
Lookup = Callable[[str], str | int | None]

_MARK = "_kvmemory_declaration"


@dataclass(frozen=True, eq=False)
class Declaration:
    effect: Effect
    current: Lookup | None = None


def declaration_of(*candidates: object) -> Declaration | None:
    """Of the first that has one: a framework's tool, say, or else the function inside it."""
    for candidate in candidates:
        while isinstance(candidate, functools.partial) and not hasattr(candidate, _MARK):
            candidate = candidate.func
        found = getattr(candidate, _MARK, None)
        if isinstance(found, Declaration):
            return found
    return None


def pure(tool: T) -> T:
    """Declares that a tool changes nothing, and that its result depends on its arguments alone."""
    return _declare(tool, Declaration("pure"))


@overload
def read_only(tool: T, *, current: Lookup | None = None) -> T: ...
@overload
def read_only(*, current: Lookup | None = None) -> Callable[[T], T]: ...
def read_only(tool: Any = None, *, current: Lookup | None = None) -> Any:
    """Declares that a tool changes nothing, and calls `report` with what it read.

    `current(key)` gives a key's version now, or None for a key that is not this tool's. It is asked before an entry is
    served, so that a change counts even if nobody published it. Any thread may ask, so keep it quick. If it raises, the
    entry is withheld.
    """
    if current is not None and not callable(current):
        raise InputError(f"current is {reprlib.repr(current)}. Give a function from a key to its version.")
    declaration = Declaration("read_only", current)
    return functools.partial(_declare, declaration=declaration) if tool is None else _declare(tool, declaration)


class Watch:
    """Hears a call that a framework will make, where no adapter can stand around it.

    All that tells that call from others is its function and its arguments. Where several such calls report different
    things, it is unknown which was ours, so none is believed.
    """

    def __init__(self, declaration: Declaration, arguments: Mapping[str, Any]) -> None:
        self.declaration, self.arguments = declaration, arguments
        self.heard: list[Reading] = []
        with _lock:
            _watches.add(self)

    def close(self) -> Reading | None:
        with _lock:
            _watches.discard(self)
        if len({(frozenset(heard.stamps.items()), heard.raised) for heard in self.heard}) != 1:
            return None
        reading = Reading(raised=self.heard[0].raised)
        for heard in self.heard:
            reading.absorb(heard)
        return reading


_watches: weakref.WeakSet[Watch] = weakref.WeakSet()
_lock = threading.Lock()


def _declare(tool: T, declaration: Declaration) -> T:
    if inspect.isroutine(tool):
        tool = cast(T, _overheard(tool, declaration))
    elif isinstance(tool, type) or not hasattr(tool, "__dict__"):
        raise InputError(f"{reprlib.repr(tool)} is not a tool. Declare a function, or a framework's tool object.")
    vars(tool)[_MARK] = declaration
    return tool


def _overheard(function: Callable[..., Any], declaration: Declaration) -> Callable[..., Any]:
    @functools.cache
    def note_state() -> None:
        """Before the first call adds to its counters and caches."""
        code_version([function], declaration.effect == "pure")

    @contextmanager
    def calling(arguments: Mapping[str, Any]) -> Iterator[None]:
        note_state()
        with listening() as reading:
            try:
                yield
            finally:
                with _lock:
                    for watch in _watches:
                        if watch.declaration is declaration and _within(watch.arguments, arguments):
                            watch.heard.append(reading)

    def named(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(names, args, strict=False)) | kwargs

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with calling(named(args, kwargs)):
            return function(*args, **kwargs)

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with calling(named(args, kwargs)):
            return await function(*args, **kwargs)

    read_source(function)
    names = list(inspect.signature(function).parameters)
    return call_async if inspect.iscoroutinefunction(function) else call


def _within(asked: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    return all(name in given and (given[name] == value) is True for name, value in asked.items())
