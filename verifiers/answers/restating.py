"""`17 * 23` equals the answer to "What is 17 * 23?", but does not give it."""

import re
from collections.abc import Iterator
from contextlib import suppress

from .errors import Unclear, Undecided
from .expressions import FUNCTIONS, NAMED
from .grammar import parse
from .nodes import Node, walk
from .tidying import squeezed, tidy

_SEARCHED_OF_TASK = 100_000
_PARSED_OF_TASK = 5_000
_PROSE = re.compile(rf"(?<![\\\w])(?!(?:{'|'.join([*FUNCTIONS, *NAMED])})\b)[A-Za-z]{{2,}}+(?: an?\b)?|[?:]|[.,] ")
_ASKS_FOR_FORM = re.compile(
    r"\b(?:simplif|reduce|express|convert|(?:re)?write|factor|expand|rationali[sz]|lowest terms)", re.IGNORECASE
)


def require_new(text: str, node: Node, task: str, key: Node = ()) -> None:
    task, shape = task[:_SEARCHED_OF_TASK], _unordered(node)
    if not task or shape == _unordered(key):
        return
    is_work = any(each[0] in ("add", "pow", "call") or (each[0] == "mul" and "*" in text) for each in walk(node))
    is_quoted = is_work and re.search(rf"(?<![\d.]){re.escape(squeezed(text))}(?!\d)", squeezed(task))
    # A bare number in the task may be the answer by chance, unless the key shows that another form is wanted.
    counts = is_work or (_ASKS_FOR_FORM.search(task) and (key or node[0] != "num"))
    if is_quoted or (counts and shape in _expressions(task)):
        raise Unclear("the answer only repeats the task")


def _expressions(task: str) -> Iterator[Node]:
    for piece in _PROSE.split(tidy(task[:_PARSED_OF_TASK])):
        with suppress(Undecided):
            yield _unordered(parse(piece.strip(" ,.="), "never"))


def _unordered(node: Node) -> Node:
    parts = [_unordered(each) if isinstance(each, tuple) else each for each in node]
    return (parts[0], *sorted(parts[1:], key=hash)) if node[:1] in (("add",), ("mul",)) else tuple(parts)
