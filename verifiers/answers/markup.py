"""Brings the many spellings of one thing to a single spelling, without changing what it means."""

import re
import unicodedata

_SIGNS = str.maketrans(
    {
        **{chr(0xFF01 + offset): chr(0x21 + offset) for offset in range(94)},  # Full-width forms.
        **dict.fromkeys("\u2212\u2013\u2010\u2011", "-"),
        **dict.fromkeys("\u00d7\u00b7\u22c5\u2217", "*"),
        **dict.fromkeys("\u00f7\u2044\u2215", "/"),
        **dict.fromkeys("\u2018\u2019\u2032", "'"),
        **dict.fromkeys("\u201c\u201d", '"'),
        **dict.fromkeys("\u200b\ufeff", ""),
        **{"\u00ba": "°", "\u3002": ".", "\u2026": "...", "\u27e8": "(", "\u27e9": ")"},
        **{chr(0x2080 + digit): f"_{digit}" for digit in range(10)},
    }
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺ⁿ", "0123456789-+n")
_FONTS = r"text(?:bf|it|rm|tt|sf|normal)?|math(?:rm|bf|it|sf)|boldsymbol|bm|mbox|operatorname|emph|underline|boxed|fbox"
_FONT = re.compile(rf"\\(?:{_FONTS}) ?\{{((?:[^{{}}]|\{{[^{{}}]*+\}})*+)\}}")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\\(?:\[\d+\w\w\])?", r" \\cr "),
        (r"(?<=\d)(?:\{,\}|, ?\\! ?|\\,)(?=\d{3}(?!\d))", ""),
        (r"\\(?:left|right)\.|\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle|limits)(?![A-Za-z])|\\!", ""),
        (r"\\[,;: ]|\\q?quad(?![A-Za-z])|\\[()\[\]]", " "),
        (r"\{([:.])\}", r"\1"),
        (r"[(\[] ?\\begin\{array\} ?\{[lcr]+\}", r"\\begin{matrix}"),
        (r"\\end\{array\} ?[)\]]", r"\\end{matrix}"),
        (r"(?:\{|^)([^{}]{1,99})\\over(?![a-z])([^{}]{1,99})(?:\}|$)", r"{\\frac{\1}{\2}}"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\^ ?(?:\\circ|\{ ?\\circ ?\})|\\(?:text)?degree", "°"),
        (r"\\([%$#])", r"\1"),
        (r"\\(?:cdot|times|ast)(?![A-Za-z])", "*"),
        (r"\\div(?![A-Za-z])", "/"),
        (r"\\[lr]?vert(?![A-Za-z])", "|"),
        (r"\\langle", "("),
        (r"\\rangle", ")"),
        (r"\\(frac|binom) ?(\d)", r"\\\1{\2}"),
        (r"(\\(?:frac|binom) ?\{[^{}]*+\}) ?(\d)", r"\1{\2}"),
    ]
]
_MATHS_DOLLARS = re.compile(r"(?<!\\)\$\$([^$]*+)\$\$|(?<!\\)\$((?:[^$\\]|\\.)++)\$(?!\.?\d)")
_BOLD = re.compile(r"(?<![\w)}])\*\*(?=\S)([^*]++)(?<=\S)\*\*(?![\w(])")
_WRAPPERS = ["**", "__", "*", "`", '"', "'"]
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")


def tidy(text: str) -> str:
    """Without markup, sizes, spacing commands or a closing full stop. A `$` that remains is money."""
    if _PLAIN.fullmatch(text):
        return text
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_SIGNS)
        text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺ⁿ]+", lambda found: f"^{{{found[0].translate(_SUPERSCRIPTS)}}}", text)
        text = re.sub("[¼-¾⅐-⅞]", _vulgar_fraction, text)
    text = _BOLD.sub(r"\1", " ".join(text.split()))
    text = re.sub(r"(?<=\d) [xX] (?=\$?\d)", " * ", text)
    text = _MATHS_DOLLARS.sub(lambda found: f" {found[1] or found[2] or ''} ", text)
    if "\\" in text or "{" in text:
        for pattern, replacement in _REWRITES:
            text = pattern.sub(replacement, text)
        for _ in range(3):
            text = _FONT.sub(r" \1 ", text)
    return _unwrapped(" ".join(text.split()))


def _vulgar_fraction(found: re.Match[str]) -> str:
    above, below = unicodedata.normalize("NFKC", found[0]).split("\u2044")
    return f"\\frac{{{above}}}{{{below}}}"


def _unwrapped(text: str) -> str:
    for _ in range(4):
        if not text.endswith(".."):  # An ellipsis says that there is more.
            text = text.removesuffix(".").rstrip()
        for mark in _WRAPPERS:
            inside = text[len(mark) : -len(mark)]
            if text.startswith(mark) and text.endswith(mark) and inside.strip() and mark not in inside:
                text = inside.strip()
    return text


def squeezed(text: str) -> str:
    """For asking whether one piece of maths stands in another."""
    return re.sub(r"[\s{}]", "", tidy(text).replace("**", "^"))
