"""Stand-ins for the other side's classes and objects. Using one asks that side to do the same with the original."""

from __future__ import annotations

import sys
from types import FunctionType

from .kinds import CORES, name_of, standard_class

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Names = tuple[str, ...]

_ARITHMETIC = ["add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "divmod", "pow", "lshift", "rshift"]
ARITHMETIC = {f"__{side}{name}__" for name in [*_ARITHMETIC, "and", "or", "xor"] for side in ("", "r", "i")}
ORDERS = {"__lt__", "__le__", "__gt__", "__ge__"}
_OTHERS = """
    eq ne hash bool len iter next reversed contains getitem setitem delitem call enter exit repr str format bytes
    int float complex index neg pos abs invert round trunc floor ceil aiter anext aenter aexit await copy fspath
"""
SPECIALS = ARITHMETIC | ORDERS | {f"__{name}__" for name in _OTHERS.split()}
LABELS = {"__name__", "__qualname__", "__doc__"}
_FORWARDED_BY_CLASSES = {"__doc__", "__init__", "__members__", "__slots__"}
_FORWARDED = LABELS | _FORWARDED_BY_CLASSES | {"__dict__", "__wrapped__", "__annotations__"}
# isinstance() also believes `__class__`. Posing as one of these would have libraries look for a function's insides.
_NOT_POSED = ("builtins.object", "abc.", "typing.", "builtins.function", "builtins.module", "functools.")


class MirrorClass(type):
    """The type of every mirrored class."""


def is_mirror(value: object) -> bool:
    return issubclass(type(type(value)), MirrorClass) or issubclass(type(value), MirrorClass)


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def core_of(kind: type) -> type:
    """The nearest base that a mirror really derives from."""
    return next(each for each in kind.__mro__ if each in CORES or each in (BaseException, object))


def mirrored_super(ask: Callable[..., Any], *arguments: Any) -> Any:
    """super(), also for a class that derives from a mirror."""
    frame = sys._getframe(1)
    kind, instance = arguments or (frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]])
    if not is_mirror(kind):
        return super(kind, instance)
    return type("super", (), {"__getattribute__": lambda _, name: ask("super", kind, instance, name)})()


class Mirrors:
    def __init__(self, ask: Callable[..., Any], operate: Callable[..., Any]) -> None:
        """`ask` sends a request. `operate(mirror, name, *arguments)` carries out a special method."""
        self._ask, self._operate = ask, operate
        forwarded = {name: self._method(name) for name in ("__call__", "__iter__", "__getitem__", "__len__")}
        own = {"__bool__": lambda _: True, "__new__": lambda _, *parts: self._subclass(*parts)}
        self._meta = type("Mirror", (MirrorClass,), forwarded | self._attributes(type) | own)

    @staticmethod
    def describe(kind: type) -> tuple[Any, ...]:
        core = core_of(kind)
        owners = [each for each in kind.__mro__ if each not in core.__mro__]
        specials = {name for each in owners for name in vars(each).keys() & SPECIALS} | {"__repr__", "__str__"}
        fields = tuple(getattr(kind, "__dataclass_fields__", ()))
        return kind.__name__, kind.__bases__, tuple(specials), tuple(map(name_of, kind.__mro__)), fields

    def of_class(self, name: str, bases: tuple[type, ...], specials: Names, lineage: Names, fields: Names) -> type:
        bases = tuple(each for each in bases if is_mirror(each) or each in CORES or issubclass(each, BaseException))
        if "builtins.BaseException" in lineage and not any(issubclass(each, BaseException) for each in bases):
            bases += (Exception,)
        core = next((core_of(each) for each in bases if core_of(each) is not object), object)
        steps = ("send", "throw", "close") if "builtins.coroutine" in lineage else ()
        members: dict[str, Any] = {each: self._method(each) for each in (*SPECIALS.intersection(specials), *steps)}
        members |= self._attributes(core, steps)
        members.setdefault("__hash__", core.__hash__)
        posed = (standard_class(each) for each in lineage if not each.startswith(_NOT_POSED))
        if core is object and (kind := next(filter(None, posed), None)) and not issubclass(kind, type):
            members["__class__"] = property(lambda _: kind)
        if fields:
            like = __import__("dataclasses").make_dataclass("Like", map(str, fields), init=False, repr=False, eq=False)
            members["__dataclass_fields__"] = like.__dataclass_fields__
        made: type = type.__new__(self._meta, name, bases, members)
        return made

    def of_object(self, kind: Any, value: Any) -> Any:
        if not isinstance(kind, MirrorClass):
            raise ValueError("not a mirrored class")
        core: Any = core_of(kind)
        maker: Any = kind if core is BaseException else core
        return maker.__new__(kind, value) if core in CORES else maker.__new__(kind)

    def _subclass(self, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        """A class that derives from a mirror is made beside the original, with methods that call back here."""
        members = []
        for key, each in body.items():
            if isinstance(each, property | classmethod | staticmethod):
                members.append((key, type(each).__name__, each.fget if isinstance(each, property) else each.__func__))
            elif isinstance(each, FunctionType) or not is_special(key):
                members.append((key, "method" if isinstance(each, FunctionType) else "value", each))
        made = self._ask("subclass", name, bases, tuple(members))
        if "__classcell__" in body:
            body["__classcell__"].cell_contents = made
        return made

    def _method(self, name: str) -> Callable[..., Any]:
        def method(mirror: Any, /, *arguments: Any, **keywords: Any) -> Any:
            if name == "__call__":
                return self._ask("call", mirror, arguments, tuple(keywords.items()))
            if name == "__await__":
                return self._awaited(mirror).__await__()
            return self._operate(mirror, name, *arguments)

        def step(mirror: Any, /, *arguments: Any) -> None:
            """A coroutine runs to its end on its own side, in one step."""
            if name != "close":
                raise StopIteration(self._ask("await", mirror)) if name == "send" else arguments[0]

        return method if is_special(name) else step

    async def _awaited(self, mirror: Any) -> Any:
        return self._ask("await", mirror)

    def _attributes(self, core: type, steps: Names = ()) -> dict[str, Any]:
        own: Any = type if core is type else object
        # The methods of a number or a string are the receiver's own, so that a subclass cannot lie through them.
        kept = {*steps, *(() if core is tuple else dir(core))} - {"args"}

        def get(mirror: Any, name: str) -> Any:
            if is_special(name):
                here = name not in (_FORWARDED_BY_CLASSES if core is type else _FORWARDED)
            else:
                here = name in kept
            return own.__getattribute__(mirror, name) if here else self._ask("get", mirror, name)

        def put(mirror: Any, name: str, value: Any) -> None:
            if is_special(name):
                own.__setattr__(mirror, name, value)
            else:
                self._ask("set", mirror, name, value)

        return {
            "__getattribute__": get,
            "__setattr__": put,
            "__delattr__": lambda mirror, name: self._ask("delete", mirror, name),
            "__deepcopy__": lambda mirror, memo: self._ask("deepcopy", mirror),
        }
