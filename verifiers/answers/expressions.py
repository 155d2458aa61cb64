"""The grammar of one expression, in LaTeX or as it is typed in plain text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

from .errors import Malformed, Unreadable
from .nodes import Node, is_expression, number
from .tokens import END, Token

MAX_DEPTH = 40

_TRIGONOMETRY = ["sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh"]
FUNCTIONS = {
    **{name: name for name in [*_TRIGONOMETRY, "exp", "ln", "log", "sqrt", "cbrt", "abs", "floor", "factorial"]},
    **{f"{prefix}{name}": f"a{name}" for prefix in ("a", "arc") for name in _TRIGONOMETRY},
    **{"ceil": "ceiling", "ceiling": "ceiling", "Abs": "abs", "binomial": "binom", "comb": "binom"},
}
_GREEK = "alpha beta gamma delta epsilon theta kappa lambda mu nu rho sigma tau phi varphi psi omega"
NAMED = {**{name: name for name in [*_GREEK.split(), "pi", "inf"]}, "oo": "inf", "infinity": "inf", "Pi": "pi"}
_ENGLISH = re.compile(r"(?i:or|and|not|is|the|to|if|no|of|in|it|so|for|are|was|but|yes|on|one|two|ten|per|all|an|we)")
_ENCLOSURES = {"\\lfloor": ("\\rfloor", "floor"), "\\lceil": ("\\rceil", "ceiling"), "|": ("|", "abs")}
_OPENERS = {"(", "[", "{", "\\frac", "\\binom", "\\lfloor", "\\lceil"}
_PUNCTUATION = {*"+-*/^=<>,;)]}|_!&", "<=", ">=", "\\}", ""}


class Expressions:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens, self.position = tokens, 0
        self._depth = self._calls = self._bars = 0

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[self.position + ahead] if self.position + ahead < len(self.tokens) else END

    def next(self) -> Token:
        self.position += 1
        return self.peek(-1)

    def take(self, *texts: str) -> str:
        return self.next().text if self.peek().text in texts else ""

    def expect(self, *texts: str) -> str:
        if not (text := self.take(*texts)):
            raise self.unexpected()
        return text

    def unexpected(self) -> Unreadable:
        text = self.peek().text
        error = Malformed if text in _PUNCTUATION else Unreadable
        return error(f"{text[:20]!r} is out of place" if text else "it ends too soon")

    @contextmanager
    def deeper(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise Malformed(f"it is nested more than {MAX_DEPTH} deep")
        yield
        self._depth -= 1

    def bracketed(self) -> Node:
        """What stands in brackets, which may be more than an expression."""
        raise NotImplementedError

    def at_unit(self, factors: list[Node]) -> bool:
        raise NotImplementedError

    def expression(self) -> Node:
        terms = [self._signed(self.take("+", "-", "±", "∓"), self._term())]
        while sign := self.take("+", "-", "±", "∓"):
            terms.append(self._signed(sign, self._signed(self.take("-"), self._term())))
        return _joined("add", terms)

    def _signed(self, sign: str, node: Node) -> Node:
        if sign and not is_expression(node):
            raise Unreadable("only a number can have a sign")
        node = ("pm", node) if sign in ("±", "∓") else node
        return ("neg", node) if sign in ("-", "∓") else node

    def _term(self) -> Node:
        factors, divided = [self._mixed() or self._power()], False
        while True:
            if sign := self.take("*", "/"):
                factor, divided = self._signed(self.take("-"), self._power()), sign == "/"
                factors.append(("inv", _scalar(factor)) if divided else factor)
            elif not self._at_factor() or self.at_unit(factors):
                return _joined("mul", factors)
            elif divided:
                raise Malformed("a/bc can be read in two ways")
            else:
                factors.append(self._power())

    def _at_factor(self) -> bool:
        token = self.peek()
        if token.kind == "word":
            return not _ENGLISH.fullmatch(token.text)
        name = token.text[1:] if token.text.startswith("\\") else ""
        return token.text in _OPENERS or name in FUNCTIONS or name in NAMED or (token.text == "|" and not self._bars)

    def _mixed(self) -> Node | None:
        """A whole number and a proper fraction, such as 3 1/2."""
        shape = "".join("n" if self.peek(ahead).text.isdigit() else self.peek(ahead).text or " " for ahead in range(8))
        if not shape.startswith(("nn/n", "n\\frac{n}{n}")):
            return None
        places = (0, 1, 3) if shape[1] == "n" else (0, 3, 6)
        whole, above, below = (self.peek(place).value for place in places)
        if above >= below:
            raise Malformed("a whole number before an improper fraction can be read in two ways")
        self.position += 4 if shape[1] == "n" else 8
        return number(whole + above / below)

    def _power(self) -> Node:
        with self.deeper():
            base = self._atom()
            if self.take("!"):
                base = ("call", "factorial2" if self.take("!") else "factorial", _scalar(base))
            if self._calls and self.take("°"):
                base = ("mul", _scalar(base), ("sym", "pi"), number(Fraction(1, 180)))
            return ("pow", _scalar(base), self._exponent()) if self.take("^") else base

    def _exponent(self) -> Node:
        return self._signed(self.take("-", "+"), _scalar(self._power()))

    def _argument(self) -> Node:
        with self.deeper():
            return _scalar(self._atom())

    def _atom(self) -> Node:
        token = self.peek()
        name = token.text.removeprefix("\\")
        if token.text in ("(", "[", "{", "\\{") or token.text.startswith("\\begin"):
            return self.bracketed()
        if token.kind == "word" and len(name) > 1 and name not in FUNCTIONS and name not in NAMED:
            return self._first_letter()
        if token.kind == "quoted" or (token.kind in ("sign", "end") and not (token.text == "|" or self._at_factor())):
            raise self.unexpected()
        self.next()
        if token.kind == "number":
            value = number(token.value)
            return ("mul", value, ("pow", number(10), number(token.exponent))) if token.exponent else value
        if token.text in ("\\frac", "\\binom"):
            above, below = self._argument(), self._argument()
            return ("mul", above, ("inv", below)) if name == "frac" else ("call", "binom", above, below)
        if token.text in _ENCLOSURES:
            closing, function = _ENCLOSURES[token.text]
            self._bars += 1
            inside = _scalar(self.expression())
            self._bars -= 1
            self.expect(closing)
            return "call", function, inside
        if name in FUNCTIONS:
            return self._call(FUNCTIONS[name])
        return "sym", NAMED.get(name, name) + self._subscript()

    def _first_letter(self) -> Node:
        """Splits a run such as xy, so that a power takes only its last letter."""
        run = self.peek().text
        if len(run) > 3 or _ENGLISH.fullmatch(run):
            raise self.unexpected()
        self.tokens[self.position : self.position + 1] = [Token("word", letter, False) for letter in run]
        return self._atom()

    def _subscript(self) -> str:
        if not self.take("_"):
            return ""
        if not self.take("{"):
            return "_" + self.next().text
        start = self.position
        while self.peek().text not in ("}", ""):
            self.next()
        self.expect("}")
        return "_" + "".join(each.text for each in self.tokens[start : self.position - 1])

    def _call(self, function: str) -> Node:
        if function in ("sqrt", "cbrt"):
            index = self._argument() if self.peek().text == "[" else number(2 if function == "sqrt" else 3)
            return "call", "root", self._argument(), index
        base = [self._argument()] if function == "log" and self.take("_") else []
        power = self._signed(self.take("-"), self._argument()) if self.take("^") else None
        if power == ("neg", number(1)) and function in _TRIGONOMETRY:
            function, power = f"a{function}", None
        self._calls += 1
        inside = self.bracketed() if self.peek().text == "(" else self._bare_argument()
        self._calls -= 1
        arguments = [*map(_scalar, inside[2:] if inside[0] == "seq" else [inside]), *base]
        if len(arguments) not in {"log": (1, 2), "binom": (2,)}.get(function, (1,)):
            raise Malformed(f"{function} has the wrong number of arguments")
        call = ("call", "log" if function == "ln" else function, *arguments)
        return call if power is None else ("pow", call, power)

    def _bare_argument(self) -> Node:
        factors = [self._power()]
        while self._at_factor() and self.peek().text.removeprefix("\\") not in (*FUNCTIONS, "(", "|"):
            factors.append(self._power())
        return _joined("mul", factors)


def _scalar(node: Node) -> Node:
    if not is_expression(node):
        raise Unreadable("it does arithmetic on something that is not a number")
    return node


def _joined(kind: str, parts: list[Node]) -> Node:
    return parts[0] if len(parts) == 1 else (kind, *map(_scalar, parts))
