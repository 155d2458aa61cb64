"""A version of a tool's code: its own, that of the user's helpers that it reaches, and the constants that they read.

These count:

- The function, the user's functions that it reaches, and the whole of the user's classes, with their bases.
- The statements at the top level of a module that assign or fill the globals that it reads.
- Numbers, strings, tuples and the like in its globals, closure, defaults and `partial` arguments.
- For a `pure` tool, its objects' attributes and what its lists and dicts hold, to 16 levels. For a `read_only` tool
  those are the data that it reports, so only the code among the first 1,000 items of each counts.

These do not:

- Installed libraries, what a function imports in its body, and what a library's object has loaded from a file.
- Comments, layout, file names and Python's version. Without its source file a function is stamped by its bytecode,
  which does differ between versions of Python.
- The values of one process: a start time, a process id, a UUID, a temporary path, a path made from `__file__` or the
  working folder, and a token, password or API key from the environment. Each is known by the expression that gives it,
  such as `time.time()`. Other settings from the environment count.

Lists, dicts and what the code assigns to, such as a counter, count as they were when the tool was first called or given
to an agent.
"""

import argparse
import datetime
import decimal
import enum
import fractions
import functools
import importlib.util
import inspect
import os
import re
import site
import string
import sys
import sysconfig
import tempfile
import uuid
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, TypeVar, cast

from ..util.digest import digest
from .source import Body, Source, Statement, body_of, source_of

T = TypeVar("T")

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range)
_VALUES = (decimal.Decimal, fractions.Fraction, datetime.date, datetime.time, datetime.timedelta, uuid.UUID, PurePath)
_TABLES = (dict, MappingProxyType, list, tuple, set, frozenset, deque)
_HOLDERS = (SimpleNamespace, argparse.Namespace, string.Template, ChainMap, UserDict, UserList)
_FRAMEWORKS = {"kvmemory", "langchain_core", "llama_index"}
_DEEPEST = 16
# So that a large table of a read-only tool's data costs little.
_MOST_SEARCHED = 1000


def code_version(functions: Sequence[Callable[..., Any]], is_pure: bool) -> str:
    """A pure tool's tables and its objects' attributes are constants too. Another tool's are the data that it reads."""
    return digest(_Walk(functions, is_pure).found)[:16]


def entry_points(functions: Sequence[Callable[..., Any]]) -> frozenset[CodeType]:
    """The code that is on the stack while the tool runs."""
    inner = map(_innermost, functions)
    return frozenset(function.__code__ for function in inner if isinstance(function, FunctionType))


def read_source(function: Callable[..., Any]) -> None:
    """For later, when its file may no longer be what was loaded."""
    for code in entry_points([function]):
        _body(code)


