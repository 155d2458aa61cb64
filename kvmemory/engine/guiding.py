"""Holds a reply to a JSON schema or to a tool call, by ruling out every token that could not lead to one."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from ..errors import InputError, ModelError
from .calls import CLOSING, OPENING
from .sampling import choose

Json = Mapping[str, Any]

# One spelling, as json.dumps has it: where white space is free, a small model can write it for ever.
_SPELLING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": True}


def vocabulary(tokenizer_json: str, stop_tokens: Sequence[int]) -> LLTokenizer:
    try:
        return LLTokenizer(tokenizer_json, eos_token=list(stop_tokens) or None)
    except ValueError as error:
        raise ModelError(f"This model's tokenizer cannot be held to a schema ({error}). Use another model.") from None


class Guide:
    """One reply: a call of one of `tools`, given as definitions, or else JSON that fits `schema`."""

    def __init__(self, tokens: LLTokenizer, tools: Sequence[Json], schema: Json | None) -> None:
        forms = [] if schema is None else [_json(schema)]
        for tool in tools:
            head = json.dumps(f'{{"name": {json.dumps(tool.get("name"), ensure_ascii=False)}, "arguments": ')
            call = f'{head} {_json(tool.get("parameters") or {"type": "object"})} "}}"'
            forms += [f'"{OPENING}" {call} "{CLOSING}"', call]
        grammar = "start: " + " | ".join(f"form{number}" for number in range(len(forms)))
        grammar += "".join(f"\nform{number}: {form}" for number, form in enumerate(forms))
        self._matcher = LLMatcher(tokens, LLMatcher.grammar_from_lark(grammar), log_level=0)
        self._require_sound()

    def choose(self, logits: NDArray[np.float32], seed: int | None, position: int) -> int:
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._require_sound()
        allowed = np.flatnonzero(np.unpackbits(mask, count=len(logits), bitorder="little"))
        token = int(allowed[choose(logits[allowed], seed, position)])
        self._matcher.consume_token(token)
        return token

    def _require_sound(self) -> None:
        if self._matcher.is_error():
            cause = self._matcher.get_error().strip().partition("\n")[0]
            raise InputError(f"A reply cannot be held to this schema ({cause}). Simplify the schema.")


def _json(schema: Json) -> str:
    return "%json " + json.dumps({**_closed(schema), "x-guidance": _SPELLING | {"lenient": True}})


def _closed(node: Any) -> Any:
    """An object that lists its properties gets no others, unless it says so."""
    if isinstance(node, list):
        return [_closed(each) for each in node]
    if not isinstance(node, Mapping):
        return node
    closing = {"additionalProperties": False} if node.get("type") == "object" and "properties" in node else {}
    return closing | {key: value if key in ("enum", "const") else _closed(value) for key, value in node.items()}
