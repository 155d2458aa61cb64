"""Reads the tests once, when the verifier is made: what they take from the solution, and what they check."""

import ast
import builtins
import marshal
import re
import symtable
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TypeGuard

from kvmemory.domain.errors import InputError
from kvmemory.sandbox import Limits

from .checks import Function, counting_checks, has_check, is_main_guard
from .inside.runner import FILE
from .inside.trees import flattened

# Tests often lean on the solution's imports. These are imported for them, so that the solution cannot supply its own.
_ALIASES = {"np": "numpy", "numpy": "numpy", "pytest": "pytest"}
_HELPERS = {
    name: f"{module}:{name}"
    for module, names in {
        "collections": "Counter OrderedDict defaultdict deque namedtuple",
        "copy": "deepcopy",
        "datetime": "date timedelta",
        "decimal": "Decimal",
        "fractions": "Fraction",
        "math": "inf isclose isnan pi",
        "pytest": "approx raises",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Suite:
    # What the runner needs, marshalled.
    packed: bytes
    # The names that the solution should define.
    names: frozenset[str]
    # Those that are taken for the standard library's, and so must not be the solution's.
    helpers: frozenset[str]
    # The builtin that the solution is taken to replace, as the tests use nothing else.
    replaced_builtin: str | None


def read_suite(source: str, entry_point: str | None, module: str | None, limits: Limits) -> Suite:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _read(ast.parse(source, FILE), entry_point, module, limits)
    except SyntaxError as error:
        raise InputError(f"The tests are not valid Python at line {error.lineno}: {error.msg}. Correct them.") from None
    except InputError:
        raise
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"The tests cannot be parsed ({error or 'too deeply nested'}). Simplify them.") from None


def _read(tree: ast.Module, entry_point: str | None, module: str | None, limits: Limits) -> Suite:
    if entry_point and "check" in _functions(tree) and "check" not in _used(tree):
        tree.body += ast.increment_lineno(ast.parse(f"check({entry_point})"), tree.body[-1].end_lineno or 0).body
    tests = [each for each in tree.body if _is_test(each)]
    _require_checks(tree, tests)

    free = _free_names(tree)
    owners = {each.value.id for each in ast.walk(tree) if isinstance(each, ast.Attribute) and _is_name(each.value)}
    libraries = {
        name: _ALIASES.get(name, name)
        for name in free & owners - _called(tree) - {entry_point}
        if name in sys.stdlib_module_names or name in _ALIASES
    }
    names = {name for name in free - libraries.keys() if name == entry_point or not hasattr(builtins, name)}
    if helpers := (names & _HELPERS.keys()) - {entry_point} if names - _HELPERS.keys() else set():
        names, libraries = names - helpers, libraries | {name: _HELPERS[name] for name in helpers}
    modules = _solution_modules(tree, module, names, limits)
    imports = [each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom) and _module_of(each) in modules]
    imported = {alias.name for each in imports for alias in each.names} - {"*"}
    replaced = None
    if not names and not imported and len(imports) == len(list(_imports_of(tree, modules))):
        replaced = _replaced_builtin(tree, free)
        names = {replaced}

    for each in imports:
        each.module, each.level = _module_of(each), 0
        if each.names[0].name == "*":  # The solution must not choose which of the tests' names it replaces.
            each.names = [ast.alias("__name__", "__solution__")]
    checkers = {each.name for each in tree.body if isinstance(each, Function) and each not in tests and has_check(each)}
    is_main = any(
        is_main_guard(each) and (has_check(each) or _used(each) & checkers or not tests) for each in tree.body
    )
    runner = {
        "name": "__main__" if is_main else FILE.removesuffix(".py"),
        "names": names,
        "uses_super": "super" in free,
        "reads_logs": bool(re.search("caplog|assert(No)?Logs|logging", ast.unparse(tree))),
        "imported": sorted(imported),
        "libraries": libraries,
        "modules": sorted(modules),
        "needs_pytest": bool(tests) and _needs_pytest(tree, tests),
        "functions": list(dict.fromkeys(each.name for each in tests)),
        "tree": flattened(counting_checks(tree)),
    }
    compile(tree, FILE, "exec")  # Some errors of syntax show only here.
    attributes = {
        each.attr
        for each in ast.walk(tree)
        if isinstance(each, ast.Attribute) and modules and not isinstance(each.value, ast.Call)
    }
    return Suite(marshal.dumps(runner, 4), frozenset(names | imported or attributes), frozenset(helpers), replaced)


def _is_name(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name)


def _functions(tree: ast.Module | ast.ClassDef) -> set[str]:
    return {each.name for each in tree.body if isinstance(each, Function)}


def _used(tree: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(tree) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)}


def _called(tree: ast.AST) -> set[str]:
    return {each.func.id for each in ast.walk(tree) if isinstance(each, ast.Call) and _is_name(each.func)}