class _Walk:
    def __init__(self, functions: Sequence[Callable[..., Any]], is_pure: bool) -> None:
        self._is_pure = is_pure
        # An installed program's helpers are in its own package.
        self._packages = {_package(_innermost(function)) for function in functions} - _FRAMEWORKS - {"builtins"}
        self._seen: dict[object, object] = {}
        self._code: deque[FunctionType | type] = deque()
        self._variables: deque[tuple[object, str, object, bool]] = deque()
        self._modules: list[ModuleType] = []
        self._named = {code.co_name for code in entry_points(functions)}
        # By a variable's name: the methods that assign to it, and "" for any other code.
        self._writers: dict[str, set[str]] = {}
        self._transient: set[str] = set()
        self.found: list[object] = []
        self.found += [self._describe(function) for function in functions]
        # Code comes first, since it tells which variables are state.
        while self._code or self._variables:
            if not self._code:
                self._read_variable(*self._variables.popleft())
            elif isinstance(code := self._code.popleft(), type):
                self._read_class(code)
            else:
                self._read_function(code)
            if not self._code and not self._variables:
                self._read_modules()

    def _describe(self, value: object, label: str = "") -> object:
        """As JSON. What a value leads to is noted for reading."""
        if (constant := _constant(value)) is not None:
            self._describe(type(value))  # An enum has methods.
            return None if label in self._transient else constant
        if isinstance(value, functools.partial | functools.partialmethod):
            inner = self._describe(value.func)
            given = [self._describe(argument) for argument in value.args]
            given += [[name, self._describe(argument, name)] for name, argument in sorted(value.keywords.items())]
            return [inner, given] if given else inner
        if isinstance(value, MethodType):
            return [self._describe(value.__func__), self._describe(value.__self__)]
        if isinstance(value, property):
            return [self._describe(value.fget), self._describe(value.fset)]
        if isinstance(value, staticmethod | classmethod):
            return self._describe(value.__func__)
        if isinstance(value, FunctionType | type) and self._is_own(value):
            if self._is_new(value):
                self._code.append(value)
            if isinstance(value, type):
                return value.__name__
            self._add_source(_body(value.__code__).source)
            return _body(value.__code__).version
        if isinstance(value, ModuleType | type):
            if isinstance(value, ModuleType) and self._is_own(value) and self._is_new(value):
                self._modules.append(value)
            return value.__name__ if isinstance(value, type) else None
        if isinstance(value, _TABLES):
            version, code = _first(value, self._is_pure, lambda: self._read_table(value, label))
            return [version, [self._describe(item) for item in code] if code and self._is_new(value, "code") else []]
        if self._is_holder(value):
            if self._is_new(value):
                # An attribute that it gains later is state.
                for name in _first(value, "names", lambda: sorted(_fields(value))):
                    self._variables.append((value, name, _fields(value).get(name), True))
            return self._describe(type(value))
        # A library's wrapper leads to the user's functions in it.
        held = _fields(value)
        if isinstance(value, functools.singledispatchmethod):
            return self._describe(value.dispatcher)
        if "__wrapped__" in held:
            inner = self._describe(held["__wrapped__"])
            return [inner, self._describe(held["registry"])] if "registry" in held else inner
        inside = [*held.values(), *(item for _, _, item in _closure(value))]
        code = [item for item in inside if isinstance(item, FunctionType) and self._is_own(item)]
        return [_title(value) if inspect.isroutine(value) else None, [self._describe(item) for item in code]]

    def _read_table(self, table: object, label: str) -> tuple[str, list[object]]:
        """Its version, and the code in it. What is put into it later is a cache or a log."""
        code: dict[int, object] = {}
        versions: dict[int, str | None] = {}

        def contents(value: Any, label: str, depth: int, is_constant: bool) -> object:
            if isinstance(value, enum.Enum):
                code[id(type(value))] = type(value)
            if (constant := _constant(value)) is not None:
                return constant if is_constant and label not in self._transient else None
            is_holder = not isinstance(value, type) and self._is_holder(value)
            if is_holder or callable(value) or isinstance(value, ModuleType):
                lead = type(value) if is_holder else value
                code[id(lead)] = lead
            if id(value) in versions:
                return versions[id(value)]
            if not depth or not (is_holder or isinstance(value, _TABLES)):
                return _title(value)
            versions[id(value)] = None
            is_constant &= self._is_pure or isinstance(value, tuple | frozenset)
            most = None if is_constant else _MOST_SEARCHED
            pairs: list[tuple[object, object]] = []
            if isinstance(value, set | frozenset):
                pairs += [(None, item) for item in sorted(value, key=lambda item: ascii(_order(item)))[:most]]
            elif isinstance(value, dict | MappingProxyType):
                pairs += islice(value.items(), most)
            elif isinstance(value, _TABLES):
                pairs += [(None, item) for item in islice(value, most)]
            if is_holder:
                self._add_source(_module_source(sys.modules.get(type(value).__module__)))
                pairs += sorted(_fields(value).items())
            items = [
                [contents(key, "", depth - 1, is_constant), contents(item, _text(key), depth - 1, is_constant)]
                for key, item in pairs
            ]
            versions[id(value)] = digest(_title(value), items) if is_constant else None
            return versions[id(value)]

        return digest(contents(table, label, _DEEPEST, True)), list(code.values())

    def _read_function(self, function: FunctionType) -> None:
        code, body = function.__code__, _body(function.__code__)
        is_method = code.co_varnames[:1] == ("self",) and not code.co_name.startswith("__")
        for name in body.assigned:
            self._writers.setdefault(name, set()).add(code.co_name if is_method else "")
        self._read_statement(body, function.__globals__, body.source)
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        for name, given in (defaults | (function.__kwdefaults__ or {})).items():
            self._variables.append((function, name, given, False))
        self._variables += [(cell, name, value, False) for cell, name, value in _closure(function)]

    def _read_class(self, kind: type) -> None:
        """All of it, since operators, `super` and `getattr` call methods that no code names."""
        self.found += [self._describe(base) for base in kind.__bases__]
        module = sys.modules.get(kind.__module__)
        source = _module_source(module)
        self._add_source(source)
        for statement in source.classes.get(kind.__name__, ()):
            self._read_statement(statement, vars(module), source)
        members = {**vars(kind), **vars(kind).get("_member_map_", {})}
        # pydantic takes its fields' defaults out of the class.
        members |= {name: field.default for name, field in members.get("__pydantic_fields__", {}).items()}
        for name in _first(kind, "names", lambda: sorted(members)):
            member = members.get(name)
            if not (name.startswith("_") and name.endswith("_")):
                if callable(member) or isinstance(member, property | classmethod):
                    self.found.append([name, self._describe(member)])
                else:
                    self._variables.append((kind, name, member, False))
            elif isinstance(member, FunctionType | staticmethod | classmethod):
                # What `dataclass` and `Enum` add differs between versions of Python, and follows from the definition.
                function = _innermost(member)
                is_generated = isinstance(function, FunctionType) and function.__code__.co_filename == "<string>"
                if self._is_own(function) and not (is_generated and kind.__name__ in source.classes):
                    self.found.append([name, self._describe(member)])

    def _read_statement(self, statement: Statement, scope: dict[str, Any], source: Source) -> None:
        self.found.append(statement.version)
        self._named.update(statement.attributes, {"getattr"}.intersection(statement.names))
        # A script may go on to define more of them, with what its runs gave.
        is_code = isinstance(statement, Body)
        defined = scope if is_code else _first(scope, statement, lambda: scope.keys() & statement.names)
        for name in statement.names:
            if name in defined:
                self._read_global(scope, name, source, is_live=is_code)

    def _read_global(self, scope: dict[str, Any], name: str, source: Source, is_live: bool = True) -> None:
        """Its value, and the statements that made it, which say what a library's object does not show."""
        if name.startswith("__") or name not in scope:
            return
        value = scope[name] if is_live else _first(scope, ("value", name), lambda: scope[name])
        if self._is_new(scope, (name, is_live)):
            self._add_source(source)
            if isinstance(value, FunctionType | type):
                self.found.append([name, self._describe(value)])
            else:
                self._variables.append((scope, name, value, not is_live))
        if not self._is_new(scope, name):
            return
        for statement in source.statements.get(name, ()):
            self._read_statement(statement, scope, source)
        if name in source.imports:
            path, original = source.imports[name]
            with suppress(ImportError):
                module = sys.modules.get(importlib.util.resolve_name(path, scope.get("__package__")))
                if module and self._is_own(module):
                    self._read_global(vars(module), original, _module_source(module), is_live=False)

    def _read_modules(self) -> None:
        """Of the user's modules, the attributes that the code names."""
        for module in self._modules:
            for name in sorted(vars(module) if "getattr" in self._named else self._named & vars(module).keys()):
                self._read_global(vars(module), name, _module_source(module))

    def _read_variable(self, holder: object, name: str, value: object, is_data: bool) -> None:
        writers = self._writers.get(name, set())
        if "" in writers or writers & self._named or (writers and "getattr" in self._named):
            value = _first(holder, ("value", name), lambda: value)
        described = self._describe(value, name)
        # Of a read-only tool's data, only the code that it leads to counts.
        if self._is_pure or not is_data or not (_constant(value) or isinstance(value, _TABLES)):
            self.found.append([name, described])

    def _add_source(self, source: Source) -> None:
        if self._is_new(source):
            self._transient |= source.transient

    def _is_new(self, thing: object, part: object = None) -> bool:
        is_new = (id(thing), part) not in self._seen
        self._seen[id(thing), part] = thing
        return is_new

    def _is_holder(self, value: object) -> bool:
        return isinstance(value, _HOLDERS) or self._is_own(type(value))

    def _is_own(self, thing: object) -> bool:
        package = _package(thing)
        if package in self._packages:
            return True
        if package in sys.stdlib_module_names or package == "kvmemory":
            return False
        if isinstance(thing, FunctionType):
            path = thing.__code__.co_filename
        else:
            path = _file(thing if isinstance(thing, ModuleType) else sys.modules.get(getattr(thing, "__module__", "")))
        return bool(path) and not os.path.normcase(path).startswith(_libraries())


