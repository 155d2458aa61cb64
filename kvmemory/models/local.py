"""The local model's work on one episode: its steps and attempts, and the state of the entry that comes of them."""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

from ..domain.entry import Entry
from ..domain.errors import InputError, KVMemoryError, StoreError
from ..domain.messages import Json, checked_messages
from ..domain.request import Request
from ..domain.results import Example, Route, Usage, sentence
from ..engine.base import Engine, Logits, logits_sha256
from ..store import Store
from ..util.progress import working
from .generation import write
from .graft import StoredStates
from .prompts import Prompts, reusable
from .protocol import Ask, Reply, example_reason, new_call_id

_PROGRESS_TOKENS = 384
_SHORTEST_RESULT = 200


@dataclass(frozen=True)
class _Said:
    """A step that ended in tool calls, with the tokens that the model really read and wrote."""

    scope: str
    example: Example | None
    messages: Sequence[Json]
    tokens: list[int]


class Episode:
    """Keeps one state in RAM, so that what two of its prompts share is computed once."""

    def __init__(self, engine: Engine, store: Store, namespace: str, shelf: StoredStates | None = None) -> None:
        self._engine, self._state = engine, engine.new_state()
        self._shelf = shelf or StoredStates(store, engine, namespace)
        self._usage = Usage()
        self._grafted_seconds = self._prefill_seconds = 0.0
        self._said: _Said | None = None
        self._prompted: tuple[Request, Prompts] | None = None

    def __len__(self) -> int:
        return len(self._state)

    def require_room(self, request: Request) -> None:
        self._require_room(self._prompts(request).prompt())

    def speak(self, ask: Ask) -> Generator[str, None, Reply]:
        began, before, self._grafted_seconds = time.perf_counter(), self._usage, 0.0
        prompts = self._prompts(ask.request)
        example, messages, prompt, reason = self._fit(prompts, ask)
        example_tokens = len(prompt) - len(prompts.prompt(None, messages)) if example else 0
        prompt = self._continued(prompts, ask.request, example, messages, prompt)
        self._engine.rewind(self._state, reusable(self._state.tokens, prompt))
        if example:
            reason = sentence(example_reason(example), self._graft(example.id, prompts.prefix(example), prompt))
        elif ask.part:
            reason = self._graft(ask.part, prompts.opening(), prompt)
        logits = yield from self._prefill(prompt)
        written = yield from write(self._engine, logits, self._state, ask)
        self._usage += Usage(generated_tokens=len(written.tokens), forward_passes=written.passes - 1)
        route: Route = "cold" if not (example or ask.part) else "text" if self._engine.inexact else "graft"
        reply = Reply(
            written.text,
            written.calls,
            written.flaw,
            example,
            route,
            reason,
            logits_sha256(logits),
            replace(self._usage - before, seconds=time.perf_counter() - began),
            len(prompt),
            [new_call_id() for _ in written.calls],
            example_tokens=example_tokens,
            grafted_seconds=self._grafted_seconds,
        )
        self._said = None
        if reply.calls and written.tokens[-1] in self._engine.chat.stop_tokens:
            said = [*messages, {"role": "assistant", "content": reply.text, "tool_calls": reply.tool_calls}]
            self._said = _Said(ask.request.scope, example, checked_messages(said), prompt + written.tokens)
        return reply

    def keep_state(self, request: Request, entry: Entry) -> tuple[Usage, str]:
        began, before = time.perf_counter(), self._usage.prefilled_tokens
        try:
            note = self._keep_state(entry.id, self._prompts(request).prefix(entry))
        except KVMemoryError as error:  # The entry is already safe, and the caller must learn its id.
            note = f"its state could not be built ({error})"
        return self._spent_since(began, before), note

    def build_ahead(self, owner: str, prefix: list[int]) -> Usage:
        began, before = time.perf_counter(), self._usage.prefilled_tokens
        self._keep_state(owner, prefix)
        return self._spent_since(began, before)

    def _spent_since(self, began: float, prefilled: int) -> Usage:
        return Usage(prefilled_tokens=self._usage.prefilled_tokens - prefilled, seconds=time.perf_counter() - began)

    def _prompts(self, request: Request) -> Prompts:
        if self._prompted is None or self._prompted[0].key != request.key:
            self._prompted = request, Prompts(self._engine.chat, request)
        return self._prompted[1]

    def _require_room(self, prompt: list[int]) -> None:
        if len(prompt) >= self._engine.context_length:
            raise InputError(
                f"The prompt has {len(prompt):,} tokens, which leaves no room for a reply in the model's context of "
                f"{self._engine.context_length:,}. Shorten the task, the system prompt or what the tools return."
            )

    def _keep_state(self, owner: str, prefix: list[int]) -> str:
        # From the certified text, whose tokens may differ from the generated ones, so that it can be rebuilt.
        if len(prefix) > self._engine.context_length:
            return "it is longer than the model's context, so it can replay but not serve as an example"
        if not (prefix := self._engine.storable(prefix)):
            return ""
        self._engine.rewind(self._state, reusable(self._state.tokens, [*prefix, -1]))
        if len(self._state) < len(prefix):
            restored = self._shelf.restore(prefix)
            if len(restored.state) > len(self._state):
                self._state = restored.state
        return self._build(owner, prefix)

    def _fit(self, prompts: Prompts, ask: Ask) -> tuple[Example | None, list[Json], list[int], str]:
        """Leaves out the correction, then the example, until there is room for a reply as long as the example's."""
        context, example, correction = self._engine.context_length, ask.example, ask.correction
        # Greedy attempts differ by their examples, so feedback waits for the first that samples.
        shows = correction is not None and (ask.seed is not None or correction.mends)
        choices = [ask.conversation(corrected) for corrected in dict.fromkeys([shows, False])]
        if example and len(prompts.prefix(example)) <= context:
            for messages in choices:
                room = context - len(prompt := prompts.prompt(example, messages))
                if room >= ask.max_new_tokens or room >= max(1, prompts.solution_length(example)):
                    return example, messages, prompt, ""
        longest = context - min(ask.max_new_tokens, context // 4)
        for messages in choices:
            if len(prompt := prompts.prompt(None, messages)) <= longest:
                break
        # The tools have run by now, so a result that is too long is cut rather than refused.
        while len(prompt) > longest and (shorter := _with_less(messages)):
            messages, prompt = shorter, prompts.prompt(None, shorter)
        self._require_room(prompt)
        reason = f"the example, entry {example.id}, does not fit in the model's context" if example else ""
        return None, messages, prompt, reason

    def _continued(
        self, prompts: Prompts, request: Request, example: Example | None, messages: list[Json], prompt: list[int]
    ) -> list[int]:
        """The prompt with the model's own tokens for its earlier steps, which the template may spell otherwise."""
        said = self._said
        if said is None or (said.scope, said.example) != (request.scope, example):
            return prompt
        if _essence(checked_messages(messages[: len(said.messages)])) != _essence(said.messages):
            return prompt
        # Turns end in stop tokens, which no text can spell, so counting them finds where the new turns begin.
        stops = self._engine.chat.stop_tokens
        turns = sum(token in stops for token in prompts.prompt(example, said.messages, reply=False))
        earlier = sum(token in stops for token in prompts.prompt(example, said.messages[:-1], reply=False))
        ends = [index for index, token in enumerate(prompt, 1) if token in stops]
        if turns != earlier + 1 or len(ends) < turns:
            return prompt
        continued = said.tokens + prompt[ends[turns - 1] :]
        return continued if len(continued) < self._engine.context_length else prompt

    def _graft(self, owner: str, prefix: list[int], prompt: list[int]) -> str:
        if self._engine.inexact:
            return f"it is sent as text, since {self._engine.inexact}"
        prefix = self._engine.storable(prefix)
        shared = reusable(prefix, prompt)
        if len(self._state) >= shared - shared % self._engine.grain:
            return ""
        try:
            restored = self._shelf.restore(prefix)
        except StoreError as error:
            return f"its state could not be read ({error})"
        if len(restored.state) > len(self._state):
            grafted = min(len(restored.state), shared - shared % self._engine.grain) - len(self._state)
            self._state = restored.state
            self._usage += Usage(grafted_tokens=grafted)
            self._grafted_seconds = restored.seconds * grafted / len(self._state)
        note = restored.gap and sentence(f"{restored.gap}, so the state was rebuilt", self._build(owner, prefix))
        if not restored.gap:
            self._shelf.count_use(owner, prefix)
        self._engine.rewind(self._state, shared)
        return note

    def _build(self, owner: str, prefix: list[int]) -> str:
        if len(self._state) < len(prefix):
            for _ in self._prefill(prefix):
                pass
        return self._shelf.save(owner, self._state, self._prefill_seconds / max(self._usage.prefilled_tokens, 1))

    def _prefill(self, tokens: list[int]) -> Generator[str, None, Logits]:
        rest, stride = tokens[len(self._state) :], -(-_PROGRESS_TOKENS // self._engine.grain) * self._engine.grain
        with working("Reading the prompt", len(rest)) as advance:
            for start in range(0, len(rest), stride):
                began, part = time.perf_counter(), rest[start : start + stride]
                logits = self._engine.forward(part, self._state)
                self._prefill_seconds += time.perf_counter() - began
                self._usage += Usage(prefilled_tokens=len(part), forward_passes=1)
                advance(len(part))
                yield ""
        return logits


def _with_less(messages: list[Json]) -> list[Json] | None:
    """With the longest tool result cut by a third, if any is long."""
    length, index = max((len(each["content"]) * (each["role"] == "tool"), at) for at, each in enumerate(messages))
    if length < _SHORTEST_RESULT:
        return None
    cut = {**messages[index], "content": messages[index]["content"][: length * 2 // 3] + " [cut to fit]"}
    return [*messages[:index], cut, *messages[index + 1 :]]


def _essence(messages: Sequence[Json]) -> list[object]:
    """Without the names and the white space that a framework may add on the way round."""
    return [(each["role"], each["content"].strip(), each.get("tool_calls")) for each in messages]
