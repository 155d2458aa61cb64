"""Stand-ins for the other side's classes and objects. Using one asks that side to do the same with the original."""

from __future__ import annotations

import sys
from types import FunctionType

from .copied_types import CORES, name_of, standard_class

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


class ProxyClass(type):
    """The type of every proxy class."""


def is_proxy(value: object) -> bool:
    return issubclass(type(type(value)), ProxyClass) or issubclass(type(value), ProxyClass)


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def core_of(kind: type) -> type:
    """The nearest base that a proxy really derives from."""
    return next(base for base in kind.__mro__ if base in CORES or base in (BaseException, object))


def proxy_super(ask: Callable[..., Any], *arguments: Any) -> Any:
    """super(), also for a class that derives from a proxy."""
    frame = sys._getframe(1)  # noqa: SLF001 (Python documents it)
    kind, instance = arguments or (frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]])
    if not is_proxy(kind):
        return super(kind, instance)
    return type("super", (), {"__getattribute__": lambda _, name: ask("super", kind, instance, name)})()


class Proxies:
    def __init__(self, ask: Callable[..., Any], operate: Callable[..., Any]) -> None:
        """`ask` sends a request. `operate(proxy, name, *arguments)` carries out a special method."""
        self._ask = ask
        self._operate = operate
        forwarded = {name: self._method(name) for name in ("__call__", "__iter__", "__getitem__", "__len__")}
        own = {"__bool__": lambda _: True, "__new__": lambda _, *parts: self._subclass(*parts)}
        self._meta = type("Proxy", (ProxyClass,), forwarded | self._attributes(type) | own)

    @staticmethod
    def describe(kind: type) -> tuple[Any, ...]:
        core = core_of(kind)
        owners = [base for base in kind.__mro__ if base not in core.__mro__]
        specials = {name for owner in owners for name in vars(owner).keys() & SPECIALS} | {"__repr__", "__str__"}
        fields = tuple(getattr(kind, "__dataclass_fields__", ()))
        return kind.__name__, kind.__bases__, tuple(specials), tuple(map(name_of, kind.__mro__)), fields

    def of_class(self, name: str, bases: tuple[type, ...], specials: Names, lineage: Names, fields: Names) -> type:
        bases = tuple(base for base in bases if is_proxy(base) or base in CORES or issubclass(base, BaseException))
        if "builtins.BaseException" in lineage and not any(issubclass(base, BaseException) for base in bases):
            bases += (Exception,)
        core = next((core_of(base) for base in bases if core_of(base) is not object), object)
        steps = ("send", "throw", "close") if "builtins.coroutine" in lineage else ()
        methods = *SPECIALS.intersection(specials), *steps
        members: dict[str, Any] = {method: self._method(method) for method in methods}
        members |= self._attributes(core, steps)
        members.setdefault("__hash__", core.__hash__)
        posed = (standard_class(ancestor) for ancestor in lineage if not ancestor.startswith(_NOT_POSED))
        kind = next(filter(None, posed), None) if core is object else None
        if kind and not issubclass(kind, type):
            members["__class__"] = property(lambda _: kind)
        if fields:
            like = __import__("dataclasses").make_dataclass("Like", map(str, fields), init=False, repr=False, eq=False)
            members["__dataclass_fields__"] = like.__dataclass_fields__
        made: type = type.__new__(self._meta, name, bases, members)
        return made

    def of_object(self, kind: Any, value: Any) -> Any:
        if not isinstance(kind, ProxyClass):
            raise ValueError("not a proxy class")
        core: Any = core_of(kind)
        maker: Any = kind if core is BaseException else core
        return maker.__new__(kind, value) if core in CORES else maker.__new__(kind)

    def _subclass(self, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        """A class that derives from a proxy is made beside the original, with methods that call back here."""
        members = []
        for key, member in body.items():
            if isinstance(member, property | classmethod | staticmethod):
                function = member.fget if isinstance(member, property) else member.__func__
                members.append((key, type(member).__name__, function))
            elif isinstance(member, FunctionType):
                members.append((key, "method", member))
            elif not is_special(key):
                members.append((key, "value", member))
        made = self._ask("subclass", name, bases, tuple(members))
        if "__classcell__" in body:
            body["__classcell__"].cell_contents = made
        return made

    def _method(self, name: str) -> Callable[..., Any]:
        def method(proxy: Any, /, *arguments: Any, **keywords: Any) -> Any:
            if name == "__call__":
                return self._ask("call", proxy, arguments, tuple(keywords.items()))
            if name == "__await__":
                return self._awaited(proxy).__await__()
            return self._operate(proxy, name, *arguments)

        def step(proxy: Any, /, *arguments: Any) -> None:
            """A coroutine runs to its end on its own side, in one step."""
            if name == "send":
                raise StopIteration(self._ask("await", proxy))
            if name == "throw":
                raise arguments[0]

        return method if is_special(name) else step

    async def _awaited(self, proxy: Any) -> Any:
        return self._ask("await", proxy)

    def _attributes(self, core: type, steps: Names = ()) -> dict[str, Any]:
        own: Any = type if core is type else object
        # The methods of a number or a string are the receiver's own, so that a subclass cannot lie through them.
        kept = {*steps, *(() if core is tuple else dir(core))} - {"args"}

        def get(proxy: Any, name: str) -> Any:
            if is_special(name):
                here = name not in (_FORWARDED_BY_CLASSES if core is type else _FORWARDED)
            else:
                here = name in kept
            return own.__getattribute__(proxy, name) if here else self._ask("get", proxy, name)

        def put(proxy: Any, name: str, value: Any) -> None:
            if is_special(name):
                own.__setattr__(proxy, name, value)
            else:
                self._ask("set", proxy, name, value)

        return {
            "__getattribute__": get,
            "__setattr__": put,
            "__delattr__": lambda proxy, name: self._ask("delete", proxy, name),
            "__deepcopy__": lambda proxy, memo: self._ask("deepcopy", proxy),
        }
