"""A version of a tool's code: its own, that of the user's helpers that it reaches, and the constants that they read.

It comes from the syntax tree, so that comments, layout, paths and Python's version do not count. Where the source is
missing, or is no longer what was loaded, it comes from the bytecode.
"""

import ast
import datetime
import decimal
import dis
import enum
import fractions
import functools
import inspect
import linecache
import os
import re
import site
import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ..digest import digest

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range)
_VALUES = (decimal.Decimal, fractions.Fraction, datetime.date, datetime.time, datetime.timedelta)
# The parts of a syntax tree that do not run when the function is called. Defaults count by their values.
_IDLE = ("annotation", "returns", "type_comment", "type_params", "kind", "ctx")
_DEEPEST = 8
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def code_version(functions: Sequence[Callable[..., Any]], is_pure: bool) -> str:
    """A pure tool's tables and its object's attributes are constants too. Another tool's are the data that it reads."""
    return digest(_Walk(functions, is_pure).found)[:16]


def entry_points(functions: Sequence[Callable[..., Any]]) -> frozenset[CodeType]:
    """The code that is on the stack while the tool runs."""
    inner = map(_innermost, functions)
    return frozenset(function.__code__ for function in inner if isinstance(function, FunctionType))


@dataclass(frozen=True)
class _Body:
    version: str
    global_names: tuple[str, ...]
    attributes: tuple[str, ...]
    # What it assigns to is state, such as a counter.
    assigned: frozenset[str]