class _Same:
    """Equal only to one that holds the same object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


@functools.lru_cache(4096)
def _notes(holder: _Same) -> dict[object, Any]:
    return {}


def _first(holder: object, aspect: object, find: Callable[[], T]) -> T:
    """What was found when this was first asked of this very object."""
    notes = _notes(_Same(holder))
    if aspect not in notes:
        notes[aspect] = find()
    return cast(T, notes[aspect])


def _body(code: CodeType) -> Body:
    return _first(code, "body", lambda: body_of(code))


def _module_source(module: ModuleType | None) -> Source:
    # A module that is reloaded gets a new spec.
    return _first(getattr(module, "__spec__", None) or module, "source", lambda: source_of(_file(module)))


def _file(module: ModuleType | None) -> str:
    return str(_fields(module).get("__file__") or "") if module else ""


def _fields(holder: object) -> dict[str, Any]:
    """Runs none of the user's code."""
    kind, found = type(holder), {}
    with suppress(AttributeError):
        found = object.__getattribute__(holder, "__dict__")
    for name, slot in _first(kind, "slots", lambda: _slots(kind)):
        with suppress(AttributeError):  # The slot is empty.
            found = {**found, name: slot.__get__(holder)}
    return found


def _closure(function: object) -> Iterator[tuple[object, str, object]]:
    if isinstance(function, FunctionType):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is still empty.
                yield cell, name, cell.cell_contents


