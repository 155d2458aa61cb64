"""The tests' end of the line. The solution never gets to say whether it matches a value that the tests expect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from numbers import Number

from .copied_types import CORES
from .peer import Peer
from .proxies import ARITHMETIC, LABELS, ORDERS, core_of, is_proxy, is_special

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_SUBTRACTIONS = ("__sub__", "__rsub__", "__isub__")


class Fault(BaseException):
    """Ends the tests. It is also recorded, in case they catch it."""


class TestsSide(Peer):
    def __init__(self) -> None:
        super().__init__(is_tests=True)
        self.fault: str | None = None
        self.last_error: BaseException | None = None
        # The classes that the tests have asked for by name. Their operators are what is being tested.
        self._named: list[type] = []
        self._differences: set[int] = set()

    def name(self, value: Any) -> Any:
        if issubclass(type(value), type) and is_proxy(value):
            self._named.append(value)
        return value

    def ask(self, *request: Any) -> Any:
        if self.fault:
            raise Fault
        return super().ask(*request)

    def carry_out(self, action: str, target: Any, *rest: Any) -> Any:
        """The solution may use what the tests have passed to it, but not look inside."""
        if type(action) is not str or not self.codec.has_lent(target):
            raise TypeError("the tests did not pass this object")
        if action in ("get", "set", "delete", "special") and type(rest[0]) is not str:
            raise TypeError("an attribute's name must be a string")
        if action == "get" and ((is_special(rest[0]) and rest[0] not in LABELS) or rest[0] in ("format", "format_map")):
            raise AttributeError(rest[0])
        if action in ("set", "delete") and (is_special(rest[0]) or isinstance(target, type)):
            raise AttributeError(rest[0])
        return super().carry_out(action, target, *rest)

    def operate(self, proxy: Any, name: str, *arguments: Any) -> Any:
        core: Any = core_of(type(proxy))
        if name == "__hash__" and core in CORES:
            return core.__hash__(proxy)
        if name in ("__abs__", "__round__", "__float__", "__bool__") and id(proxy) in self._differences:
            raise TypeError("a difference from an expected number must be computed from a plain number")
        if name == "__ne__":
            equal = self.operate(proxy, "__eq__", *arguments)
            return equal if equal is NotImplemented else not equal
        if name != "__eq__" and name != "__contains__" and name not in ORDERS and name not in ARITHMETIC:
            return super().operate(proxy, name, *arguments)
        other = arguments[0]
        if is_proxy(other):
            result = super().operate(proxy, name, *arguments)
            return False if name == "__eq__" and result is not NotImplemented and not self._discerns(proxy) else result
        is_named = any(each in type(proxy).__mro__ for each in self._named)
        if core in CORES and not (is_named and name in ARITHMETIC and name not in _SUBTRACTIONS):
            return getattr(core, name, lambda *_: NotImplemented)(proxy, *arguments)
        if name == "__eq__" or name in ORDERS:
            return self._compare(proxy, name, other)
        if not is_named:
            if name == "__contains__":
                return other in iter(proxy)
            views = self._views(proxy, other)
            return getattr(views[0], name, lambda *_: NotImplemented)(*arguments) if views else NotImplemented
        result = super().operate(proxy, name, *arguments)
        if name in _SUBTRACTIONS and isinstance(other, Number):
            # `abs(result - expected) < tolerance` would otherwise be the solution's to decide.
            if not is_proxy(result) or core_of(type(result)) in CORES:
                return NotImplemented
            if result is not proxy or name != "__isub__":
                self._differences.add(id(result))
        return result

    def _compare(self, proxy: Any, name: str, other: Any) -> Any:
        """The object must first show a plain value that bears the comparison out. Only then is it asked."""
        if id(proxy) in self._differences and name != "__eq__":
            return NotImplemented
        compare = getattr(__import__("operator"), name)
        if not (views := self._views(proxy, other)):
            return NotImplemented
        return any(compare(each, other) for each in views) and super().operate(proxy, name, other)

    def _views(self, proxy: Any, other: Any) -> list[Any]:
        """The object as plain values of `other`'s sort, which is all that it learns of `other`."""
        views = []
        for sort, needs, view in [
            (Number, "__float__", float),
            (Number, "__index__", int),
            (str, "__str__", str),
            (Mapping, "__getitem__", dict),
            (Set, "__iter__", set),
            (list, "__iter__", list),
            (tuple, "__iter__", tuple),
        ]:
            if isinstance(other, sort) and needs in dir(type(proxy)) and "__next__" not in dir(type(proxy)):
                views.append(view(proxy))
        if isinstance(other, Number | Sequence) and "__eq__" in type.__getattribute__(type(proxy), "__dict__"):
            fields = tuple(self.ask("fields", proxy))
            if isinstance(other, list | tuple):
                views.append(list(fields) if isinstance(other, list) else fields)
            elif len(fields) == 1 and not is_proxy(fields[0]):
                views.append(fields[0])
        return views

    def _discerns(self, proxy: Any) -> bool:
        return self.ask("discerns", proxy) is True

    def raised(self, error: BaseException) -> NoReturn:
        if not issubclass(type(error), BaseException):
            self.broken(ValueError())
        if issubclass(type(error), MemoryError):
            self.broken(MemoryError())
        self.last_error = error
        raise error

    def broken(self, error: Exception) -> NoReturn:
        faults = {MemoryError: "memory", RecursionError: "depth"}
        has_ended = isinstance(error, EOFError | ConnectionError)
        self.fault = self.fault or faults.get(type(error), "ended" if has_ended else "garbled")
        raise Fault
