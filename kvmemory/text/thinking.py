"""What a model writes to itself is not its answer."""

import re

_WORDS = "think", "thinking", "thought", "reasoning", "scratchpad"
_TAG = f"(?:{'|'.join(_WORDS)})"
_OPENING = re.compile(rf"^[ \t]*+(?:<{_TAG}>|\[THINK\]|<\|begin_of_thought\|>)", re.IGNORECASE | re.MULTILINE)
# In quotes, it is a string in the reply's code.
_CLOSING = re.compile(rf"(?<![\"'`])(?:</{_TAG}>|\[/THINK\]|<\|end_of_thought\|>)(?![\"'`])", re.IGNORECASE)


def after_thinking(reply: str) -> str | None:
    """None if the reply ends while it is still thinking. The opening tag may have been part of the prompt."""
    if not any(map(reply.lower().__contains__, _WORDS)):  # Far quicker than the searches.
        return reply
    rest = _CLOSING.split(reply)[-1]
    return None if _OPENING.search(rest) else rest
