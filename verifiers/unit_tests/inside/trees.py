"""A syntax tree as plain values. Bytecode would not do: the portable sandbox has another version of Python."""

from __future__ import annotations

import _ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def flattened(node: object) -> Any:
    if isinstance(node, _ast.AST):
        return type(node).__name__, {name: flattened(part) for name, part in vars(node).items()}
    return [flattened(item) for item in node] if isinstance(node, list) else node


def rebuilt(flat: Any) -> Any:
    if isinstance(flat, tuple):
        kind, parts = flat
        return getattr(_ast, kind)(**{name: rebuilt(part) for name, part in parts.items()})
    return [rebuilt(item) for item in flat] if isinstance(flat, list) else flat
