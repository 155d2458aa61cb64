"""Turns the engine's tokens into a reply: its text as it comes, its stop words and its tool calls."""

import inspect
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..engine.base import Engine, Logits, State
from ..text.tool_calls import Call, split_calls, surely_content
from ..util.progress import working
from .protocol import Ask


@dataclass
class Written:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    passes: int = 0
    # Why it is not a whole reply, or "".
    flaw: str = ""


def write(engine: Engine, logits: Logits, state: State, ask: Ask) -> Generator[str, None, Written]:
    """Yields once a pass or more: text if `ask.is_live`, and else "". What it yields begins the reply's text."""
    written, stops = Written(), ask.request.form.get("stop", ())
    names = {str(each.get("name")) for each in ask.callable_tools}

    def passes() -> Iterator[list[int]]:
        with working("Generating") as advance:
            for settled in engine.generate(logits, state, ask.max_new_tokens, seed=ask.seed, **_guide(engine, ask)):
                written.tokens += settled
                written.passes += 1
                advance(len(settled))
                yield settled

    text, sent, stop_at = "", 0, None
    if ask.is_live or stops:
        for piece in engine.chat.stream(passes()):
            text += piece
            if (stop_at := min((text.index(each) for each in stops if each in text), default=None)) is not None:
                break
            sure = text[: len(text) - max((_overlap(text, each) for each in stops), default=0)]
            sure = (surely_content(sure) if names else sure) if ask.is_live else ""
            yield sure[sent:]
            sent = max(sent, len(sure))
    else:
        yield from ("" for _ in passes())
        text = engine.chat.decode(written.tokens)
    written.text, written.calls = split_calls(text[:stop_at], names) if names else (text[:stop_at], [])
    is_whole = stop_at is not None or written.tokens[-1] in engine.chat.stop_tokens
    if not is_whole and not any(not call.error for call in written.calls):
        limit = f"(max_new_tokens={ask.max_new_tokens})"
        if len(written.tokens) < ask.max_new_tokens:
            limit = f"of the model's context ({engine.context_length:,})"
        written.calls, written.flaw = [], f"the reply was cut off by the token limit {limit}"
    elif not written.calls and not written.text.strip():
        written.flaw = "the reply is empty"
    return written


def _guide(engine: Engine, ask: Ask) -> dict[str, Any]:
    # An engine of the user's own may have a `generate` without this keyword.
    if "guide" not in inspect.signature(engine.generate).parameters:
        return {}
    return {"guide": engine.chat.guide(ask.callable_tools, ask.request.form.get("schema"), ask.must_call)}


def _overlap(text: str, stop: str) -> int:
    """How many of the text's last characters could begin the stop word."""
    return next((length for length in range(min(len(stop) - 1, len(text)), 0, -1) if text.endswith(stop[:length])), 0)
