"""Makes a prompt fit a local model's context."""

from dataclasses import dataclass

from ..domain.errors import InputError
from ..domain.messages import Json
from ..domain.results import Example
from .prompts import Prompts
from .protocol import Ask

_SHORTEST_RESULT = 200


@dataclass(frozen=True, kw_only=True)
class Fitted:
    example: Example | None
    messages: list[Json]
    prompt: list[int]


def fit(prompts: Prompts, ask: Ask, context: int) -> Fitted:
    """Leaves out the correction, then the example, until there is room for a reply as long as the example's."""
    example = ask.example
    # Greedy attempts differ by their examples, so feedback waits for the first that samples.
    is_corrected = ask.correction is not None and (ask.seed is not None or ask.correction.mends)
    choices = [ask.conversation(corrected) for corrected in dict.fromkeys([is_corrected, False])]
    if example and len(prompts.prefix(example)) <= context:
        for messages in choices:
            prompt = prompts.prompt(example, messages)
            room = context - len(prompt)
            if room >= ask.max_new_tokens or room >= max(1, prompts.solution_length(example)):
                return Fitted(example=example, messages=messages, prompt=prompt)
    longest = context - min(ask.max_new_tokens, context // 4)
    for messages in choices:
        prompt = prompts.prompt(None, messages)
        if len(prompt) <= longest:
            break
    # The tools have run by now, so a result that is too long is cut rather than refused.
    while len(prompt) > longest and (shorter := _with_less(messages)):
        messages = shorter
        prompt = prompts.prompt(None, messages)
    require_fit(prompt, context)
    return Fitted(example=None, messages=messages, prompt=prompt)


def require_fit(prompt: list[int], context: int) -> None:
    if len(prompt) >= context:
        raise InputError(
            f"The prompt has {len(prompt):,} tokens, which leaves no room for a reply in the model's context of "
            f"{context:,}. Shorten the task, the system prompt or what the tools return."
        )


def _with_less(messages: list[Json]) -> list[Json] | None:
    """With the longest tool result cut by a third, if any is long."""
    results = [(len(message["content"]), index) for index, message in enumerate(messages) if message["role"] == "tool"]
    length, index = max(results, default=(0, 0))
    if length < _SHORTEST_RESULT:
        return None
    cut = {**messages[index], "content": messages[index]["content"][: length * 2 // 3] + " [cut to fit]"}
    return [*messages[:index], cut, *messages[index + 1 :]]
