"""The model's work on one request: its attempts, and the state of the entry that comes of them."""

import time
from dataclasses import dataclass

from .engine.base import Engine, Logits, logits_sha256
from .entry import Entry
from .errors import InputError, KVMemoryError
from .graft import Shelf
from .progress import working
from .prompts import Prompts, reusable
from .request import Request
from .results import Example, Route, Usage, sentence
from .store import Store

_PROGRESS_TOKENS = 384


@dataclass(frozen=True)
class Reply:
    text: str
    example: Example | None
    logits_sha256: str
    # How the prompt came to be.
    reason: str
    # Why the text is not a whole answer, or "".
    flaw: str
    route: Route


class Episode:
    """Keeps one state in RAM, so that what two of its prompts share is computed once."""

    def __init__(self, engine: Engine, store: Store, request: Request) -> None:
        self._engine, self._state = engine, engine.new_state()
        self._prompts, self._shelf = Prompts(engine.chat, request), Shelf(store, engine, request.namespace)
        self.usage = Usage()
        self.saved_seconds = 0.0
        self._prefill_seconds = 0.0

    def require_room(self) -> None:
        if (length := len(self._prompts.prompt())) >= self._engine.context_length:
            raise InputError(
                f"The prompt has {length:,} tokens, which leaves no room for a reply in the model's context of "
                f"{self._engine.context_length:,}. Shorten the task or the system prompt."
            )

    def attempt(
        self,
        example: Example | None,
        max_new_tokens: int,
        seed: int | None = None,
        correction: tuple[str, str] | None = None,
    ) -> Reply:
        """Greedy unless `seed` is given. `correction` is a failed reply and its feedback."""
        began = time.perf_counter()
        example, prompt, reason = self._fit(example, correction, max_new_tokens)
        self._engine.rewind(self._state, reusable(self._state.tokens, prompt))
        if example:
            reason = sentence(
                f"entry {example.id} is the example (score {example.score:.2f})", self._graft(example, prompt)
            )
        logits = self._prefill(prompt)
        tokens: list[int] = []
        with working("Generating") as advance:
            for passes, settled in enumerate(self._engine.generate(logits, self._state, max_new_tokens, seed=seed)):
                tokens += settled
                self.usage += Usage(generated_tokens=len(settled), forward_passes=int(passes > 0))
                advance(len(settled))
        text = self._engine.chat.decode(tokens)
        self.usage += Usage(seconds=time.perf_counter() - began)
        route: Route = "cold" if not example else "text" if self._engine.inexact else "graft"
        return Reply(text, example, logits_sha256(logits), reason, self._flaw(text, tokens, max_new_tokens), route)

    def keep_state(self, entry: Entry) -> tuple[Usage, str]:
        """Builds and stores an entry's state. Returns the work that took, and why the entry has none, or ""."""
        began, before = time.perf_counter(), self.usage.prefilled_tokens
        try:
            note = self._keep_state(entry)
        except KVMemoryError as error:  # The entry is already safe, and the caller must learn its id.
            note = f"its state could not be built ({error})"
        return Usage(prefilled_tokens=self.usage.prefilled_tokens - before, seconds=time.perf_counter() - began), note

    def _keep_state(self, entry: Entry) -> str:
        # From the certified text, whose tokens may differ from the generated ones, so that it can be rebuilt.
        prefix = self._prompts.prefix(entry)
        if len(prefix) > self._engine.context_length:
            return "it is longer than the model's context, so it can replay but not serve as an example"
        if not (prefix := self._engine.storable(prefix)):
            return ""
        self._engine.rewind(self._state, reusable(self._state.tokens, prefix))
        restored = self._shelf.restore(prefix)
        if len(restored.state) > len(self._state):
            self._state = restored.state
        return self._build(entry.id, prefix)

    def _fit(
        self, example: Example | None, correction: tuple[str, str] | None, max_new_tokens: int
    ) -> tuple[Example | None, list[int], str]:
        """Leaves out the correction, then the example, until there is room for a reply as long as the example's."""
        context = self._engine.context_length
        if example and len(self._prompts.prefix(example)) <= context:
            room = max(1, min(max_new_tokens, self._prompts.solution_length(example)))
            for each in dict.fromkeys([correction, None]):
                if len(prompt := self._prompts.prompt(example, each)) + room <= context:
                    return example, prompt, ""
        prompt = self._prompts.prompt(None, correction)
        if correction and len(prompt) + min(max_new_tokens, context // 4) > context:
            prompt = self._prompts.prompt()
        return None, prompt, f"the example, entry {example.id}, does not fit in the model's context" if example else ""

    def _graft(self, example: Example, prompt: list[int]) -> str:
        if self._engine.inexact:
            return f"it is sent as text, since {self._engine.inexact}"
        prefix = self._engine.storable(self._prompts.prefix(example))
        shared = reusable(prefix, prompt)
        if len(self._state) >= shared:
            return ""
        began = time.perf_counter()
        restored = self._shelf.restore(prefix)
        if len(restored.state) > len(self._state):
            grafted = min(len(restored.state), shared) - len(self._state)
            self._state = restored.state
            self.usage += Usage(grafted_tokens=grafted)
            self.saved_seconds += restored.seconds * grafted / len(self._state) - (time.perf_counter() - began)
        note = restored.gap and sentence(f"{restored.gap}, so the state was rebuilt", self._build(example.id, prefix))
        self._engine.rewind(self._state, shared)
        return note

    def _build(self, entry_id: str, prefix: list[int]) -> str:
        if len(self._state) < len(prefix):
            self._prefill(prefix)
        return self._shelf.save(entry_id, self._state, self._prefill_seconds / max(self.usage.prefilled_tokens, 1))

    def _prefill(self, tokens: list[int]) -> Logits:
        began, rest = time.perf_counter(), tokens[len(self._state) :]
        with working("Reading the prompt", len(rest)) as advance:
            stride = -(-_PROGRESS_TOKENS // self._engine.grain) * self._engine.grain
            for start in range(0, len(rest), stride):
                part = rest[start : start + stride]
                logits = self._engine.forward(part, self._state)
                self.usage += Usage(prefilled_tokens=len(part), forward_passes=1)
                advance(len(part))
        self._prefill_seconds += time.perf_counter() - began
        return logits

    def _flaw(self, text: str, tokens: list[int], max_new_tokens: int) -> str:
        if tokens[-1] in self._engine.chat.stop_tokens:
            return "" if text.strip() else "the reply is empty"
        if len(tokens) == max_new_tokens:
            return f"the reply was cut off by the token limit (max_new_tokens={max_new_tokens})"
        return f"the reply was cut off by the token limit of the model's context ({self._engine.context_length:,})"
