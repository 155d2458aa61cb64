"""Turns the engine's tokens into a reply: its text as it comes, its stop words and its tool calls.

The thinking that it begins with is no part of any of those.
"""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field

from ..domain.causes import Cause, Why
from ..engine.base import Engine, Logits, State, TakesDraft
from ..text.analogy import by_analogy
from ..text.normalising import repaired
from ..text.thinking import THOUGHT_MARKERS, without_channels, without_thought
from ..text.tool_calls import CALL_MARKERS, Call, split_calls, surely_content
from ..util.progress import working
from .protocol import Ask


@dataclass
class Generated:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    passes: int = 0
    # Why it is not a whole reply.
    flaw: Cause | None = None


def generate(engine: Engine, logits: Logits, state: State, ask: Ask) -> Generator[str, None, Generated]:
    """Yields once a pass or more: text if `ask.is_live`, and else "". What it yields begins the reply's text."""
    reply = Generated()
    schemas = ask.callable_schemas
    markers = (*THOUGHT_MARKERS, *CALL_MARKERS) if schemas else THOUGHT_MARKERS
    thought = engine.chat.open_thought(state.tokens)
    spoken = without_channels if engine.chat.has_channels else without_thought
    _leave_draft(engine, state, ask.draft)

    def passes() -> Iterator[list[int]]:
        guide = engine.chat.guide(ask.callable_tools, ask.request.form.get("schema"), ask.must_call, thought)
        with working("Generating") as advance:
            for settled in engine.generate(logits, state, ask.max_new_tokens, seed=ask.seed, guide=guide):
                reply.tokens += settled
                reply.passes += 1
                advance(len(settled))
                yield settled
                # Only now, so that the first token does not wait for it.
                if reply.passes == 1 and len(reply.tokens) < ask.max_new_tokens and ask.example and not ask.draft:
                    _leave_draft(engine, state, by_analogy(ask.example.task, ask.example.solution, ask.request.task))

    if ask.is_live or ask.request.form.get("stop"):
        text, has_stopped = yield from _until_stop(spoken(engine.chat.stream(passes(), markers), thought), ask)
    else:
        yield from ("" for _ in passes())
        text, has_stopped = "".join(spoken([engine.chat.decode(reply.tokens, markers)], thought)), False
    reply.text, reply.calls = split_calls(text, schemas) if schemas else (text, [])
    is_whole = has_stopped or reply.tokens[-1] in engine.chat.stop_tokens
    if not is_whole and all(call.error for call in reply.calls):
        reply.calls = []
        if len(reply.tokens) < ask.max_new_tokens:
            reply.flaw = Why.CONTEXT_LIMIT(limit=engine.context_length)
        else:
            reply.flaw = Why.TOKEN_LIMIT(limit=ask.max_new_tokens)
    elif not reply.calls and not reply.text.strip():
        reply.flaw = Why.EMPTY_REPLY()
    return reply


def _leave_draft(engine: Engine, state: State, draft: str) -> None:
    if isinstance(state, TakesDraft):
        state.draft_tokens = engine.chat.encode_reply(repaired(draft)) if draft else ()


def _until_stop(pieces: Iterable[str], ask: Ask) -> Generator[str, None, tuple[str, bool]]:
    """Yields what can become neither a stop word nor a call. Returns the text, and whether a stop word ended it."""
    stops = ask.request.form.get("stop", ())
    may_call = bool(ask.callable_tools)
    text, sent = "", 0
    for piece in pieces:
        text += piece
        if found := [text.index(stop) for stop in stops if stop in text]:
            return text[: min(found)], True
        sure = ""
        if ask.is_live:
            sure = text[: len(text) - max((_overlap(text, stop) for stop in stops), default=0)]
            sure = surely_content(sure) if may_call else sure
        yield sure[sent:]
        sent = max(sent, len(sure))
    return text, False


def _overlap(text: str, stop: str) -> int:
    """How many of the text's last characters could begin the stop word."""
    return next((length for length in range(min(len(stop) - 1, len(text)), 0, -1) if text.endswith(stop[:length])), 0)
