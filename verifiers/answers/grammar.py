"""The grammar of a whole answer: quantities, relations, lists, sets, intervals and matrices."""

import re
from fractions import Fraction
from itertools import accumulate

from .errors import Malformed, Unreadable
from .expressions import FUNCTIONS, NAMED, Expressions
from .nodes import INFINITY, Node, is_expression, number, variables
from .tokens import Token, tokens
from .units import CURRENCIES, SCALES, known, unit_of

_RELATIONS = ("=", "<", ">", "<=", ">=", "≠", "∈")
_ITEM_ENDS = {*",;)]}&", "\\}", "\\cr", "\\cup", "and", "or", "", *_RELATIONS}
_MATRICES = ("pmatrix", "bmatrix", "matrix", "smallmatrix")
_REALS: Node = ("seq", "()", ("neg", INFINITY), INFINITY)
_PHRASES: dict[str, Node] = {
    r"(?:there (?:is|are) )?no (?:real )?(?:solutions?|roots?)|(?:the )?empty set|set\(\)": ("set",),
    r"all real numbers|all reals": _REALS,
}
_COUNTING = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_SPELLED = {word: value for value, word in enumerate(f"{_COUNTING} seventeen eighteen nineteen twenty".split())}
_SHORT_WORDS = "sq cu mph kph men day cup egg box way car dog cat red new ton"
_INTEGER = re.compile(r"0|[1-9][0-9]{0,999}")
_BASED = re.compile(r"\(?(-?[0-9][0-9A-Fa-f.]*+)\)? ?_ ?(?:\{ ?([0-9]{1,2}) ?\}|([0-9]{1,2}))")
_CODE = re.compile(r"[0-9]++(?:-[0-9]++)++|[0-9]++/[0-9]++/[0-9]++|[0-9]++(?:\.[0-9]++){2,}+|0[xbo][0-9A-Fa-f]++")


def parse(text: str, letters: str = "spaced") -> Node:
    """Reads tidied text. `letters` says when a letter after a number is a unit: "never", if "spaced", or "always"."""
    if _INTEGER.fullmatch(text):
        return "num", Fraction(int(text))
    if _CODE.fullmatch(text):
        raise Unreadable("it is a range, a date or a code")
    if based := _BASED.fullmatch(text):
        return "based", based[1].upper(), int(based[2] or based[3])
    for phrase, node in _PHRASES.items():
        if re.fullmatch(phrase, text, re.IGNORECASE):
            return node
    first, space, rest = text.partition(" ")
    found = tokens(f"{_SPELLED[first.lower()]}{space}{rest}" if first.lower() in _SPELLED else text)
    try:
        return _Grammar(found, letters).whole()
    except RecursionError:  # Only if the caller's own stack is nearly spent.
        raise Malformed("it is nested too deeply") from None


