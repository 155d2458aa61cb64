"""Finds the text with which a template begins every prompt that goes on from some messages.

A template may write a turn otherwise once another follows it, move the tools, or print the date or the time. Nothing
here knows any template: each trait is found by rendering twice, and seeing where the two texts part.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from os.path import commonprefix

from ..domain.errors import InputError
from ..domain.messages import Json
from .template import Template

# However a template spells these two, they differ from the first character on.
_ONE_DAY, _OTHER_DAY = datetime(1999, 11, 11), datetime(2000, 2, 23)


@dataclass(frozen=True)
class PrefixText:
    text: str
    # The end of the text, which follows the last message. None if the text stops short of that.
    beyond: str | None = ""
    tools_follow: bool = False


def prefix_text(template: Template, messages: Sequence[Json], tools: Sequence[Json], day: date) -> PrefixText:
    morning, night = datetime.combine(day, time.min), datetime.combine(day, time.max)

    def followed(task: str, moment: datetime, turns: Sequence[Json] = messages, given: Sequence[Json] = tools) -> str:
        return template.render([*turns, {"role": "user", "content": task}], given, True, moment)

    prompt = followed("a", morning)
    with suppress(InputError):  # Some templates want a user's turn at the end.
        alone = template.render(messages, tools, False, night)
        if prompt.startswith(alone):
            return PrefixText(alone)

    longer = [*messages[:-1], {**messages[-1], "content": messages[-1]["content"] + "Z"}]
    end = len(_shared(prompt, followed("a", morning, turns=longer)))
    text = _shared(prompt, followed("Z", night))
    if template.prints_date:
        undated = _shared(text, followed("a", _ONE_DAY), followed("a", _OTHER_DAY))
        text = undated if len(undated) >= end else text
    tools_follow = bool(tools) and len(_shared(prompt, followed("a", morning, given=()))) >= end
    # A last space would join the task's first word.
    text = text[:end] + text[end:].rstrip(" ")
    return PrefixText(text, text[end:] if len(text) >= end else None, tools_follow)


def _shared(*texts: str) -> str:
    return commonprefix(texts)  # noqa: RUF071 (these are not paths)
