"""What a model writes to itself is not its answer."""

import re
from collections.abc import Iterable, Iterator

from .tool_calls import GEMMA_OPENING

# Gemma 4 thinks in a channel, whose name follows this tag.
CHANNEL, _CHANNEL_END = "<|channel>", "<channel|>"
# The tags in which models are trained to think, each with the one that closes it. They may be control tokens.
THOUGHT_TAGS = {"<think>": "</think>", "[THINK]": "[/THINK]", CHANNEL: _CHANNEL_END}
THOUGHT_MARKERS = (*THOUGHT_TAGS, *THOUGHT_TAGS.values())

_WORDS = "think", "thinking", "thought", "reasoning", "scratchpad"
_TAG = f"(?:{'|'.join(_WORDS)})"
_OPENING = re.compile(rf"^[ \t]*+(?:<{_TAG}>|\[THINK\]|<\|begin_of_thought\|>)", re.IGNORECASE | re.MULTILINE)
# In quotes, it is a string in the reply's code.
_CLOSING = re.compile(rf"(?<![\"'`])(?:</{_TAG}>|\[/THINK\]|<\|end_of_thought\|>)(?![\"'`])", re.IGNORECASE)
_CHANNEL_BOUNDS = re.compile(f"({'|'.join(map(re.escape, (CHANNEL, _CHANNEL_END, GEMMA_OPENING)))})")
# The end of a thought that a template has opened, as Qwen and DeepSeek write it.
_BARE_CLOSING = re.compile(r"</think>(?<![^\n]</think>)\n\n")  # Not "^", which is far slower to search for.


def after_thinking(reply: str) -> str | None:
    """None if the reply ends while it is still thinking. The opening tag may have been part of the prompt."""
    if not any(map(reply.lower().__contains__, _WORDS)):  # Far quicker than the searches.
        return reply
    rest = _CLOSING.split(reply)[-1]
    return None if _OPENING.search(rest) else rest


def without_thought(pieces: Iterable[str], opening: str = "") -> Iterator[str]:
    """A reply as it comes, less the block of thought that it begins with. A piece that is held back yields "".

    `opening` is the tag that the prompt has left open, if any. A thought that never ends leaves no reply.
    """
    pieces, held = iter(pieces), ""
    while not opening:
        piece = next(pieces, None)
        held += piece or ""
        start = held.lstrip()
        opening = next((tag for tag in THOUGHT_TAGS if start.startswith(tag)), "")
        if not opening and (piece is None or not any(tag.startswith(start) for tag in THOUGHT_TAGS)):
            yield held
            yield from pieces
            return
        yield ""
    closing = THOUGHT_TAGS[opening]
    while closing not in held:
        piece = next(pieces, None)
        if piece is None:
            return
        held = held[-len(closing) :] + piece
        yield ""
    # Templates put a blank line between the thought and the answer.
    held = held.partition(closing)[2].lstrip("\r\n")
    while not held and (piece := next(pieces, None)) is not None:
        held = piece.lstrip("\r\n")
        yield ""
    yield held
    yield from pieces


def without_channels(pieces: Iterable[str], opening: str = "") -> Iterator[str]:
    """The same for Gemma 4, which may think anywhere in a reply, and end a thought by beginning a call.

    Its tags are control tokens, so no piece ends inside one.
    """
    is_thinking = bool(opening)
    for piece in pieces:
        spoken = ""
        for part in _CHANNEL_BOUNDS.split(piece):
            if _CHANNEL_BOUNDS.fullmatch(part):
                is_thinking = part == CHANNEL
            if not is_thinking and part != _CHANNEL_END:
                spoken += part
        yield spoken


def answer_start(reply: str, *, is_whole: bool) -> int | None:
    """Where the answer begins in an endpoint's reply, whose tags are mere text. None if its thought has not ended.

    A tag that a sentence goes on from is only mentioned. Unless the reply `is_whole`, later text may still show that.
    """
    start = reply.lstrip()
    opening = next((tag for tag in THOUGHT_TAGS if start.startswith(tag)), "")
    if not opening:
        return None if not is_whole and any(tag.startswith(start) for tag in THOUGHT_TAGS) else 0
    thought, closing, rest = start.removeprefix(opening).partition(THOUGHT_TAGS[opening])
    answer = rest.lstrip("\r\n")
    if not (answer or is_whole):
        return None
    if not closing:
        return 0 if thought[:1] in ("", " ") else None
    return 0 if "\n" not in thought and rest.startswith(" ") else len(reply) - len(answer)


def unopened_thought(reply: str) -> int:
    """The length of the thought that an endpoint's reply begins with, if its opening tag was in the prompt, or 0."""
    closing = _BARE_CLOSING.search(reply)
    if closing is None:
        return 0
    thought = reply[: closing.start()]
    return 0 if "<think>" in thought or thought.count("```") % 2 else closing.end()
