"""The guest is Python 3.14. Code that the user's older Python would refuse must not pass there."""

import ast
import sys
import warnings


def as_the_users_python_reads(code: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(code, "code", "exec", dont_inherit=True)
            tree = ast.parse(code)
    except (SyntaxError, ValueError) as error:
        return f"raise {type(error).__name__}({getattr(error, 'msg', str(error))!r})"
    futures = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    if sys.version_info >= (3, 14) or any(alias.name == "annotations" for node in futures for alias in node.names):
        return code
    evaluating = _EvaluatingAnnotations()
    tree = evaluating.visit(tree)
    return ast.unparse(tree) if evaluating.has_found_any else code


class _EvaluatingAnnotations(ast.NodeTransformer):
    """Before 3.14, `def f(x: List[int])` fails at once if List was never imported."""

    has_found_any = False
    _is_in_function = False

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.AST]:
        self._visit_body(node, is_function=True)
        parameters = [parameter for parameter in ast.walk(node.args) if isinstance(parameter, ast.arg)]
        annotations = [*(parameter.annotation for parameter in parameters), node.returns]
        return [node] if getattr(node, "type_params", None) else [*self._evaluating(annotations), node]

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self._visit_body(node, is_function=False)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.AST]:
        return [node] if self._is_in_function else [node, *self._evaluating([node.annotation])]

    def _visit_body(self, node: ast.AST, is_function: bool) -> None:
        outer, self._is_in_function = self._is_in_function, is_function
        self.generic_visit(node)
        self._is_in_function = outer

    def _evaluating(self, annotations: list[ast.expr | None]) -> list[ast.AST]:
        present = [annotation for annotation in annotations if annotation]
        self.has_found_any |= bool(present)
        return [ast.Expr(ast.Tuple(present, ast.Load()))] if present else []
