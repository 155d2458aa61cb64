"""Small seeded edits of a right program, most of which make it wrong."""

import ast
import random

_SWAPS: dict[type, type] = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.FloorDiv: ast.Mod},
    **{ast.Mod: ast.FloorDiv, ast.And: ast.Or, ast.Or: ast.And, ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE},
    **{ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.In: ast.NotIn, ast.NotIn: ast.In},
}


def wrong_edits(code: str, count: int, seed: str) -> list[str]:
    """Each has one operator swapped, one whole number raised, one condition negated or one result dropped."""
    places = list(range(sum(1 for _ in ast.walk(ast.parse(code)))))
    random.Random(seed).shuffle(places)
    edits: list[str] = []
    while places and len(edits) < count:
        tree = ast.parse(code)
        if _edit(list(ast.walk(tree))[places.pop()]):
            edits.append(ast.unparse(tree))
    return edits


def _edit(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp | ast.BoolOp | ast.AugAssign) and type(node.op) in _SWAPS:
        node.op = _SWAPS[type(node.op)]()
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in _SWAPS:
        node.ops[0] = _SWAPS[type(node.ops[0])]()
    elif isinstance(node, ast.Constant) and type(node.value) is int:
        node.value += 1
    elif isinstance(node, ast.If | ast.IfExp):
        node.test = ast.UnaryOp(ast.Not(), node.test)
    elif isinstance(node, ast.Return) and node.value:
        node.value = None
    else:
        return False
    return True