class _Walk:
    def __init__(self, functions: Sequence[Callable[..., Any]], is_pure: bool) -> None:
        self._is_pure = is_pure
        # An installed program's helpers are in its own package.
        self._packages = {_package(_innermost(function)) for function in functions} - {"kvmemory"}
        self._seen: dict[object, object] = {}
        self._pending: list[FunctionType] = []
        self._assigned: set[str] = set()
        self._attributes: dict[str, None] = {}
        self._holders: dict[int, object] = {}
        self._constants: list[tuple[str, object]] = []
        self.found: list[object] = [self._describe(function) for function in functions]
        while self._pending:
            while self._pending:
                self._read(self._pending.pop())
            self._read_attributes()
        self.found += [constant for constant in self._constants if constant[0] not in self._assigned]

    def _describe(self, value: object) -> object:
        """A constant as JSON, or None. The code that a value leads to is noted for reading."""
        if (constant := _constant(value)) is not None:
            return constant
        if isinstance(value, tuple):
            return [self._describe(item) for item in value]
        if isinstance(value, frozenset):
            return _contents(value, _DEEPEST)
        if isinstance(value, functools.partial):
            keywords = {name: self._describe(given) for name, given in sorted(value.keywords.items())}
            inner = self._describe(value.func)
            return [inner, self._describe(value.args), keywords] if value.args or keywords else inner
        if isinstance(value, MethodType):
            self._describe(value.__self__)
            return self._describe(value.__func__)
        if isinstance(value, property):
            return self._describe(value.fget)
        if isinstance(value, FunctionType) and self._is_own(value):
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                self._pending.append(value)
            return _body(value.__code__).version
        if (wrapped := _attribute(value, "__wrapped__")) is not None and not isinstance(value, type):
            return self._describe(value.__func__ if isinstance(value, staticmethod | classmethod) else wrapped)
        if isinstance(value, dict | list | set):
            # A table of functions is code. It is known by its first item, so that a large one of data costs nothing.
            items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
            functions = takewhile(lambda item: isinstance(item, FunctionType), items)
            code = [self._describe(function) for function in functions]
            return [_as_first_seen(_Same(value)), code] if self._is_pure else code or None
        if self._is_own(value if isinstance(value, ModuleType | type) else type(value)):
            self._holders.setdefault(id(value), value)
        elif inspect.isroutine(value):
            return getattr(value, "__name__", None)
        return None

    def _read(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        body = _body(code)
        self.found.append(body.version)
        self._assigned |= body.assigned
        self._attributes |= dict.fromkeys(body.attributes)
        self.found.append(self._describe(function.__defaults__ or ()))
        self.found.append({name: self._describe(given) for name, given in (function.__kwdefaults__ or {}).items()})
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is still empty.
                self._note(name, cell.cell_contents)
        for name in body.global_names:
            if name in scope and not name.startswith("__"):
                self._note(name, scope[name])

    def _read_attributes(self) -> None:
        """Of the user's modules, classes and objects: those that the code names. Reading one may bring more."""
        while todo := [
            (holder, name)
            for holder in self._holders.values()
            for name in (*self._attributes, "__init__", "__post_init__", "__call__")
            if (id(holder), name) not in self._seen
        ]:
            for holder, name in todo:
                self._seen[id(holder), name] = holder
                value, is_module = _attribute(holder, name), isinstance(holder, ModuleType)
                is_data = not is_module and not isinstance(holder, type) and value is not _attribute(type(holder), name)
                if value is None or (name.startswith("__") and not isinstance(value, FunctionType)):
                    continue
                if self._is_pure or not is_data or not isinstance(value, (*_PLAIN, *_VALUES, tuple, frozenset)):
                    self._note(name, value)

    def _note(self, name: str, value: object) -> None:
        described = self._describe(value)
        if described is not None:
            self._constants.append((name, described))

    def _is_own(self, thing: object) -> bool:
        package = _package(thing)
        if package in self._packages:
            return True
        if isinstance(thing, FunctionType):
            path = thing.__code__.co_filename
        else:
            module = thing if isinstance(thing, ModuleType) else sys.modules.get(getattr(thing, "__module__", ""))
            path = str(_attribute(module, "__file__") or "")
        is_library = package in sys.stdlib_module_names or package == "kvmemory" or path.startswith(_libraries())
        return bool(path) and not is_library


class _Same:
    """Equal only to one that holds the same object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


@functools.lru_cache(1024)
def _as_first_seen(table: _Same) -> str:
    """What is put into it later is a cache or a log."""
    return digest(_contents(table.value, _DEEPEST))


def _contents(value: object, depth: int) -> object:
    if not depth or not isinstance(value, dict | list | tuple | set | frozenset):
        return _constant(value)
    items = [_contents(item, depth - 1) for item in list(value.items() if isinstance(value, dict) else value)]
    return sorted(items, key=ascii) if isinstance(value, set | frozenset) else items


def _constant(value: object) -> object:
    """As JSON, or None if it is no simple value."""
    if isinstance(value, enum.Enum):
        return [value.name, _constant(value.value)]
    if isinstance(value, str) and os.path.isabs(value) and os.path.exists(value):  # noqa: PTH110, PTH117
        return None  # It differs from one machine to the next.
    if isinstance(value, re.Pattern):
        return [ascii(value.pattern), int(value.flags)]
    if isinstance(value, _VALUES):
        return str(value)
    return hex(value) if type(value) is int else ascii(value) if type(value) in _PLAIN else None


def _attribute(holder: object, name: str) -> object:
    """Runs none of the user's code."""
    return inspect.getattr_static(holder, name, None)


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
def _libraries() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return tuple(folder + os.sep for folder in folders)


@functools.lru_cache(4096)
def _body(code: CodeType) -> _Body:
    steps = [step for inner in _within(code) for step in dis.get_instructions(inner)]
    own = {name for inner in _within(code) for name in inner.co_cellvars} - {*code.co_freevars}

    def named(*operations: str) -> list[str]:
        return sorted({step.argval for step in steps if step.opname in operations})

    # `__init__` sets an object's attributes once, and other methods keep state in them.
    stores = ["STORE_GLOBAL", "STORE_DEREF", *(() if code.co_name.endswith("_init__") else ("STORE_ATTR",))]
    return _Body(
        digest(_syntax(code) or _bytecode(code)),
        tuple(named("LOAD_GLOBAL", "LOAD_NAME")),
        tuple(named("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")),
        frozenset(named(*stores)) - own,
    )


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


def _syntax(code: CodeType) -> list[object]:
    tree, compiled = _parsed(_source(code.co_filename))
    if code not in compiled:
        return []
    found: list[object] = []
    for node in ast.walk(tree):
        if isinstance(node, _FUNCTIONS) and getattr(node, "name", "<lambda>") == code.co_name:
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            if first == code.co_firstlineno:
                found.append([inspect.getargs(code), _plain(node.body)])
    return found


def _bytecode(code: CodeType) -> list[object]:
    found: list[object] = [inspect.getargs(code)]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            found.append(_bytecode(step.argval))
        elif isinstance(step.argval, frozenset):  # Its order differs from one process to the next.
            found.append(sorted(map(ascii, step.argval)))
        else:
            found.append([step.opname, ascii(step.argval)])
    return found


def _source(path: str) -> str:
    linecache.checkcache(path)
    return "".join(linecache.getlines(path))


@functools.lru_cache(16)
def _parsed(source: str) -> tuple[ast.Module, frozenset[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # They were shown when it was imported.
            tree = ast.parse(source)
            return tree, frozenset(_within(compile(tree, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return ast.Module([], []), frozenset()


def _plain(node: object) -> object:
    """Unlike `ast.dump`, the same in each version of Python, and without docstrings."""
    if isinstance(node, list):
        return [_plain(part) for part in node if not (isinstance(part, ast.Expr) and type(part.value) is ast.Constant)]
    if not isinstance(node, ast.AST):
        return ascii(node)
    parts = {name: part for name, part in ast.iter_fields(node) if name not in _IDLE and part not in (None, [])}
    return [type(node).__name__, {name: _plain(part) for name, part in parts.items()}]
