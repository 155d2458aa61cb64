"""The local model's work on one episode: its steps and attempts, and the state of the entry that comes of them."""

import math
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import cast

from ..domain.bills import LOCAL
from ..domain.causes import Cause, Why, present
from ..domain.entry import Entry
from ..domain.errors import KVMemoryError, StoreError
from ..domain.messages import Json, checked_messages
from ..domain.request import Request
from ..domain.results import Example, Route, Usage
from ..engine.base import BLOCK_TOKENS, Engine, Logits, RecurrentState, State, logits_sha256
from ..util.progress import working
from .fitting import fit, require_fit
from .generation import generate
from .graft import StoredStates
from .pace import Pace
from .prompts import SNAPSHOT_WORTH, Prompts, reusable
from .protocol import Ask, Origin, Reply, example_causes, with_new_ids
from .soonest import Soonest

_PROGRESS_TOKENS = 384


@dataclass(frozen=True)
class _Said:
    """A step that ended in tool calls, with the tokens that the model really read and wrote."""

    scope: str
    day: date | None
    example: Example | None
    messages: Sequence[Json]
    tokens: list[int]


class LocalSession:
    """Keeps one state in RAM, so that what two of its prompts share is computed once."""

    def __init__(self, engine: Engine, stored: StoredStates, pace: Pace | None = None) -> None:
        self._engine = engine
        self._stored = stored
        self._pace = pace or Pace()
        self._soonest = Soonest(engine, stored, self._pace)
        self._state = engine.new_state()
        self._usage = Usage()
        self._grafted_seconds = self._prefill_seconds = 0.0
        self._said: _Said | None = None
        self._prompted: tuple[Request, Prompts] | None = None
        # By example: why an earlier step of this request rebuilt its state. Only the last step's causes are seen.
        self._rebuilt: dict[str, tuple[Cause, ...]] = {}

    def __len__(self) -> int:
        return len(self._state)

    def require_room(self, request: Request) -> None:
        require_fit(self._prompts(request).prompt(), self._engine.context_length)

    def speak(self, ask: Ask) -> Generator[str, None, Reply]:
        began, before = time.perf_counter(), self._usage
        self._grafted_seconds = 0.0
        prompts = self._prompts(ask.request)
        fitted = fit(prompts, ask, self._engine.context_length)
        example, messages = fitted.example, fitted.messages
        bare = prompts.prompt(None, messages) if example else fitted.prompt
        prompt = self._continued(prompts, ask.request, example, messages, fitted.prompt)
        known = reusable(self._state.tokens, prompt)
        self._engine.rewind(self._state, known)
        route: Route = "graft"
        if self._engine.inexact and (example or ask.part):
            route = "text"
            causes = (*example_causes(example), Why.ENGINE_INEXACT(detail=self._engine.inexact))
        elif example:
            causes = self._graft_example(prompts, example, prompt, fitted.prompt, bare)
        elif ask.part:
            *_, causes = self._graft(ask.part, prompts, None, prompt)
        else:
            route = "cold"
            causes = (Why.EXAMPLE_TOO_LONG(entry=ask.example.id),) if ask.example else ()
            self._regain(prompt[: prompts.opening_snapshot(self._engine, prompt[:known])])
        logits = yield from self._prefill(prompt, self._snapshots(prompts, prompt))
        written = yield from generate(self._engine, logits, self._state, ask)
        self._usage += Usage(generated_tokens=len(written.tokens), forward_passes=written.passes - 1)
        reply = Reply(
            text=written.text,
            calls=with_new_ids(written.calls),
            flaw=written.flaw,
            example=example,
            origin=Origin(route=route, causes=causes, logits_sha256=logits_sha256(logits)),
            usage=replace(self._usage - before, seconds=time.perf_counter() - began),
            prompt_tokens=len(prompt),
            model=LOCAL,
            example_tokens=len(fitted.prompt) - len(bare),
            grafted_seconds=self._grafted_seconds,
        )
        self._said = None
        if reply.calls and written.tokens[-1] in self._engine.chat.stop_tokens:
            said = [*messages, {"role": "assistant", "content": reply.text, "tool_calls": reply.tool_calls}]
            self._said = _Said(ask.request.scope, prompts.day, example, checked_messages(said), prompt + written.tokens)
        return reply

    def keep_state(self, request: Request, entry: Entry) -> tuple[Usage, Cause | None]:
        began, before = time.perf_counter(), self._usage.prefilled_tokens
        try:
            lack = self._keep_state(entry.id, self._prompts(request), entry)
        except KVMemoryError as error:  # The entry is already safe, and the caller must learn its id.
            lack = Why.STATE_NOT_BUILT(error=str(error))
        return self._spent_since(began, before), lack

    def build_ahead(self, owner: str, prompts: Prompts, entry: Entry | None) -> Usage:
        """The state of an entry or, without one, of the part of a document that the system prompt holds."""
        began, before = time.perf_counter(), self._usage.prefilled_tokens
        self._keep_state(owner, prompts, entry)
        return self._spent_since(began, before)

    def _spent_since(self, began: float, prefilled: int) -> Usage:
        return Usage(prefilled_tokens=self._usage.prefilled_tokens - prefilled, seconds=time.perf_counter() - began)

    def _prompts(self, request: Request) -> Prompts:
        if self._prompted is None or self._prompted[0].key != request.key or not self._prompted[1].is_current:
            self._rebuilt = {}
            self._prompted = request, Prompts(self._engine.chat, request)
        return self._prompted[1]

    def _keep_state(self, owner: str, prompts: Prompts, entry: Entry | None) -> Cause | None:
        # From the certified text, whose tokens may differ from the generated ones, so that it can be rebuilt.
        prefix = prompts.prefix(entry)
        if len(prefix) > self._engine.context_length:
            return Why.STATE_TOO_LONG()
        prefix = self._engine.storable(prefix)
        if not prefix:
            return None
        self._engine.rewind(self._state, reusable(self._state.tokens, [*prefix, -1]))
        if len(self._state) < len(prefix):
            restored = self._stored.restore(prefix, opening=prompts.opening_snapshot(self._engine, prefix))
            if len(restored.state) > len(self._state):
                self._state = restored.state
        return self._build(owner, prompts, entry, prefix)

    def _regain(self, opening: list[int]) -> None:
        """A graft brings only its last snapshot, so an attempt without the example reads that of the system prompt."""
        if len(self._state) < len(opening):
            with suppress(StoreError):  # It is computed instead.
                self._state = max(self._state, self._stored.restore(opening).state, key=len)

    def _snapshots(self, prompts: Prompts, prompt: list[int]) -> list[int]:
        """Where a later prompt is likely to part from this one: after the system prompt, and after the last turn."""
        if not self._engine.recurrent:
            return []
        opening, stops = prompts.opening_snapshot(self._engine, prompt), self._engine.chat.stop_tokens
        turn = max((index for index, token in enumerate(prompt[:-1], 1) if token in stops), default=len(prompt) - 1)
        turn -= turn % self._engine.grain
        return [opening, turn] if turn - max(opening, len(self._state)) >= SNAPSHOT_WORTH else [opening]

    def _continued(
        self, prompts: Prompts, request: Request, example: Example | None, messages: list[Json], prompt: list[int]
    ) -> list[int]:
        """The prompt with the model's own tokens for its earlier steps, which the template may spell otherwise."""
        said = self._said
        if said is None or (said.scope, said.day, said.example) != (request.scope, prompts.day, example):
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

    def _graft_example(
        self, prompts: Prompts, example: Example, prompt: list[int], rendered: list[int], bare: list[int]
    ) -> tuple[Cause, ...]:
        """`rendered` is the prompt as the template spells it, and `bare` is that without the example."""
        reach, computed, causes = self._graft(example.id, prompts, example, prompt)
        if causes and causes[0].code in (Why.STATE_REBUILT, Why.STATE_COMPUTED):
            ends = reach, min(computed.start, reach), min(computed.stop, reach)
            whole, before, after = (prompts.coverage(example, rendered, bare, end) for end in ends)
            coverage = replace(whole, grafted=whole.grafted - (after.grafted - before.grafted))
            counted = replace(causes[0], data={**causes[0].data, **vars(coverage)})
            self._rebuilt[example.id] = causes = (counted, *causes[1:])
        limits = prompts.limits(example, rendered, bare, self._engine)
        return (*example_causes(example), *(causes or self._rebuilt.get(example.id, ())), *limits)

    def _graft(
        self, owner: str, prompts: Prompts, example: Example | None, prompt: list[int]
    ) -> tuple[int, range, tuple[Cause, ...]]:
        """Returns how many of the prompt's tokens were at hand or stored, which of them were computed, and causes."""
        prefix = self._engine.storable(prompts.prefix(example))
        shared, usable = reusable(prefix, prompt), prompts.usable(self._engine, example, prompt)
        if len(self._state) >= usable:
            return usable, range(0), ()
        wanted = prefix[:usable] if self._engine.recurrent else prefix
        opening, at_hand = prompts.opening_snapshot(self._engine, wanted), len(self._state)

        def compute(state: State, tokens: list[int]) -> None:
            self._state = state
            self._compute(tokens, [opening, len(wanted)])

        try:
            restored = self._soonest.obtain(wanted, opening, self._state, compute)
        except StoreError as error:
            return len(self._state), range(0), (Why.STATE_UNREADABLE(error=str(error)),)
        computed = restored.computed
        if len(restored.state) > at_hand:
            grafted = max(min(len(restored.state), usable) - at_hand - len(computed[: usable - computed.start]), 0)
            self._state = restored.state
            self._usage += Usage(grafted_tokens=grafted)
            self._grafted_seconds = restored.seconds * grafted / max(len(self._state) - len(computed), 1)
        reach = min(len(self._state), usable)
        causes: tuple[Cause, ...] = ()
        if restored.cause:
            lack = self._build(owner, prompts, example, prefix)
            causes = present(Why.STATE_REBUILT(prompts.why_missing(example, restored.cause)), lack)
        else:
            self._stored.count_use(owner, prefix)
        self._engine.rewind(self._state, shared)
        return reach, computed, (*causes, *present(restored.sooner))

    def _build(self, owner: str, prompts: Prompts, example: Entry | Example | None, prefix: list[int]) -> Cause | None:
        opening = prompts.opening_snapshot(self._engine, prefix)
        self._compute(prefix, [opening, len(prefix)])
        seconds_per_token = self._prefill_seconds / max(self._usage.prefilled_tokens, 1)
        elsewhere = map(self._engine.storable, prompts.prefixes_elsewhere(example))
        return self._stored.save(owner, self._state, seconds_per_token, elsewhere, opening)

    def _compute(self, tokens: list[int], snapshots: list[int]) -> None:
        if len(self._state) < len(tokens):
            for _ in self._prefill(tokens, snapshots if self._engine.recurrent else []):
                pass

    def _prefill(self, tokens: list[int], snapshots: list[int]) -> Generator[str, None, Logits]:
        """Keeps a snapshot at each of those lengths that it comes to."""
        stride = math.ceil(_PROGRESS_TOKENS / self._engine.grain) * self._engine.grain
        with working("Reading the prompt", len(tokens) - len(self._state)) as advance:
            while (start := len(self._state)) < len(tokens):
                end = min([start + stride, *(length for length in snapshots if length > start)])
                began, part = self._pace.clock(), tokens[start:end]
                logits = self._engine.forward(part, self._state)
                if len(self._state) in snapshots:
                    cast(RecurrentState, self._state).keep_snapshot()
                seconds = self._pace.clock() - began
                self._prefill_seconds += seconds
                if len(part) >= BLOCK_TOKENS:  # A shorter pass is mostly overhead.
                    self._pace.note_computing(len(part), seconds)
                self._usage += Usage(prefilled_tokens=len(part), forward_passes=1)
                advance(len(part))
                yield ""
        return logits


def _essence(messages: Sequence[Json]) -> list[object]:
    """Without the names and the white space that a framework may add on the way round."""
    return [(message["role"], message["content"].strip(), message.get("tool_calls")) for message in messages]
