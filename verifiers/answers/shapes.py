"""Different ways of writing one solution: lists and ±, named values, inequalities and intervals."""

from .nodes import INFINITY, Node, is_expression, variables, walk, with_sign

_FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_BELOW: Node = ("neg", INFINITY)


def has_both_signs(node: Node) -> bool:
    return any(each[0] == "pm" for each in walk(node))


def members(node: Node) -> list[Node]:
    """The items of a list or a set, or the node itself, with each ± written out."""
    items = node[2:] if node[0] == "list" else node[1:] if node[0] == "set" else [node]
    return [with_sign(each, negative) for each in items for negative in (False, True)[: 1 + has_both_signs(each)]]


def assignment(node: Node) -> tuple[str, Node] | None:
    """The name and value of `x = 3`, `x = 1 + 2 = 3` or `3 = x`."""
    if node[0] != "rel" or set(node[1].split()) != {"="}:
        return None
    for name, value in (node[2], node[-1]), (node[-1], node[2]):
        if name[0] == "sym" and name[1] not in variables(value) and (name[1] not in ("pi", "inf")):
            return (name[1], value) if name is node[2] or not variables(value) else None
    return None


def named_values(node: Node) -> dict[str, Node] | None:
    """The values in `x = 1, y = 2` or `(x, y) = (1, 2)`."""
    if node[0] == "rel" and node[1] == "=" and node[2][0] == node[3][0] == "seq" and len(node[2]) == len(node[3]):
        pairs = [assignment(("rel", "=", *sides)) for sides in zip(node[2][2:], node[3][2:], strict=True)]
    else:
        pairs = list(map(assignment, node[2:])) if node[0] in ("list", "seq") and node[1] != "or" else []
    values = dict(filter(None, pairs))
    return values if len(values) == len(pairs) > 1 else None


def intervals(node: Node) -> tuple[str | None, list[Node]] | None:
    """The variable, if one is named, and the intervals, for anything that describes a range of numbers."""
    if node[0] == "seq":
        return (None, [node]) if len(node) == 4 and all(map(is_expression, node[2:])) else None
    if node[0] == "rel":
        if node[1] == "∈" and node[2][0] == "sym" and (inner := intervals(node[3])):
            return node[2][1], inner[1]
        return _inequality(node)
    if node[0] not in ("union", "list"):
        return None
    items = node[1:] if node[0] == "union" else node[2:]
    parts = [(None, [each]) if node[0] == "union" and each[0] == "set" else intervals(each) for each in items]
    names, pieces = {each[0] for each in parts if each}, [piece for each in parts if each for piece in each[1]]
    if None in parts or len(names) > 1:
        return None
    if node[0] == "union" or (node[1] == "or" and None not in names):
        return names.pop(), pieces
    for lower, upper in (pieces, pieces[::-1]) if len(pieces) == 2 and None not in names else ():
        if lower[3] == INFINITY and upper[2] == _BELOW and node[1] == "and":
            return names.pop(), [("seq", lower[1][0] + upper[1][1], lower[2], upper[3])]
    return None


def _inequality(node: Node) -> tuple[str, list[Node]] | None:
    signs, sides = node[1].split(), list(node[2:])
    if not all(map(is_expression, sides)):
        return None
    if signs == ["≠"] and sides[0][0] == "sym" and not variables(sides[1]):
        return sides[0][1], [("seq", "()", _BELOW, sides[1]), ("seq", "()", sides[1], INFINITY)]
    if set(signs) <= {">", ">="}:
        signs, sides = [_FLIPPED[each] for each in reversed(signs)], sides[::-1]
    places = [place for place, side in enumerate(sides) if variables(side)]
    if not set(signs) <= {"<", "<="} or len(places) != 1 or sides[places[0]][0] != "sym":
        return None
    if len(sides) == 2:
        signs, sides = (["<", *signs], [_BELOW, *sides]) if places == [0] else ([*signs, "<"], [*sides, INFINITY])
    elif len(sides) > 3 or places != [1]:
        return None
    brackets = ("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]")
    return sides[1][1], [("seq", brackets, sides[0], sides[2])]


def rows(node: Node) -> Node:
    """A matrix as nested brackets, and a vector as a tuple."""
    width, items = node[1], node[2:]
    if width in (1, len(items)):
        return "seq", "()", *items
    return "seq", "[]", *(("seq", "[]", *items[start : start + width]) for start in range(0, len(items), width))
