"""How a tool says that it changes nothing, and reports what it read."""

import functools
import inspect
import reprlib
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, cast, overload

from ..domain import inputs
from ..domain.errors import InputError
from ..text.normalising import repaired
from .code import code_version, read_source
from .unkept import unkept

T = TypeVar("T")
Effect = Literal["pure", "read_only"]
Lookup = Callable[[str], str | int | None]

NOT_KEPT = "a tool asked that its result not be kept"
_MARK = "_kvmemory_declaration"


@dataclass
class Reading:
    """What one call of a tool reported."""

    stamps: dict[str, str] = field(default_factory=dict)
    expires_at: float | None = None
    # Why nothing that came of the call may be stored, or "".
    barred: str = ""
    # Why the same call could give another result although the stamps hold, or "".
    unrepeatable: str = ""
    raised: bool = False
    # The shortest lifetime that was reported, which certifying again restarts.
    ttl: float | None = None

    def absorb(self, other: "Reading") -> None:
        for key, version in other.stamps.items():
            if self.stamps.setdefault(key, version) != version:
                self.barred = self.barred or f"{key} was read at two versions, {self.stamps[key]} and {version}"
        self.expires_at, self.ttl = earliest(self.expires_at, other.expires_at), earliest(self.ttl, other.ttl)
        self.bar(other.barred)
        self.unrepeatable = self.unrepeatable or other.unrepeatable

    def bar(self, cause: str) -> None:
        """The first cause stands, except that NOT_KEPT always does: it bars the later turns too."""
        self.barred = cause if cause == NOT_KEPT else self.barred or cause


def earliest(*moments: float | None) -> float | None:
    return min((each for each in moments if each is not None), default=None)


@dataclass(frozen=True, eq=False)
class Declaration:
    effect: Effect
    current: Lookup | None = None


def declaration_of(*candidates: object) -> Declaration | None:
    """Of the first that has one: a framework's tool, say, or else the function inside it."""
    for each in candidates:
        while isinstance(each, functools.partial) and not hasattr(each, _MARK):
            each = each.func
        if isinstance(found := getattr(each, _MARK, None), Declaration):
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
    served, so that a change counts even if nobody published it.
    """
    if current is not None and not callable(current):
        raise InputError(f"current is {reprlib.repr(current)}. Give a function from a key to its version.")
    declaration = Declaration("read_only", current)
    return functools.partial(_declare, declaration=declaration) if tool is None else _declare(tool, declaration)


def report(stamps: Mapping[str, str | int] | None = None, *, ttl: float | None = None, keep: bool = True) -> None:
    """From inside a tool: the versions of what it read, how long that holds, and whether it may be kept at all."""
    if isinstance(stamps, Mapping):
        stamps = repaired({key: str(each) if type(each) is int else each for key, each in stamps.items()})
    expires_at = None if ttl is None else time.time() + inputs.seconds("ttl", ttl)
    barred = "" if inputs.flag("keep", keep) else NOT_KEPT
    if barred:  # First, so that it holds even if the stamps are refused.
        unkept.overhear(is_heard=inside_tool())
        tell(Reading(barred=barred))
    tell(Reading(inputs.stamps(stamps), expires_at, ttl=ttl))


def tell(reading: Reading) -> None:
    with _lock:
        for listener in _listeners.get():
            listener.absorb(reading)


@contextmanager
def listening() -> Iterator[Reading]:
    """Collects what is reported inside, by tools that call other tools too."""
    reading = Reading()
    token = _listeners.set((*_listeners.get(), reading))
    try:
        yield reading
    except Exception:
        reading.raised = True
        raise
    finally:
        _listeners.reset(token)


def inside_tool() -> bool:
    return bool(_listeners.get())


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
        if len({(frozenset(each.stamps.items()), each.raised) for each in self.heard}) != 1:
            return None
        reading = Reading(raised=self.heard[0].raised)
        for each in self.heard:
            reading.absorb(each)
        return reading


_listeners: ContextVar[tuple[Reading, ...]] = ContextVar("listeners", default=())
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
