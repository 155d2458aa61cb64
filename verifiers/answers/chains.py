"""`2 + 2 = 5` ends on 5, but does not give it: every link that can be worked out must hold."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from .comparison import Context
from .errors import Unclear, Undecided
from .grammar import parse
from .markup import tidy
from .nodes import Node, is_expression, variables, walk
from .solver import Solver
from .statements import Statement

MAX_LINKS = 50

_HERE = "\0"
_IN_WORDS = {"plus": "+", "minus": "-", "times": "*", "multiplied by": "*", "divided by": "/", "equals": "="}
_SPELLED = re.compile(rf"(?<=\d )(?:{'|'.join(_IN_WORDS)})(?= +\d)")
_SUM_IS = re.compile(r"^((?:So,? )?[\d. ]++[-+*/][-+*/\d. ]++)is(?: equal to)?\b")
_IGNORED = re.compile(r"\\cr[ &]*(?=[-+=*])|[&$°#]|(?<=[=+-]) ?\*\*|\*\*(?!\S)")
_BREAK = re.compile(
    r"(?P<bracket>[][(){}])|(?<![<>!=])=(?!=)|(?!(?<=\d),\d{3}),|[;<>≈≤≥≠→⇒]|(?!(?<=\d):\d):|\.(?!\d)|!="
    r"|\\(?:cr|\w*arrow|implies|iff|to|approx|equiv|[lgn]eq?|(?:begin|end)\{(?!.?matrix)\w+\*?\})(?![a-z])"
    r"|(?<![\w\\])(?!sqrt|pi\b)[A-Za-z]{2,}+(?![(^_{])"
)
# Beside these words a side is only a part of one, as in "half of 10 = 5" and "6 = 2 pears + 4 plums".
_PART_FOLLOWS = re.compile(r"(?:\b(?:of|by|to|from|and|than|times|over|twice|half|root|in|for|at)|\d ?[a-z]+)$")
_WHOLE_FOLLOWS = re.compile(r"(?:^|\W|\b(?:is|are|be|so|thus|hence|then|gets?|gives?|ha(?:s|ve)|that|answer))$", re.I)
_PART_PRECEDES = re.compile(r"[A-Za-z ]++[-+*/=] ?[\d(]|(?:of|times|plus|minus|over|divided|squared|out of) ")
_OTHER_ARITHMETIC = re.compile(r"mod\b|modulo|\bbase\b|\0 ?_|remainder|thousand|illion|dozen")
_EXACT_CALLS = {"root", "factorial", "binom", "abs", "floor", "ceiling"}


def require_true(statement: Statement, solver: Solver, may_round: bool) -> None:
    """Checks the chain of equalities in which the value stands, and any other in its sentence that ends on it."""
    text = f"{statement.before} {statement.value.replace('=', '=' + _HERE)}{_HERE} {statement.after}"
    if not re.search(r"=|equals|\d is", text):
        return
    text = _IGNORED.sub(" ", tidy(text.replace("$", " ")))
    text = _SUM_IS.sub(r"\1=", _SPELLED.sub(lambda word: _IN_WORDS[word[0]], text))
    if _OTHER_ARITHMETIC.search(text):
        return
    noun = re.search(r"=[^=a-z]*( [a-z]{3,})\b[^=]*$", text)
    # As in "2 pears + 3 pears = 5 pears".
    if noun and set(re.findall(r"(?<=\d) [a-z]+(?= ?[-+=])", text)) == {noun[1]}:
        text = re.sub(rf"{noun[1]}(?= ?[-+=])", "", text)
    scales = ["{}", "100*({})", "({})/100"] if re.search(r"%|cent|¢", text) else ["{}"]
    for chain in _chains(text):
        if _HERE not in "".join(chain) and chain[-1] != tidy(statement.value):
            continue
        if len(chain) > MAX_LINKS:
            raise Unclear(f"the answer ends a chain of more than {MAX_LINKS} equalities")
        sides = dict(_sides(chain))
        # Two sides with variables are an equation. More of them are the steps of one expression.
        names = variables([*sides.values()][-1]) if len(sides) > 2 else set()
        for one, other in pairwise(side for side, node in sides.items() if variables(node) == names):
            context = Context(tolerance=_rounding(other, may_round))
            is_false = False
            with suppress(Undecided):
                is_false = not any(solver.same(one, scale.format(other), "never", context) for scale in scales)
            if is_false:
                raise Unclear("the answer stands in a chain of equalities with a false link")


def _chains(text: str) -> Iterator[list[str]]:
    """The sides of each chain. One that is only a part is left empty."""
    chain: list[str] = []
    start = depth = 0
    for stop in _BREAK.finditer(f"{text};"):
        if stop["bracket"]:
            depth += 1 if stop[0] in "([{" else -1
        if depth >= 0 and (stop["bracket"] or (depth and stop[0] == ",")):
            continue
        side, lead = text[start : stop.start()].strip(), text[max(start - 20, 0) : start]
        is_sum = re.match(r"[\d(\\].*[-+*/^]", side) and not _PART_FOLLOWS.search(lead)
        is_whole = (is_sum or _WHOLE_FOLLOWS.search(lead)) and not _PART_PRECEDES.match(text, stop.start())
        chain.append(side if is_whole else _HERE * (_HERE in side))
        start, depth = stop.end(), 0
        if stop[0] != "=":
            yield chain
            chain = []


def _sides(chain: list[str]) -> Iterator[tuple[str, Node]]:
    """Those that have one value whatever the setting, which a name, a bare logarithm and a bare angle have not."""
    for side in chain:
        text = side.replace(_HERE, "").strip(" %")
        with suppress(Undecided):
            node = parse(text, "never")
            calls = [part for part in walk(node) if part[0] == "call" and part[1] not in _EXACT_CALLS]
            is_exact = all(len(call) > 3 or ("sym", "pi") in walk(call) or call[2][1] == 0 for call in calls)
            if is_exact and (is_expression(node) or node[0] in ("seq", "matrix")) and text not in ("e", "i"):
                yield text, node


def _rounding(side: str, may_round: bool) -> str:
    """`1/3 = 0.33` is rounded, and not false."""
    number = re.fullmatch(r"-?[\d,]*(?:\.(\d{1,99}))?", side)
    return f"5e-{len(number[1] or '') + 1}" if number and (number[1] or may_round) else "0"
