"""Conversations to token ids, and token ids back to text. What users write never becomes a control token."""

import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from tokenizers import AddedToken, Tokenizer
from tokenizers.decoders import DecodeStream

from ..domain.errors import ModelError
from ..domain.messages import Json
from ..text.thinking import CHANNEL, THOUGHT_MARKERS, THOUGHT_TAGS
from ..text.tool_calls import CALL_MARKERS, OWN_OPENINGS
from ..util.digest import digest
from .checkpoint import Checkpoint
from .prefix import prefix_text
from .template import PLAIN, Template, now

if TYPE_CHECKING:
    from .constrained_decoding import Guide

# Enough for a tag and the line breaks after it, at one token a character.
_TAG_TOKENS = 12
# Gemma 4 ends a step of calls with this, and the template writes their results after it.
_AWAITS_RESULTS = "<|tool_response>"
# Its GGUFs have these as ordinary tokens, with which a tool's result could end itself and make up a call.
_GEMMA_CONTROLS = (
    _AWAITS_RESULTS, "<tool_response|>", "<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"
)  # fmt: skip


@dataclass(frozen=True)
class Prefix:
    text: str
    tokens: list[int]
    # Where the last message ends among them, or None if they stop short of that.
    end: int | None
    # Whether the template puts the tools after the messages.
    tools_follow: bool


class Chat:
    def __init__(
        self,
        tokenizer: Tokenizer,
        identity: str,
        template: str,
        special_tokens: Mapping[str, str],
        stop_tokens: Iterable[int],
        begin: int | None = None,
    ) -> None:
        """`identity` stands for the tokenizer in `digest`. Prompts start with `begin`, whatever the template writes."""
        self._begin = [] if begin is None else [begin]
        self._tokenizer = tokenizer
        tokenizer.no_truncation()
        tokenizer.no_padding()
        known = {token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special}
        unmarked = [text for text in (*special_tokens.values(), *_GEMMA_CONTROLS) if text not in known]
        tokenizer.add_special_tokens(
            [AddedToken(text, special=True) for text in unmarked if tokenizer.token_to_id(text) is not None]
        )
        self._controls = {
            i: token.content for i, token in tokenizer.get_added_tokens_decoder().items() if token.special
        }
        self._control_ids = {text: i for i, text in self._controls.items()}
        self._spelled = re.compile("|".join(map(re.escape, self._control_ids)) or "(?!)")
        # GPT-2 names its end token only by id, and a template needs it to end a turn.
        stop_tokens = list(stop_tokens)
        end = self._controls.get(stop_tokens[0]) if stop_tokens else None
        ends = {"eos_token": end} if end else {}
        self._template = Template(template, {**ends, **special_tokens})
        self.stop_tokens = frozenset(stop_tokens) | {
            i for i, text in self._controls.items() if text in (special_tokens.get("eos_token"), _AWAITS_RESULTS)
        }
        self.has_channels = CHANNEL in self._control_ids
        self.digest = digest(identity, template, special_tokens, *self._begin)

    @property
    def prints_date(self) -> bool:
        return self._template.prints_date

    def now(self) -> datetime:
        """What the template is told, unless a call says otherwise."""
        return now()

    def encode(
        self,
        messages: Sequence[Json],
        tools: Sequence[Json] = (),
        *,
        reply: bool = True,
        moment: datetime | None = None,
        known: Prefix | None = None,
    ) -> list[int]:
        """The conversation's ids. With `reply`, they end where the assistant's next turn begins.

        A `known` prefix changes only the speed.
        """
        # A control token that the user spelled goes through the template under a stand-in, so that the
        # tokenizer finds only the template's own. The stretches that hold stand-ins are then encoded as plain text.
        nonce = secrets.token_hex(12)
        text = self._template.render(self._hide(messages, nonce), self._hide(tools, nonce), reply, moment or now())
        ids = self._continued(known, text, nonce) if known and text.startswith(known.text) else None
        return self._begun(ids or self._ids(text, nonce))

    def prefix(self, messages: Sequence[Json], tools: Sequence[Json], day: date) -> Prefix:
        """How every prompt of that day begins in which a user's turn follows these messages."""
        nonce = secrets.token_hex(12)
        found = prefix_text(self._template, self._hide(messages, nonce), self._hide(tools, nonce), day)
        tokens = self._begun(self._ids(found.text, nonce))
        end = None if found.beyond is None else len(tokens) - len(self._ids(found.beyond, nonce))
        return Prefix(found.text, tokens, end, found.tools_follow)

    def _continued(self, prefix: Prefix, text: str, nonce: str) -> list[int] | None:
        """No ordinary token spans a control token, so the text is encoded only from the prefix's last one on."""
        tokens = prefix.tokens
        last = next((index for index in reversed(range(len(tokens))) if tokens[index] in self._controls), 0)
        start = prefix.text.rfind(self._controls[tokens[last]]) if last else -1
        if start < 0 or self._ids(prefix.text[start:], nonce) != tokens[last:]:
            return None
        rest = self._ids(text[start:], nonce)
        return tokens[:last] + rest if rest[0] == tokens[last] else None

    def _begun(self, ids: list[int]) -> list[int]:
        return ids if ids[: len(self._begin)] == self._begin else self._begin + ids

    def _ids(self, text: str, nonce: str) -> list[int]:
        if nonce not in text:
            return list(self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        ids: list[int] = []
        stretch: list[int] = []
        start = 0
        for token, (first, last) in zip([*encoding.ids, -1], [*encoding.offsets, (len(text), 0)], strict=True):
            if token == -1 or (token in self._controls and self._controls[token] in text[first:last]):
                shown, hidden = re.subn(
                    rf"{nonce}(\d+);", lambda match: self._controls[int(match[1])], text[start:first]
                )
                ids += self._literal.encode(shown, add_special_tokens=False).ids if hidden else stretch
                ids.append(token)
                stretch, start = [], last
            else:
                stretch.append(token)
        return ids[:-1]

    def encode_reply(self, text: str) -> list[int]:
        """As the model would write it. It is no part of a prompt, since it may spell control tokens."""
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, token_ids: Iterable[int], markers: Collection[str] = ()) -> str:
        """Leaves out the stop tokens, and the control tokens that are not among `markers`."""
        return str(self._tokenizer.decode(self._shown(token_ids, markers), skip_special_tokens=False))

    def stream(self, passes: Iterable[Sequence[int]], markers: Collection[str] = ()) -> Iterator[str]:
        """The text of `Engine.generate` as it comes. A character that spans tokens is held back until it is whole."""
        decoder = DecodeStream(skip_special_tokens=False)
        seen: list[int] = []
        sent = 0
        for tokens in passes:
            seen += tokens
            for token in self._shown(tokens, markers):
                if text := decoder.step(self._tokenizer, token):
                    sent += len(text)
                    yield text
        if rest := self.decode(seen, markers)[sent:]:
            yield rest

    def _shown(self, token_ids: Iterable[int], markers: Collection[str]) -> list[int]:
        return [
            token
            for token in token_ids
            if token not in self.stop_tokens and (token not in self._controls or self._controls[token] in markers)
        ]

    def open_thought(self, prompt: Sequence[int]) -> str:
        """The tag with which the template has begun the reply's thinking, or ""."""
        end = self._tokenizer.decode(list(prompt[-_TAG_TOKENS:]), skip_special_tokens=False).rstrip()
        end = end.removesuffix("thought") if self.has_channels else end  # The channel's name.
        return next((opening for opening in THOUGHT_TAGS if end.endswith(opening)), "")

    def guide(self, tools: Sequence[Json], schema: Json | None, must_call: bool, thought: str = "") -> "Guide | None":
        """For one reply of `Engine.generate`, which may call `tools`, and whose answer must fit `schema`.

        `thought` is what `open_thought` says of its prompt.
        """
        if schema is None and not must_call and (not tools or self._template.knows_tools):
            return None
        from .constrained_decoding import ReplyGuide, ThoughtGuide, ToolCallGuide

        decode = partial(self.decode, markers=(*CALL_MARKERS, *THOUGHT_MARKERS))
        guide: Guide
        if schema is None and not must_call:
            guide = ToolCallGuide(lambda: self._vocabulary, decode, tools)
        elif must_call:
            guide = ReplyGuide(self._vocabulary, tools, None)
        else:
            # With its own opening ruled out, a model would answer where it meant to call.
            openings = [self._control_ids[text] for text in OWN_OPENINGS if tools and text in self._control_ids]
            guide = ReplyGuide(self._vocabulary, tools, schema, openings)
        can_think = thought or any(self._tokenizer.token_to_id(opening) is not None for opening in THOUGHT_TAGS)
        return ThoughtGuide(guide, decode, thought) if can_think else guide

    @cached_property
    def _vocabulary(self) -> Any:
        from .token_bytes import vocabulary

        return vocabulary(self._literal, sorted(self.stop_tokens))

    @cached_property
    def _literal(self) -> Tokenizer:
        """It shares the vocabulary, of which a copy could take a hundred megabytes."""
        tokenizer = Tokenizer(self._tokenizer.model)
        tokenizer.normalizer, tokenizer.pre_tokenizer = self._tokenizer.normalizer, self._tokenizer.pre_tokenizer
        tokenizer.decoder = self._tokenizer.decoder
        tokenizer.add_tokens([token for _, token in sorted(self._tokenizer.get_added_tokens_decoder().items())])
        tokenizer.encode_special_tokens = True
        return tokenizer

    def _hide(self, value: Any, nonce: str) -> Any:
        if isinstance(value, str):
            return self._spelled.sub(lambda match: f"{nonce}{self._control_ids[match[0]]};", value)
        if isinstance(value, Mapping):
            return {self._hide(key, nonce): self._hide(item, nonce) for key, item in value.items()}
        if isinstance(value, Sequence):
            return [self._hide(item, nonce) for item in value]
        return value


