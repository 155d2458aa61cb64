"""Tells the programs that only compute and print. They can neither change nor see anything that outlives them.

Such a program sets no attribute, reads only those that are listed here, and catches no error. So whatever else it asks
for ends it, and it cannot tell that it shares its interpreter.
"""

import ast
import bisect
import builtins
import collections
import fractions
import functools
import heapq
import itertools
import math
import string
from types import ModuleType

_SYNTAX = """
    Module Expr Assign AugAssign AnnAssign Delete For While If Break Continue Pass Assert Raise Global Nonlocal
    FunctionDef Lambda Return Yield YieldFrom arguments arg Call keyword Starred Constant Subscript Slice NamedExpr
    BoolOp BinOp UnaryOp Compare IfExp List Tuple Set Dict ListComp SetComp DictComp GeneratorExp comprehension
    JoinedStr FormattedValue Name alias operator unaryop boolop cmpop expr_context
"""
_BUILTINS = """
    abs all any bin bool chr complex dict divmod enumerate filter float format frozenset hex int isinstance iter len
    list map max min next oct ord pow print range repr reversed round set slice sorted str sum tuple zip
"""
_MODULES = {module.__name__: module for module in (bisect, collections, fractions, functools, heapq, itertools, math)}
_VALUES = int, float, complex, str, list, tuple, dict, set, collections.deque, collections.Counter, fractions.Fraction
_ATTRIBUTES = {
    *(name for owner in (*_VALUES, bisect, heapq, itertools, math) for name in dir(owner) if not name.startswith("_")),
    *("Counter", "Fraction", "cache", "defaultdict", "deque", "from_iterable", "lru_cache", "reduce"),
} - {"format", "format_map"}  # Their fields can name any attribute.
_NODES = tuple(getattr(ast, name) for name in _SYNTAX.split())


def is_plain(tree: ast.Module) -> bool:
    return all(map(_is_allowed, ast.walk(tree)))


def new_globals() -> dict[str, object]:
    allowed = {name: getattr(builtins, name) for name in _BUILTINS.split()}
    return {"__name__": "__main__", "__builtins__": allowed | {"__import__": _import}}


def _import(name: str, *_: object) -> ModuleType:
    return _MODULES[name]


def _is_allowed(node: ast.AST) -> bool:
    # Binding __builtins__, even by an import or a def, would replace them.
    names = (getattr(node, field, None) or "" for field in ("id", "name", "asname"))
    if any(name.startswith("__") and name != "__name__" for name in names):
        return False
    if isinstance(node, ast.Attribute):
        return isinstance(node.ctx, ast.Load) and (node.attr in _ATTRIBUTES or _formats_plainly(node))
    if isinstance(node, ast.Import):
        return all(alias.name in _MODULES for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        return node.module in _MODULES and not node.level and all(alias.name in _ATTRIBUTES for alias in node.names)
    return isinstance(node, _NODES)


def _formats_plainly(node: ast.Attribute) -> bool:
    if node.attr != "format" or not isinstance(node.value, ast.Constant) or not isinstance(node.value.value, str):
        return False
    fields = string.Formatter().parse(node.value.value)
    return all("." not in (name or "") and "{" not in (layout or "") for _, name, layout, _ in fields)
