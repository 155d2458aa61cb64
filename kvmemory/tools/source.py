"""What a function's or a module's source says, in a form that comments, layout and Python's version do not change."""

import ast
import dis
import functools
import inspect
import linecache
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

from ..util.digest import digest

# The parts of a syntax tree that do not run when the function is called. Defaults count by their values.
_IDLE = ("annotation", "returns", "type_comment", "type_params", "kind", "ctx")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# What differs in each process: the clock, ids and places. Then the calls that only respell such a value.
_OF_THE_PROCESS = re.compile(
    r"(time|monotonic|perf_counter)(_ns)?|(utc)?now|getp?pid|gethostname|uuid[14]|token_(hex|urlsafe)"
    r"|mk[ds]?temp|gettempdir|(Named)?Temporary(File|Directory)|getcwd|cwd|home|abspath|expanduser|resolve|__file__"
)
_RESPELLS = re.compile(r"str|int|float|round|format|isoformat|timestamp|strip|join|dirname|realpath|Path|get|getenv")
_CREDENTIAL = re.compile(r"(?i)(?<![a-z])(token|secret|password|credentials?|(api|access|secret)_?key|authorization)$")


@dataclass(frozen=True)
class Statement:
    version: str
    names: tuple[str, ...]
    attributes: tuple[str, ...]


@dataclass
class Source:
    # By a global's name: the statements of the module that assign or fill it.
    statements: dict[str, list[Statement]] = field(default_factory=dict)
    # By a global's name: the module that it is imported from, and its name there.
    imports: dict[str, tuple[str, str]] = field(default_factory=dict)
    # By a class's name: its definition without its methods.
    classes: dict[str, list[Statement]] = field(default_factory=dict)
    # The variables, attributes and keys that are given a value of the process, such as its start time.
    transient: set[str] = field(default_factory=set)
    functions: dict[tuple[str, int], list[object]] = field(default_factory=dict)
    compiled: frozenset[CodeType] = frozenset()


@dataclass(frozen=True)
class Body(Statement):
    # What it assigns to is state, such as a counter.
    assigned: frozenset[str]
    source: Source


def body_of(code: CodeType) -> Body:
    """Where the source is missing, or is no longer what was loaded, the version comes from the bytecode."""
    steps = [step for inner in _within(code) for step in dis.get_instructions(inner)]
    own = {name for inner in _within(code) for name in inner.co_cellvars} - {*code.co_freevars}

    def named(*operations: str) -> tuple[str, ...]:
        return tuple(sorted({step.argval for step in steps if step.opname in operations}))

    source = source_of(code.co_filename)
    syntax = source.functions.get((code.co_name, code.co_firstlineno)) if code in source.compiled else None
    # `__init__` sets an object's attributes once, and other methods keep state in them.
    stores = ["STORE_GLOBAL", "STORE_DEREF", *(() if code.co_name.endswith("_init__") else ("STORE_ATTR",))]
    return Body(
        digest(inspect.getargs(code), syntax) if syntax else digest(_bytecode(code)),
        named("LOAD_GLOBAL", "LOAD_NAME"),
        named("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"),
        frozenset(named(*stores)) - own,
        source,
    )


def source_of(path: str) -> Source:
    linecache.checkcache(path)
    return _parsed("".join(linecache.getlines(path)))


@functools.lru_cache(64)
def _parsed(text: str) -> Source:
    try:
        with warnings.catch_warnings(action="ignore"):  # They were shown when it was imported.
            tree = ast.parse(text)
            return _read(tree, compile(tree, "", "exec", dont_inherit=True))
    except (SyntaxError, ValueError, RecursionError):
        return Source()


def _read(tree: ast.Module, code: CodeType) -> Source:
    source = Source(compiled=frozenset(_within(code)), transient=_transient(tree, set()))
    for node in ast.walk(tree):
        if isinstance(node, _FUNCTIONS):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            source.functions.setdefault((getattr(node, "name", "<lambda>"), first), []).append(_plain(node.body))
        elif isinstance(node, ast.ClassDef):
            members = [part for part in node.body if not isinstance(part, _FUNCTIONS)]
            parts = [*node.decorator_list, *node.bases, *node.keywords, *members]
            source.classes.setdefault(node.name, []).append(_statement(parts))
    for node in _module_level(tree):
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            source.imports |= {alias.asname or alias.name: (module, alias.name) for alias in node.names}
        for name in _filled(node):
            source.statements.setdefault(name, []).append(_statement([node]))
    return source


