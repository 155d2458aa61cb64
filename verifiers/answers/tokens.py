"""Cuts tidied text into numbers, words and signs."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from .errors import Malformed, Unreadable

MAX_LENGTH = 20_000

_SIGNS = {
    sign: name
    for name, signs in {
        "^": "**",
        "<=": "≤ \\le \\leq \\leqslant",
        ">=": "≥ \\ge \\geq \\geqslant",
        "<": "\\lt",
        ">": "\\gt",
        "≠": "\\ne \\neq",
        "=": "==",
        "±": "\\pm +/-",
        "∓": "\\mp",
        "∈": "\\in",
        "\\cup": "\u222a",
        "\\emptyset": "∅ \\varnothing",
        "\\reals": "\u211d",
        "\\pi": "π",
        "\\inf": "∞ \\infty",
        "\\sqrt": "√",
        "\\cbrt": "∛",
        "\\theta": "θ",
        "\\{": "\\lbrace",
        "\\}": "\\rbrace",
    }.items()
    for sign in signs.split()
}
_NUMBER = r"(?P<number>(?:{}[0-9]++)(?:\.[0-9]++)?|\.[0-9]++)"
_NUMBER += r"(?:\.?\\(?:overline|bar) ?(?:\{{(?P<cycle>[0-9]++)\}}|(?P<digit>[0-9])))?"
_GROUPED = r"[1-9][0-9]{0,2}(?:(?:,[0-9]{3})++|(?: [0-9]{3})++)(?![0-9])|"
_REST = r"""(?:[eE](?P<exponent>[-+]?[0-9]{1,9})(?![0-9.]))?
    |(?P<label>[A-Za-z](?:(?:\^\{-1\}|'*+)\([^()]{1,20}\)|'++)(?=\ ?=))
    |(?P<word>[A-Za-z]++)
    |(?P<quoted>(?<![\w)'])(?:'[^']*+'|"[^"]*+"))
    |(?P<sign>\\(?:begin|end)\{\w+\}|\\mathbb\ ?\{?R\}?|\\[A-Za-z]++|\\[{}]|\*\*|<=|>=|==|\+/-|\S)
"""
# In brackets, a comma always separates: (1,234) is a pair.
_OUTSIDE, _INSIDE = (
    re.compile(_NUMBER.format(grouped).replace(" ", r"\ ") + _REST, re.VERBOSE) for grouped in (_GROUPED, "")
)


class Token(NamedTuple):
    kind: str
    text: str
    # Whether a space comes before it.
    spaced: bool
    value: Fraction = Fraction(0)
    exponent: int = 0


END = Token("end", "", True)


def tokens(text: str) -> list[Token]:
    if len(text) > MAX_LENGTH:
        raise Malformed(f"it is longer than {MAX_LENGTH:,} characters")
    found, position = [], 0
    depth = int(text.startswith("{"))
    while match := (_INSIDE if depth else _OUTSIDE).search(text, position):
        spaced, position = match.start() > position, match.end()
        if match["number"]:
            found.append(Token("number", match["number"], spaced, _value(match), int(match["exponent"] or 0)))
        elif match["sign"]:
            sign = "\\reals" if match[0].startswith("\\mathbb") and "R" in match[0] else _SIGNS.get(match[0], match[0])
            depth = max(depth + (sign in ("(", "[", "\\{")) - (sign in (")", "]", "\\}")), 0)
            found.append(Token("sign", sign, spaced))
        else:
            found.append(Token(str(match.lastgroup), match[0], spaced))
    return found


def _value(match: re.Match[str]) -> Fraction:
    digits = match["number"].replace(",", "").replace(" ", "")
    whole, _, decimals = digits.partition(".")
    if len(whole) > 3 and whole[0] == "0":  # Up to three digits, leading zeros are how AIME writes its answers.
        raise Unreadable("digits with leading zeros are a code, not a number")
    value = Fraction(Decimal(digits))  # By way of Decimal, because int() refuses long numbers.
    if cycle := match["cycle"] or match["digit"]:
        if "." not in match[0]:
            raise Unreadable("only decimals can repeat")
        value += Fraction(Decimal(cycle)) / (10 ** len(cycle) - 1) / 10 ** len(decimals)
    return value