def _is_test(node: ast.stmt) -> TypeGuard[Function | ast.ClassDef]:
    if isinstance(node, ast.ClassDef):
        return any(isinstance(each, Function) and each.name.startswith("test") for each in node.body)
    return isinstance(node, Function) and node.name.startswith("test")


def _require_checks(tree: ast.Module, tests: list[Function | ast.ClassDef]) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and isinstance(node.test, ast.Tuple):
            raise InputError(
                f"Line {node.lineno} of the tests asserts a tuple, which is always true. Drop its brackets."
            )
    used = _used(tree)
    for kind in (each for each in tests if isinstance(each, ast.ClassDef) and each.name not in used):
        is_plain = set(map(ast.unparse, kind.bases)) <= {"object"}
        if is_plain and (not kind.name.startswith("Test") or "__init__" in _functions(kind)):
            raise InputError(f"The tests in class {kind.name} would never run. Name it Test..., with no __init__.")
    idle = [each for each in tree.body if isinstance(each, Function) and each not in tests and each.name not in used]
    if not any(has_check(each) for each in tree.body if each not in idle):
        if "check" in (each.name for each in idle):
            raise InputError("The tests assert nothing, as they never call check. Give entry_point='name'.")
        raise InputError("The tests assert nothing, so any code would pass. Add an assert that runs.")


def _free_names(tree: ast.Module) -> set[str]:
    """The global names that the tests read and never bind."""
    read, bound, waiting = set(), set(), [top := symtable.symtable(ast.unparse(tree), FILE, "exec")]
    while waiting:
        table = waiting.pop()
        waiting += table.get_children()
        for symbol in table.get_symbols():
            if table is top or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    bound.add(symbol.get_name())
                elif symbol.is_referenced():
                    read.add(symbol.get_name())
    return {name for name in read - bound if not name.startswith("__")}


def _module_of(node: ast.ImportFrom) -> str:
    return "solution" if node.level else node.module or ""


def _imports_of(tree: ast.Module, wanted: set[str] | None = None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            found = [_module_of(node)] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from (each for each in found if wanted is None or each in wanted)


def _solution_modules(tree: ast.Module, module: str | None, names: set[str], limits: Limits) -> set[str]:
    """The imports that mean the solution: those of the one package that is not installed, or of the one named."""
    imported = set(_imports_of(tree))
    roots = {each.partition(".")[0] for each in imported}
    absent = {each for each in roots if each == "solution" or not _is_installed(each, limits)}
    if module and module.partition(".")[0] not in roots:
        raise InputError(f"module is {module!r}, which the tests never import. Give a name that they do.")
    if module or "solution" in absent or len(absent) != 1:
        own = (module or "solution").partition(".")[0]
    else:
        (own,) = absent
        stars = (each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom) and each.names[0].name == "*")
        if names and not any(stars):
            raise InputError(
                f"The tests import {own}, which is not installed, and never define {min(names)}. "
                f"Install it, or give module={own!r} if it means the solution."
            )
    if others := sorted(absent - {own}):
        raise InputError(
            f"The tests import {' and '.join(others)}, which the sandbox cannot find. "
            "Install what they need, and give module='name' for the import that means the solution."
        )
    paths = [each.split(".") for each in imported if each.partition(".")[0] == own]
    return {".".join(parts[:end]) for parts in paths for end in range(1, len(parts) + 1)}


def _is_installed(name: str, limits: Limits) -> bool:
    if name in sys.stdlib_module_names:
        return True
    if (spec := find_spec(name)) is None:
        return False
    places = list(spec.submodule_search_locations or [spec.origin or ""])
    return any(map(limits.can_import, places))


def _replaced_builtin(tree: ast.Module, free: set[str]) -> str:
    calls = [_called(each) & free for each in ast.walk(tree) if isinstance(each, ast.Assert)]
    if len(shared := set.intersection(*calls) if calls else set()) != 1:
        raise InputError(
            "The tests use nothing from the solution, so any code would pass. Call it from them, or give "
            "entry_point= or module= if it has the name of a builtin or of an installed package."
        )
    return shared.pop()


def _needs_pytest(tree: ast.Module, tests: list[Function | ast.ClassDef]) -> bool:
    """Plain functions are simply called, which saves starting pytest."""
    hooks = any(name.lower().startswith(("setup", "teardown", "pytest_")) for name in _functions(tree))
    uses_pytest = "pytest" in _used(tree) or any(each.startswith(("pytest", "unittest")) for each in _imports_of(tree))
    plain = all(
        isinstance(each, ast.FunctionDef)
        and not (each.decorator_list or any(ast.iter_child_nodes(each.args)))
        and not any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(each))
        for each in tests
    )
    return hooks or uses_pytest or not plain