def _module_level(parent: ast.AST) -> Iterator[ast.AST]:
    """The simple statements that run on import, and the heads of its loops."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.For):
            yield ast.Assign([node.target], node.iter)
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.expr)):
            continue
        if not hasattr(node, "body") and not isinstance(node, ast.Match):
            yield node
        elif not (isinstance(node, ast.If) and "__name__" in _statement([node.test]).names):
            yield from _module_level(node)


def _filled(statement: ast.AST) -> set[str]:
    """`a = …`, `a[k] = …`, `a.b += …` and `a.update(…)` all give `a`."""
    pending: list[ast.AST] = []
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        pending += [statement.value.func] if isinstance(statement.value.func, ast.Attribute) else []
    elif isinstance(statement, ast.Assign | ast.Delete):
        pending += statement.targets
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        pending.append(statement.target)
    for node in pending:
        if isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
            pending.append(node.value)
        pending += getattr(node, "elts", ())
    return {node.id for node in pending if isinstance(node, ast.Name)}


def _statement(parts: list[ast.AST] | list[ast.expr]) -> Statement:
    nodes = [node for part in parts for node in ast.walk(part)]
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {_label(name) for node in nodes if isinstance(node, ast.comprehension) for name in ast.walk(node.target)}
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return Statement(digest(_plain(parts)), tuple(sorted(names - local)), tuple(sorted(attributes)))


def _transient(scope: ast.AST, outer: set[str]) -> set[str]:
    """Without a function's own variables, which are gone when it returns and must not hide a namesake."""
    known, nodes, inner = set(outer), list(ast.iter_child_nodes(scope)), []
    for node in nodes:
        if isinstance(node, _FUNCTIONS):
            inner.append(node)
            continue
        nodes += ast.iter_child_nodes(node)
        known |= {label for label, value in _bindings(node) if _is_transient(label, value, known)}
    found = known.union(*(_transient(function, known) for function in inner))
    if isinstance(scope, ast.Module):
        return found
    local = {node.id for node in nodes if isinstance(node, ast.Name)}
    kept = {_label(node) for function in inner for node in ast.walk(function)}
    kept |= {_label(node) for node in nodes if not isinstance(node, ast.Name)}
    kept |= {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    return found - (local - kept)


def _bindings(node: ast.AST) -> list[tuple[str, ast.expr]]:
    if isinstance(node, ast.Assign):
        return [(_label(target), node.value) for target in node.targets]
    if isinstance(node, ast.AnnAssign) and node.value:
        # A field's `default_factory=time.time` is a call of it.
        keywords = getattr(node.value, "keywords", ())
        made: list[ast.expr] = [ast.Call(word.value, [], []) for word in keywords if word.arg == "default_factory"]
        return [(_label(node.target), value) for value in made or [node.value]]
    if isinstance(node, ast.keyword):
        return [(node.arg or "", node.value)]
    if isinstance(node, ast.Dict):
        return [(_label(key), value) for key, value in zip(node.keys, node.values, strict=True)]
    return []


def _label(node: ast.AST | None) -> str:
    if isinstance(node, ast.Subscript):
        return _label(node.slice) if isinstance(node.slice, ast.Constant) else ""
    return str(node.value if isinstance(node, ast.Constant) else getattr(node, "id", getattr(node, "attr", "")))


def _is_transient(label: str, value: ast.expr, known: set[str]) -> bool:
    """What any other call makes of such a value, like the text of a file or the year, is a constant again."""
    nodes = list(ast.walk(value))
    words = {_label(node) for node in nodes}
    calls = {_label(node.func) for node in nodes if isinstance(node, ast.Call)}
    sources = set(filter(_OF_THE_PROCESS.fullmatch, calls))
    if not label or words & {"year", "month", "day"} or not all(map(_RESPELLS.fullmatch, calls - sources)):
        return False
    if words & {"environ", "getenv"}:
        return any(map(_CREDENTIAL.search, {label, *words}))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return bool(sources or names & known or "__file__" in names)


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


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


def _plain(node: object) -> object:
    """Unlike `ast.dump`, the same in each version of Python, and without docstrings."""
    if isinstance(node, list):
        return [_plain(part) for part in node if not (isinstance(part, ast.Expr) and type(part.value) is ast.Constant)]
    if not isinstance(node, ast.AST):
        return ascii(node)
    parts = {name: part for name, part in ast.iter_fields(node) if name not in _IDLE and part not in (None, [])}
    return [type(node).__name__, {name: _plain(part) for name, part in parts.items()}]
