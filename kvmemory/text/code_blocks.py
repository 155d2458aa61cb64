"""Finds the code in a reply. It reads lines and never parses them, since the reply is not yet in the sandbox."""

import json
import re
import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from .normalising import plain_line_ends
from .thinking import after_thinking

_FENCE = re.compile(r"([ \t]*+)(`{3,}+|~{3,}+)[ \t]*+([^`\s]*+)[^`]*+")
_PYTHON = ("python", "python3", "py", "py3")
_DEFINED = re.compile(r"^(?:(?:async +)?def|class) +(\w+)|^(\w+) *(?::[^=\n]{1,200})?=(?!=)", re.MULTILINE)
_BOUND = re.compile(r"^[ \t]*+(?:(?:async )?def \w++\(([^)\n]*+)|for (.{1,200}?) in |([\w, ]++)=)", re.MULTILINE)
_IMPORTS = re.compile(r"^(?:import|from) .*", re.MULTILINE)
_OPENS_CODE = re.compile(r"^(?:def |async def |class \w+[(:]|import \w|from [\w.]+ import |@\w)", re.MULTILINE)
_PROSE = re.compile(r"[A-Z][\w']*+[,:!.]?(?: [A-Za-z`][^\s=]*+){2,}+.*")
_MBPP_MARKS = re.compile(r"^\[(?:BEGIN|DONE|/?PYTHON)\] *+$", re.MULTILINE)
_MOST_BLOCKS = 100


@dataclass(frozen=True)
class Block:
    label: str
    text: str
    # Where its lines lie in the reply, with any indentation that `text` has lost.
    span: tuple[int, int] = field(default=(0, 0), compare=False)


def blocks(reply: str) -> list[Block] | None:
    """The fenced blocks after any thinking. None if the reply was cut off. A reply with none is one "whole" block."""
    if (answer := after_thinking(reply)) is None:
        return None
    found, lines = [], list[str]()
    opening = None
    start = end = len(reply) - len(answer)
    for line in re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", answer):
        fence = _FENCE.fullmatch(line.rstrip())
        if opening is None:
            opening, lines, start = fence, [], end + len(line)
        elif fence and not fence[3] and fence[2].startswith(opening[2]) and _closes(fence, opening):
            found.append(Block(opening[3].lower(), "".join(lines), (start, end)))
            opening = None
        else:
            lines.append(line.removeprefix(opening[1]))
        end += len(line)
    if opening and (rest := "".join(lines).rstrip()).endswith(opening[2]):  # Closed on its last line of code.
        end = len(reply.rstrip()) - len(opening[2])
        return [*found, Block(opening[3].lower(), rest.removesuffix(opening[2]) + "\n", (start, end))]
    if opening:
        return None
    return found or [Block("whole", _MBPP_MARKS.sub("", answer), (len(reply) - len(answer), len(reply)))]


def _closes(fence: re.Match[str], opening: re.Match[str]) -> bool:
    # In a patch, one leading space marks a line of the file.
    return len(fence[1]) <= len(opening[1]) + (0 if opening[3] in ("diff", "patch") else 3)


def _python(found: list[Block], is_code: Callable[[str], object]) -> list[str]:
    """The blocks that are labelled as Python, and the unlabelled ones that look like it."""
    return [_source(block) for block in found if block.label in _PYTHON or (not block.label and is_code(block.text))]


def _unlabelled(found: list[Block]) -> list[str]:
    return [_source(block) for block in found if block.label in ("", "whole")]


def _source(block: Block) -> str:
    return textwrap.dedent(plain_line_ends(block.text))


def program(reply: str) -> str | None:
    """The last block of Python, else the first unlabelled one: one after the program usually shows its output."""
    found = blocks(reply) or []
    return next(iter(_python(found, lambda text: "print(" in text)[-1:] or _unlabelled(found)), None)


def definitions(reply: str, names: Collection[str], task: str) -> str | None:
    """The blocks that hold the latest definitions of `names` and of what those use. Examples of use are left out."""
    found = blocks(reply) or []
    if not (texts := (_python(found, _OPENS_CODE.search) or _unlabelled(found))[-_MOST_BLOCKS:]):
        return None
    if found[0].label == "whole":
        if re.match(r"[\r\n]*[ \t]", reply) and defined(task) & set(names) - defined(texts[0]):
            return f"{task.rstrip()}\n{reply}"  # The task is a signature, and the reply its body.
        return _without_prose(texts[0])
    latest = {name: number for number, text in enumerate(texts) for name in defined(text)}
    waiting = {latest[name] for name in latest.keys() & names} or {len(texts) - 1}
    chosen: set[int] = set()
    while waiting:
        chosen.add(number := waiting.pop())
        used = set(re.findall(r"\w+", texts[number])) - _assigned(texts[number])
        waiting |= {latest[name] for name in used & latest.keys()} - chosen
    imports = [text for text in texts[: min(chosen)] if not _IMPORTS.sub("", text).strip()]
    return "\n".join(imports + [texts[number] for number in sorted(chosen)])


def defined(text: str) -> set[str]:
    return {function or variable for function, variable in _DEFINED.findall(text)}


def _assigned(text: str) -> set[str]:
    """Names that are probably a function's own, and not an example's variables of the same name."""
    own = ",".join(map("".join, _BOUND.findall(text)))
    return set(re.findall(r"\w+", re.sub(r"[=:](?:[^,\[]|\[[^\]]*+)*+", "", own)))  # Not defaults or annotations.


def _without_prose(text: str) -> str:
    """Drops sentences before and after code that has no fence."""
    if (opening := _OPENS_CODE.search(text)) and _PROSE.match(text.lstrip()):
        text = text[opening.start() :]
    lines = text.split("\n")
    while lines and (not lines[-1].strip() or (_PROSE.fullmatch(lines[-1]) and not re.search("\"\"\"|'''", lines[-1]))):
        lines.pop()
    return "\n".join(lines) + "\n"


def json_in(reply: str) -> Any:
    """The object or array that a reply is, bare or in one fenced block, or None."""
    text = re.sub(r"\A```(?:json)?\n|```\Z", "", reply.strip()).strip()
    try:
        return json.loads(text) if text.startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None