def _slots(kind: type) -> list[tuple[str, MemberDescriptorType]]:
    members = [member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).items()]
    return [(name, member) for name, member in members if isinstance(member, MemberDescriptorType)]


def _constant(value: object) -> object:
    """As JSON, or None if it is no simple value."""
    if isinstance(value, enum.Enum):
        return [value.name, _constant(value.value)]
    if isinstance(value, str | PurePath) and str(value).startswith(_spellings(tempfile.gettempdir())):
        return "a temporary path"
    if isinstance(value, re.Pattern):
        return [ascii(value.pattern), int(value.flags)]
    if isinstance(value, _VALUES):
        return [str(value)]
    if type(value) is int:
        return hex(value)
    return ascii(value) if isinstance(value, _PLAIN) else None


def _title(value: object) -> str:
    return str(getattr(value if isinstance(value, type) or inspect.isroutine(value) else type(value), "__name__", ""))


def _text(key: object) -> str:
    return key if isinstance(key, str) else ""


def _order(item: object) -> object:
    """A set's own order differs from one process to the next."""
    if isinstance(item, tuple):
        return [_order(part) for part in item]
    return _constant(item) or [_title(item), [_constant(value) for value in _fields(item).values()]]


def _package(thing: object) -> str:
    if isinstance(thing, FunctionType):  # A wrapper has the `__module__` of what it wraps.
        name = thing.__globals__.get("__name__")
    else:
        name = getattr(thing, "__name__" if isinstance(thing, ModuleType) else "__module__", "")
    return str(name).partition(".")[0]


def _innermost(function: Any) -> Any:
    while isinstance(function := inspect.unwrap(function), functools.partial | MethodType):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    return function


@functools.cache
def _spellings(folder: str) -> tuple[str, str]:
    """On macOS the temporary folder lies behind a link, and on Windows it may be known by a short name."""
    return folder + os.sep, os.path.realpath(folder) + os.sep


@functools.cache
def _libraries() -> tuple[str, ...]:
    # Windows also lists the environment's own folder, which may be the user's project.
    installed = [folder for folder in site.getsitepackages() if folder not in site.PREFIXES]
    folders = [*installed, site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return tuple(os.path.normcase(folder) + os.sep for folder in folders)