class _Grammar(Expressions):
    def __init__(self, found: list[Token], letters: str) -> None:
        super().__init__(found)
        self._letters = letters

    def whole(self) -> Node:
        is_set = self.peek().text == "{" and self._closes_at_end()
        items, joiner = self._items(in_brackets=False)
        if self.peek().text:
            raise self.unexpected()
        if is_set and items[0][0] != "set":
            return "set", *items
        return items[0] if len(items) == 1 else ("list", joiner, *items)

    def _closes_at_end(self) -> bool:
        return all(accumulate((token.text == "{") - (token.text == "}") for token in self.tokens[:-1]))

    def _items(self, in_brackets: bool = True) -> tuple[list[Node], str]:
        items, joiner = [self._relation(in_brackets)], ","
        while self.take(",", ";") or self.peek().text in ("and", "or"):
            joiner = self.take("and", "or") or joiner
            if in_brackets and self.peek().text in (")", "]"):
                return items, "trailing"
            items.append(self._relation(in_brackets))
        return items, joiner

    def _relation(self, in_brackets: bool) -> Node:
        sides, signs = [self._union(in_brackets)], []
        while sign := self.take(*_RELATIONS):
            signs.append(sign)
            sides.append(self._union(in_brackets))
        return ("rel", " ".join(signs), *sides) if signs else sides[0]

    def _union(self, in_brackets: bool) -> Node:
        parts = [self._item(in_brackets)]
        while self.take("\\cup", "U"):
            parts.append(self._item(in_brackets))
        return ("union", *parts) if len(parts) > 1 else parts[0]

    def _item(self, in_brackets: bool) -> Node:
        if sign := self.take("\\emptyset", "\\reals"):
            return _REALS if sign == "\\reals" else ("set",)
        token = self.peek()
        is_word = (
            token.kind == "word" and len(token.text) > 2 and token.text not in NAMED and self.peek(1).text in _ITEM_ENDS
        )
        if in_brackets and (token.kind == "quoted" or is_word):
            return "word", self.next().text.strip("'\"")
        if self.peek().text in ("-", "+") and self.peek(1).text and self.peek(1).text in CURRENCIES:
            self.tokens[self.position : self.position + 2] = self.peek(1), self.peek()
        words = [currency] if (currency := self.take(*CURRENCIES)) else []
        value = self.expression()
        if not is_expression(value):
            return value
        while self.peek().text.lower() in SCALES:
            value = ("mul", value, number(SCALES[self.next().text.lower()]))
        while self.peek().text not in _ITEM_ENDS and (self.peek().kind == "word" or self.peek().text in "%°¢€/^.2{3"):
            words += self._unit_part()
        if words[1:] and currency and (known(words[1]) or ("",))[0] == currency:
            del words[1]  # As in "$5 dollars".
        if not words:
            return value
        if variables(value) or not (unit := unit_of(words)):
            raise Unreadable(f"{' '.join(words)[:40]!r} is not a unit")
        return "unit", value, unit

    def _unit_part(self) -> list[str]:
        if self.peek(-1).kind == "word" and self.take("."):
            return []
        if not self.take("{"):
            return [self.next().text]
        part = self.next().text
        self.expect("}")
        return [part]

    def at_unit(self, factors: list[Node]) -> bool:
        token, after = self.peek(), self.peek(1)
        if token.text == "U" and factors[-1][0] in ("seq", "set"):
            return True
        if token.kind != "word" or token.text in NAMED or any(map(variables, factors)):
            return False
        if token.text in FUNCTIONS:
            return token.text == "sec" and after.text in _ITEM_ENDS
        if self._letters == "never" and len(token.text) <= 3:
            return False
        if len(token.text) == 1:
            is_unit = known(token.text) is not None or (token.text == "a" and after.kind == "word")
            return is_unit and (token.spaced or self._letters == "always") and after.text not in ("+", "-", "(", "*")
        is_word = len(token.text) > 3 or (token.spaced and token.text in _SHORT_WORDS.split())
        return is_word or known(token.text) is not None

    def bracketed(self) -> Node:
        opening = self.next().text
        if opening.startswith("\\begin"):
            return self._matrix(opening.removeprefix("\\begin"))
        items, joiner = (
            ([], "") if self.peek().text in (")", "]", "\\}") else self._items(opening != "{" or self.position == 1)
        )
        if opening == "{" and len(items) == 1 and self.take("\\choose"):
            items = [("call", "binom", items[0], self.expression())]
        closing = self.expect(*{"{": "}", "\\{": ["\\}"]}.get(opening, ")]"))
        if opening == "\\{" or (opening == "{" and len(items) > 1):
            return "set", *items
        if len(items) == 1 and joiner == ",":
            if opening + closing in ("(]", "[)"):
                raise Malformed("its brackets do not match")
            stands_alone = self.peek().text in (",", "]", "") and (self.position < 4 or not self._follows_operator())
            if opening != "[" or not stands_alone:
                return items[0]
        return "seq", opening + closing, *items

    def _follows_operator(self) -> bool:
        depth = 0
        for place in reversed(range(self.position)):
            if not (depth := depth + (self.tokens[place].text == "]") - (self.tokens[place].text == "[")):
                return place > 0 and self.tokens[place - 1].text not in ("[", ",", "=")
        return False

    def _matrix(self, name: str) -> Node:
        if name[1:-1] not in _MATRICES:
            raise Unreadable(f"{name[1:-1][:20]} is not a known kind of matrix")
        rows: list[list[Node]] = []
        while not self.take(f"\\end{name}"):
            rows.append([self._item(in_brackets=True)])
            while self.take("&"):
                rows[-1].append(self._item(in_brackets=True))
            if self.peek().text != f"\\end{name}":
                self.expect("\\cr")
        if len({len(row) for row in rows}) != 1:
            raise Malformed("its rows differ in length")
        return "matrix", len(rows[0]), *(item for row in rows for item in row)
