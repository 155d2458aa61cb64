"""Holds a reply to a JSON schema or to a tool call, by ruling out every token that could not lead to one."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from ..domain.errors import InputError, ModelError
from ..domain.messages import Json
from ..text.thinking import THOUGHT_TAGS
from ..text.tool_calls import CLOSING, OPENING
from .sampling import choose

# One spelling, as json.dumps has it: where white space is free, a small model can write it for ever.
_SPELLING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": True}


class Guide(Protocol):
    """Chooses each token of one reply, in order."""

    def choose(self, logits: NDArray[np.float32], seed: int | None, position: int) -> int: ...


class ReplyGuide:
    """The reply is a call of one of `tools`, given as definitions, or else JSON that fits `schema`."""

    def __init__(
        self, tokens: LLTokenizer, tools: Sequence[Json], schema: Json | None, own_openings: Collection[int] = ()
    ) -> None:
        """A reply that begins with one of `own_openings` is a call in the model's own spelling, and is left free."""
        self._own_openings, self._is_free = own_openings, False
        forms = [] if schema is None else [_json(schema)]
        for call in map(_call, tools):
            forms += [f'"{OPENING}" {call} "{CLOSING}"', call]
        self._matcher = _matcher(tokens, forms)

    def choose(self, logits: NDArray[np.float32], seed: int | None, position: int) -> int:
        if self._own_openings:
            self._is_free, self._own_openings = choose(logits, seed, position) in self._own_openings, ()
        return choose(logits, seed, position) if self._is_free else _choose(self._matcher, logits, seed, position)


class ToolCallGuide:
    """The reply is free, but a call that the model begins is a sound one. For a model that was not taught to call."""

    def __init__(self, tokens: Callable[[], LLTokenizer], decode: Callable[[list[int]], str], tools: Sequence[Json]):
        self._tokens = tokens
        self._decode = decode
        self._tools = tools
        self._latest: list[int] = []
        self._matcher: LLMatcher | None = None

    def choose(self, logits: NDArray[np.float32], seed: int | None, position: int) -> int:
        if self._matcher is not None and not self._matcher.is_accepting():
            return _choose(self._matcher, logits, seed, position)
        self._matcher = None
        token = choose(logits, seed, position)
        self._latest = [*self._latest[-len(OPENING) :], token]
        _, opened, begun = self._decode(self._latest).rpartition(OPENING)
        if opened:
            self._latest = []
            with suppress(InputError, ModelError):  # Then the call is left to the model, and checked afterwards.
                forms = [f'"\\n"? {_call(tool)} "{CLOSING}"' for tool in self._tools]
                matcher = _matcher(self._tokens(), forms)
                if matcher.consume_tokens(self._tokens().tokenize_str(begun)):
                    self._matcher = matcher
        return token


class ThoughtGuide:
    """Lets the model think freely first, and then hands over to another guide."""

    def __init__(self, guide: Guide, decode: Callable[[list[int]], str], opening: str) -> None:
        """`opening` is the tag that the prompt has left open, or ""."""
        self._guide, self._decode = guide, decode
        self._closing = THOUGHT_TAGS.get(opening, "")
        self._may_open = not opening
        self._latest: list[int] = []
        # How many more tokens of white space may follow the thought.
        self._spaces = 0

    def choose(self, logits: NDArray[np.float32], seed: int | None, position: int) -> int:
        if self._closing or self._may_open or self._spaces:
            token = choose(logits, seed, position)
            if self._is_free(token):
                return token
        return self._guide.choose(logits, seed, position)

    def _is_free(self, token: int) -> bool:
        if self._may_open:
            self._may_open, self._closing = False, THOUGHT_TAGS.get(self._decode([token]), "")
            return bool(self._closing)
        if self._closing:
            self._latest = [*self._latest[-len(self._closing) :], token]
            if self._closing in self._decode(self._latest):
                self._closing, self._spaces = "", 2
            return True
        is_space = self._decode([token]).isspace()
        self._spaces = self._spaces - 1 if is_space else 0
        return is_space


def _matcher(tokens: LLTokenizer, forms: Sequence[str]) -> LLMatcher:
    grammar = "start: " + " | ".join(f"form{number}" for number in range(len(forms)))
    grammar += "".join(f"\nform{number}: {form}" for number, form in enumerate(forms))
    matcher = LLMatcher(tokens, LLMatcher.grammar_from_lark(grammar), log_level=0)
    _require_sound(matcher)
    return matcher


def _choose(matcher: LLMatcher, logits: NDArray[np.float32], seed: int | None, position: int) -> int:
    mask = np.frombuffer(matcher.compute_bitmask(), np.uint8)
    _require_sound(matcher)
    allowed = np.flatnonzero(np.unpackbits(mask, count=len(logits), bitorder="little"))
    token = int(allowed[choose(logits[allowed], seed, position)])
    matcher.consume_token(token)
    return token


def _require_sound(matcher: LLMatcher) -> None:
    if matcher.is_error():
        cause = matcher.get_error().strip().partition("\n")[0]
        raise InputError(f"A reply cannot be held to this schema ({cause}). Simplify the schema.")


def _call(tool: Json) -> str:
    head = json.dumps(f'{{"name": {json.dumps(tool.get("name"), ensure_ascii=False)}, "arguments": ')
    return f'{head} {_json(tool.get("parameters") or {"type": "object"})} "}}"'


def _json(schema: Json) -> str:
    return "%json " + json.dumps({**_closed(schema), "x-guidance": _SPELLING | {"lenient": True}})


def _closed(node: Any) -> Any:
    """An object that lists its properties gets no others, unless it says so."""
    if isinstance(node, list):
        return [_closed(item) for item in node]
    if not isinstance(node, Mapping):
        return node
    closing = {"additionalProperties": False} if node.get("type") == "object" and "properties" in node else {}
    return closing | {key: value if key in ("enum", "const") else _closed(value) for key, value in node.items()}
