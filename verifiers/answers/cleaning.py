"""Takes out of a reply what is not said to its reader: thinking, control tokens, diagrams and signatures."""

import re

from kvmemory.thinking import after_thinking

from . import cues
from .errors import Unclear

_NOISE = re.compile(r"<<[^<>\n]{1,200}>>|<\|\w{1,30}\|>|</s>|\[asy\](?:(?!\[/?asy\]).)*+\[/asy\]", re.DOTALL)
_DISPLAYED = re.compile(
    r"\\\[(?:(?!\\\[).)*?\\\]|\$\$[^$]*+\$\$|\\begin\{(\w+\*?)\}(?:(?!\\begin).)*?\\end\{\1\}", re.DOTALL
)
# As on the wikis from which models learn competition maths.
_SIGNATURE = re.compile(
    r"(?:(?<=\n)|(?<=[.!$)] ))~ ?[A-Za-z][^\n]*+\Z|(?<=\n)-[A-Za-z]\w{3,}+\Z"
    r"|\n== ?(?:Video Solution|See [Aa]lso)(?s:.*)"
)
_LONGEST_SIGNATURE = 400


def cleaned(reply: str) -> str:
    """Each displayed formula comes back on one line."""
    text = _NOISE.sub("", (after_thinking(reply) or "").replace("\r\n", "\n").replace("\u2019", "'")).strip()
    if not text:
        raise Unclear("the reply ends before any answer")
    end = max(len(text) - _LONGEST_SIGNATURE, 0)
    while ("~" in text or "\n-" in text or "\n==" in text) and (signed := _SIGNATURE.search(text, end)):
        if cues.DOUBT.search(signed[0]) or re.search("answer|boxed", signed[0], re.IGNORECASE):
            break
        text = text[: signed.start()].rstrip()
    if "\\" in text or "$$" in text:
        text = _DISPLAYED.sub(lambda found: found[0].replace("\n", " "), text)
    return text
