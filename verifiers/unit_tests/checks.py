"""Finds the statements of a test that can fail it, and has them counted as they run."""

import ast

from .inside.runner import COUNT

Function = ast.FunctionDef | ast.AsyncFunctionDef


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def has_check(node: ast.AST) -> bool:
    return any(_is_check(each) or _is_alarm(each) for each in ast.walk(node))


def _callee(node: ast.AST) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _is_check(node: ast.AST) -> bool:
    if isinstance(node, ast.Assert):
        return any(isinstance(each, ast.Name) for each in ast.walk(node.test)) and not _is_always_true(node.test)
    if not isinstance(node, ast.Call) or not (name := _callee(node).rpartition(".")[2]).startswith(
        ("assert", "raises")
    ):
        return False
    return name.startswith("assert_") or not all(isinstance(each, ast.Constant) for each in node.args)


def _is_always_true(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp):
        return (any if isinstance(test.op, ast.Or) else all)(map(_is_always_true, test.values))
    return isinstance(test, ast.Lambda | ast.GeneratorExp) or (isinstance(test, ast.Constant) and bool(test.value))


def _is_alarm(node: ast.AST) -> bool:
    """Fails whenever it is reached, so the check is the `if` or `try` around it."""
    if isinstance(node, ast.Assert):
        return isinstance(node.test, ast.Constant) and not node.test.value
    return isinstance(node, ast.Raise) or _callee(node).rpartition(".")[2] == "fail"


def counting_checks(tree: ast.Module) -> ast.Module:
    """A loop over an empty result runs no assert, and must not pass for that."""
    _Counting().generic_visit(tree)
    return ast.fix_missing_locations(tree)


class _Counting(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST | list[ast.AST]:
        if isinstance(node, ast.Expr) and any(
            _callee(each) in ("unittest.main", "pytest.main") for each in ast.walk(node)
        ):
            return ast.copy_location(ast.Pass(), node)
        if isinstance(node, ast.If | ast.Try):
            counts = any(map(_is_alarm, ast.walk(node))) and not is_main_guard(node)
        elif isinstance(node, ast.With):
            counts = any(_is_check(each.context_expr) for each in node.items)
        else:
            counts = (
                _is_check(node.value)
                if isinstance(node, ast.Expr)
                else isinstance(node, ast.Assert) and _is_check(node)
            )
        self.generic_visit(node)
        count = ast.Expr(ast.Call(ast.Name(COUNT, ast.Load()), [], []))
        return [ast.copy_location(count, node), node] if counts else node