def read_chat(checkpoint: Checkpoint) -> Chat | None:
    """None for a checkpoint without a tokenizer, which can still run on token ids."""
    if (tokenizer_json := checkpoint.text("tokenizer.json")) is None:
        return None
    settings = checkpoint.settings("special_tokens_map.json") | checkpoint.settings("tokenizer_config.json")
    special_tokens = {
        name: value["content"] if isinstance(value, dict) else value
        for name, value in settings.items()
        if name.endswith("_token") and isinstance(value, str | dict)
    }
    template = checkpoint.text("chat_template.jinja") or settings.get("chat_template")
    template = template or checkpoint.settings("chat_template.json").get("chat_template")
    if isinstance(template, list):
        template = next((named["template"] for named in template if named["name"] == "default"), None)
    config = checkpoint.settings("config.json")
    homes = checkpoint.settings("generation_config.json"), config, config.get("text_config") or {}
    stop = next((each["eos_token_id"] for each in homes if each.get("eos_token_id") is not None), None)
    stop_tokens = [stop] if isinstance(stop, int) else stop or []
    try:
        return Chat(Tokenizer.from_str(tokenizer_json), tokenizer_json, template or PLAIN, special_tokens, stop_tokens)
    except ModelError:
        raise
    except Exception as error:  # tokenizers raises bare Exception.
        raise checkpoint.damaged("tokenizer.json", error) from error
