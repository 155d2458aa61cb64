"""Finds card numbers and credentials, which one user's entry must not show to the next as an example.

A false alarm costs only that example. Each pattern takes time in proportion to the text.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import accumulate

# Groups of digits that belong together. A decimal fraction is none.
_DIGITS = re.compile(r"(?<![0-9])(?<![0-9]\.)[0-9]++(?:(?:[\s\-\u2010-\u2015]{1,3}+|\.(?=[0-9]{4}(?![0-9])))[0-9]++)*+")
_CARD_LENGTHS = range(13, 20)
_IBAN = re.compile(r"\b(?=([A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30})\b)", re.IGNORECASE | re.ASCII)
_SOCIAL_SECURITY = re.compile(r"(?<![\w-])(?!000|666)[0-9]{3}-(?!00)[0-9]{2}-(?!0000)[0-9]{4}(?![\w-])")
# Keys that their issuers give a prefix, private keys, web tokens, and a password in a URL or a header.
_KEY = re.compile(
    r"""
    (?<![A-Za-z0-9]) (?:
        (?:sk|rk|gsk|hf|r8|xai|pplx|npm|pypi|glpat|whsec|shpat|dop_v1|lsv2|gh[pousr]|github_pat)
            [-_] (?=[\w-]{0,80}?[0-9A-Z]) [\w-]{16}
      | (?:AKIA|ASIA) [A-Z0-9]{16}
      | (?:AIza|ya29\.|SG\.|xox[a-z]-|xapp-) [\w.-]{16}
      | eyJ [\w-]{8,500} \. eyJ
      | (?i:bearer|authorization:\ ?basic) \  (?=[\w.~+/-]{0,80}?[0-9=]) [\w.~+/=-]{12}
    )
    | -----BEGIN [A-Z\ ]{0,20} PRIVATE\ KEY
    | :// [^\s/:@]{0,200} : [^\s/@]{1,200} @
    | (?:\ -u|--user) [\ =] ["']? [^\s:]{1,100} : \S{3}
    | (?i: cookie:\ ? [\w-]{1,80} = \S{8} )
    | hooks\.slack\.com/services/
    """,
    re.VERBOSE,
)
# "password: x", "API_KEY=x", "my password is x" or "with password x". Looking ahead is only for speed.
_LABELLED = re.compile(
    r"""
    (?= [acpst] ) (?: pass(?:word|wd|wort|phrase|code) | pwd | secret | token | (?<![a-z]) (?:pin|cv[vc]|pw)
      | (?:api|access|account|private|secret) [\ _-]? key | (?<=_) pass ) (?![a-z]) ["'*]{0,2}
    (?P<link> \s{0,3} [:=] \*{0,2} \s{0,3} | \  (?:for\ \S{1,80}\ )? (?:is|was|to|will\ be|-) :? \  | \  )
    (?= (?P<value> \S{3,200} ) )
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A placeholder, a variable of the shell, or a call or a lookup in code.
_STANDS_FOR_ONE = re.compile(r"""["']?(?:<\w+>|\{+\w+\}|\$\{?[A-Z])|[a-z_.]+[(\[]""")
# What is said of a password, and what stands in its place in code.
_NO_VALUES = frozenset(
    """not wrong incorrect invalid valid correct expired required missing empty too weak strong the being stored hashed
    still now longer shorter locked reset changed set used str string none null true false password secret
    api_key""".split()  # noqa: SIM905
)


def secret_in(value: object) -> str:
    """What kind of secret a text holds, or any text inside a JSON value, or ""."""
    for written in _texts(value):
        text = unicodedata.normalize("NFKC", written)
        if any(_has_card(match[0]) for match in _DIGITS.finditer(text)):
            return "a card number"
        if any(_starts_with_iban(match[1]) for match in _IBAN.finditer(text)) or _SOCIAL_SECURITY.search(text):
            return "an account number"
        if _KEY.search(text) or any(map(_is_credential, _LABELLED.finditer(text))):
            return "a credential"
    return ""


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            if isinstance(inner, str | int):
                yield f'{name}: "{inner}"'
            else:
                yield from _texts(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(inner)
    else:
        yield str(value)


def _has_card(written: str) -> bool:
    """A date or an order's number may stand beside it, so it may start and end with any group."""
    groups = re.findall("[0-9]+", written) if len(written) >= _CARD_LENGTHS.start else []
    for start, first in enumerate(groups):
        if len(first) >= 4 and first[0] in "23456":
            numbers = accumulate(groups[start : start + 5])
            if any(len(number) in _CARD_LENGTHS and _passes_luhn(number) for number in numbers):
                return True
    return False


def _passes_luhn(number: str) -> bool:
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(number)))
    return sum(sum(divmod(value, 10)) for value in doubled) % 10 == 0


def _starts_with_iban(written: str) -> bool:
    """A currency or a bank's code may follow it."""
    for plain in accumulate(written.split()):
        is_likely = len(plain) >= 15 and sum(map(str.isdigit, plain)) >= 10
        if is_likely and int("".join(str(int(character, 36)) for character in plain[4:] + plain[:4])) % 97 == 1:
            return True
    return False


def _is_credential(match: re.Match[str]) -> bool:
    """Tells a value from the prose and the code that only speak of one: "password is wrong", `token = next(words)`."""
    written, label = match["value"], match[0].lower()
    value = written.strip("\"'`.,;!?)}")
    if len(value) < 3 or _STANDS_FOR_ONE.match(written):
        return False
    if label.startswith(("pin", "cv")):
        return value.isdigit()
    if label.startswith("token"):
        return len(value) >= 12 and any(map(str.isdigit, value))
    is_no_word = not value.replace("_", "").replace("-", "").isalpha() or value[1:] != value[1:].lower()
    is_given = match["link"].strip("* \t\n") in (":", "=") or (
        label.startswith("pass") and match["link"].endswith("is ")
    )
    return is_no_word or written[0] in "\"'`" or (is_given and value.lower() not in _NO_VALUES)
