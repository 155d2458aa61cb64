"""The types that cross as copies, each taken apart into simpler values and put together by the receiver's own class."""

from __future__ import annotations

import sys
from itertools import chain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Parts = Callable[[Any], Any]
    Build = Callable[..., Any]


def _fields(*names: str) -> tuple[Parts, Build]:
    return lambda value: [getattr(value, name) for name in names], lambda kind, *parts: kind(*parts)


def _clock(*names: str) -> tuple[Parts, Build]:
    parts, _ = _fields("fold", *names, "hour", "minute", "second", "microsecond", "tzinfo")
    return parts, lambda kind, fold, *rest: kind(*rest, fold=fold)


_ITEMS: tuple[Parts, Build] = list, lambda kind, *items: kind(items)
_TEXT: tuple[Parts, Build] = lambda value: [str(value)], lambda kind, text: kind(text)
_LONG: tuple[Parts, Build] = lambda value: [hex(value)], lambda kind, text: kind(text, 16)
_BYTES: tuple[Parts, Build] = lambda value: [value.hex()], lambda kind, text: kind.fromhex(text)

# Immutable, so that a copy is as good as the original.
VALUES: dict[str, tuple[Parts, Build]] = {
    "builtins.int": _LONG,
    "builtins.bytes": _BYTES,
    "builtins.complex": _fields("real", "imag"),
    "builtins.tuple": _ITEMS,
    "builtins.frozenset": _ITEMS,
    "builtins.range": _fields("start", "stop", "step"),
    "builtins.slice": _fields("start", "stop", "step"),
    "builtins.ellipsis": _fields(),
    "builtins.NotImplementedType": _fields(),
    "decimal.Decimal": _TEXT,
    "fractions.Fraction": _fields("numerator", "denominator"),
    "datetime.date": _fields("year", "month", "day"),
    "datetime.time": _clock(),
    "datetime.datetime": _clock("year", "month", "day"),
    "datetime.timedelta": _fields("days", "seconds", "microseconds"),
    "datetime.timezone": (lambda value: value.__getinitargs__(), lambda kind, *parts: kind(*parts)),
    "zoneinfo.ZoneInfo": _fields("key"),
    "uuid.UUID": _TEXT,
    "pathlib.PosixPath": _TEXT,
    "pathlib.PurePosixPath": _TEXT,
    **{
        f"numpy.{name}": (lambda value: [value.item()], lambda kind, item: kind(item))
        for name in ["bool", "float16", "float32", "float64", "complex64", "complex128"]
        + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    },
}


class Container:
    """A mutable type: how to make an empty one like it, read its items, and replace them."""

    def __init__(self, items: Parts, fill: Build, empty: tuple[Parts, Build] | None = None, raw: bool = False) -> None:
        self.items = items
        self.fill = fill
        self.head, self.empty = empty or _fields()
        # Its items are made anew on each reading, so they are compared by value and not by identity.
        self.raw = raw


def _pairs(mapping: Any) -> list[Any]:
    return list(chain.from_iterable(mapping.items()))


def _fill_sequence(sequence: Any, items: list[Any]) -> None:
    sequence.clear()
    sequence.extend(items)


def _fill_set(members: Any, items: list[Any]) -> None:
    members.clear()
    members.update(items)


def _fill_mapping(mapping: Any, items: list[Any]) -> None:
    mapping.clear()
    for key, value in zip(items[::2], items[1::2], strict=True):
        mapping[key] = value


def _fill_array(array: Any, items: list[Any]) -> None:
    del array[:]
    array.frombytes(items[0])


def _fill_ndarray(array: Any, items: list[Any]) -> None:
    array[...] = sys.modules["numpy"].frombuffer(items[0], array.dtype).reshape(array.shape)


def _bytes(value: Any) -> list[bytes]:
    return [value.tobytes()]


CONTAINERS = {
    "builtins.list": Container(list, _fill_sequence),
    "builtins.set": Container(list, _fill_set),
    "builtins.dict": Container(_pairs, _fill_mapping),
    "builtins.bytearray": Container(list, _fill_sequence),
    "collections.OrderedDict": Container(_pairs, _fill_mapping),
    "collections.Counter": Container(_pairs, _fill_mapping),
    "collections.defaultdict": Container(_pairs, _fill_mapping, _fields("default_factory")),
    "collections.deque": Container(list, _fill_sequence, (lambda value: [(), value.maxlen], _fields()[1])),
    "array.array": Container(_bytes, _fill_array, _fields("typecode"), raw=True),
    "numpy.ndarray": Container(
        _bytes, _fill_ndarray, (lambda value: [value.shape, value.dtype.str], _fields()[1]), raw=True
    ),
}

# A subclass of one of these crosses with a copy of its plain value, which is what gets compared.
CORES: dict[type, Parts] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: bytes.__bytes__,
    tuple: lambda value: tuple(tuple.__iter__(value)),
    frozenset: lambda value: frozenset(frozenset.__iter__(value)),
}

_UNNAMED = {"NoneType": None, "ellipsis": ..., "NotImplementedType": NotImplemented, "generator": (_ for _ in ())}
_NATIVE = {f"builtins.{name}" for name in ("object", "bool", "float", "str", "NoneType")}


def name_of(kind: type) -> str:
    return f"{str(kind.__module__).removesuffix('._local')}.{kind.__qualname__}"


def copied_class(name: str) -> type | None:
    """This process's own class of that name, if its instances cross as copies."""
    if name in VALUES or name in CONTAINERS or name in _NATIVE:
        __import__(name.partition(".")[0])
        return standard_class(name)
    kind = standard_class(name)
    # Not those that would skip a test or end the test run.
    ordinary = kind and issubclass(kind, Exception | SystemExit | GeneratorExit) and not name.startswith("unittest.")
    return kind if ordinary else None


def standard_class(name: str) -> type | None:
    """A class of the standard library or numpy. Nothing is imported on the other side's word."""
    module, _, attribute = name.rpartition(".")
    if module == "builtins" and attribute in _UNNAMED:
        return type(_UNNAMED[attribute])
    root = module.partition(".")[0]
    if root in sys.stdlib_module_names or root == "numpy":
        found = getattr(sys.modules.get(module), attribute, None)
        return found if isinstance(found, type) else None
    return None
