"""How a run calls its model: with which example, seed and feedback, and what it does if the prompt is refused.

An example that goes stale during an episode is dropped from its later steps, and the route stays that of the example.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from opentelemetry.trace import INVALID_SPAN, Span

from ..domain.causes import Cause, Why, present, sentence
from ..domain.messages import Json
from ..domain.results import Route, Usage
from ..domain.verdict import Verdict
from ..knowledge import telemetry
from ..knowledge.examples import fresh_example
from ..knowledge.harmful_examples import Candidate
from ..models.protocol import Ask, Correction, Origin, Reply, Session, Speaker
from ..models.providers import refuses_prompt, unfinished_by
from ..text.tool_calls import Call
from ..util.digest import digest
from ..util.work import Steps, recorded
from .context import Context
from .deposit_and_retry_rules import has_written
from .episode import Episode
from .steps import (
    Barred,
    ExampleRefused,
    Mending,
    ModelCall,
    PlannedCallsRefused,
    Recalled,
    Resumed,
    ToolCalls,
    ToolResult,
    Unsafe,
)
from .tool_results import with_hints

_MOST_MENDINGS = 2
_NO_FEEDBACK = "That answer did not pass the check. Try again."


class ModelCalls:
    def __init__(
        self, context: Context, model: Speaker | None, *, live: bool, on_route: Callable[[Route], None] | None = None
    ) -> None:
        """`model` is the caller's, in place of the memory's own. A `live` run yields its text."""
        self._context = context
        self._episode = context.episode
        self._callers_model = model
        self._own_model = context.resources.model
        self._live = live
        self._on_route = on_route
        self._session: Session | None = None
        self._shown: list[str] = []
        self.replies: list[Reply] = []
        # Of the step that is being taken.
        self.span: Span = INVALID_SPAN

    def require_model(self, messages: Sequence[Json], causes: Sequence[Cause]) -> None:
        if self._callers_model is None:
            self._own_session(messages, causes).require_room(self._episode.request)

    def reply(self, messages: Sequence[Json], *, mend: bool) -> Steps[Reply]:
        """With `mend`, the model is told of a broken tool call, and one that stays broken is a flawed answer."""
        preamble = ""
        mendings = 0
        while True:
            reply = yield from self._call(self._ask(messages))
            broken = reply.broken_call if mend else None
            if broken is None:
                return replace(reply, text=preamble + reply.text)
            mendings += 1
            if mendings > _MOST_MENDINGS:
                return replace(reply, text=preamble + reply.text, calls=(), flaw=Why.BROKEN_CALLS(count=mendings))
            self._episode.add(Mending(correction=self._mending(reply, broken)))
            if self._context.is_unchecked and reply.text and reply.native is None:  # A stream has shown it by now.
                preamble += reply.text + "\n"
                yield self.unshown(preamble)

    def correction(self, reply: Reply, verdict: Verdict | None) -> Correction | None:
        """What the next attempt is told of this one."""
        feedback = "" if verdict is None else verdict.feedback
        # The local model's next attempt differs anyway. Another may need telling.
        if not feedback and not reply.origin.logits_sha256 and not reply.flaw:
            feedback = _NO_FEEDBACK
        return Correction(reply=reply.text, feedback=feedback, after=self._last_call_id()) if feedback else None

    def unshown(self, text: str) -> str:
        """What a stream still lacks of this run's text."""
        rest = text[sum(map(len, self._shown)) :] if self._live else ""
        self._shown.append(rest)
        return rest

    def session_for_state(self) -> Session | None:
        """The one that builds the answer's state. The engine may have given that answer to another adapter."""
        if self._session is None and self._episode.answer.origin.logits_sha256:
            self._session = self._own_model.resume(self._context.store, self._episode.request)
        return self._session

    def park(self, call_id: str | None = None) -> None:
        self._own_model.park(self._session, self._episode.request, call_id)

    def _ask(self, messages: Sequence[Json]) -> Ask:
        context, episode = self._context, self._episode
        candidate, seed = example_and_seed(episode, context.settings.seed)
        example, recalled = None, episode.last(Recalled)
        if candidate and not episode.bypass:
            with context.storing():
                # A step takes long enough for a version to change, or for the entry to be forgotten. But an episode
                # that writes outdates its own example, and what it answers is never replayed.
                freshness = None if has_written(episode, context.tools) else context.freshness()
                example = fresh_example(context.store, context.namespace, candidate, freshness)
        return Ask(
            request=episode.request,
            messages=with_hints(episode, messages),
            example=example,
            correction=episode.correction,
            max_new_tokens=context.settings.max_new_tokens,
            seed=seed,
            tool_choice=context.tool_choice,
            is_live=self._live and context.is_unchecked,
            part=episode.part,
            draft=recalled.draft if recalled and episode.attempt == 1 else "",
            tells_planned_calls=episode.last(PlannedCallsRefused) is not None,
        )

    def _call(self, ask: Ask) -> Steps[Reply]:
        """What the memory adds to a prompt must not be why the model fails, so it then asks without."""
        episode = self._episode
        model = self._callers_model
        if model is None:
            model = self._own_session(ask.messages, present(episode.bypass) or episode.recall_causes)
        reply = yield from self._try(model, ask)
        while reply is None:
            if ask.shows_planned_calls:
                episode.add(PlannedCallsRefused())
            elif ask.example:
                episode.add(ExampleRefused(entry_id=ask.example.id))
            ask = ask.plainer()
            reply = yield from self._try(model, ask)
        if reply.origin.route == "cold" and (shaped := self._shaped_by_example()):
            reply = replace(reply, origin=replace(shaped, logits_sha256=reply.origin.logits_sha256))
        self.replies.append(reply)
        return reply

    def _shaped_by_example(self) -> Origin | None:
        """That of the steps so far, if they had one."""
        before = self._episode.last_reply
        if isinstance(before, ToolCalls | Resumed) and before.origin.route in ("graft", "text"):
            return before.origin
        return None

    def _expected_route(self, ask: Ask) -> Route:
        if ask.example or ask.part:
            return "graft" if self._callers_model is None and self._own_model.is_local else "text"
        return (self._shaped_by_example() or Origin()).route

    def _try(self, model: Speaker, ask: Ask) -> Steps[Reply | None]:
        """None if the model may take a plainer prompt."""
        episode = self._episode
        if self._on_route:
            self._on_route(self._expected_route(ask))
        try:
            reply = yield from recorded(model.speak(ask), self._shown)
        except Exception as error:
            if flaw := unfinished_by(error):
                return replace(Reply.of(ask, "", flaw=flaw), error=error)
            if ask.has_additions and refuses_prompt(error):
                return None
            raise
        if reply.unsafe and not episode.last(Unsafe):
            episode.note(Unsafe, reply.unsafe)
            # The key does not show the tool, so an echo of this as an example would be replayed.
            episode.note(Barred, reply.unsafe)
        is_too_long = reply.flaw is not None and reply.flaw.code is Why.PROMPT_TOO_LONG
        is_refused = is_too_long and ask.has_additions and not episode.last(Unsafe)
        call = ModelCall(usage=replace(reply.usage, seconds=0.0), bare=Usage(), bill=reply.bill)
        is_bare = episode.attempt == 1 and not is_refused
        episode.add(replace(call, bare=reply.bare_usage, bare_bill=reply.bare_bill) if is_bare else call)
        if self._callers_model is None:
            provider = "kvmemory" if self._own_model.is_local else "openai"
            telemetry.note_model_call(self.span, reply.bill, provider, reply.usage.seconds)
        return None if is_refused else reply

    def _own_session(self, messages: Sequence[Json], causes: Sequence[Cause]) -> Session:
        if self._session is None:
            need = f"The task cannot be replayed ({sentence(causes)})"
            with self._context.off_the_clock():
                self._session = self._own_model.session(self._context.store, self._episode.request, need, messages)
        return self._session

    def _mending(self, reply: Reply, broken: Call) -> Correction:
        arguments = broken.arguments if isinstance(broken.arguments, str) else json.dumps(broken.arguments)
        written = f"{reply.text}\n{broken.name} {arguments}".strip()
        return Correction(reply=written, feedback=broken.complaint, after=self._last_call_id(), mends=True)

    def _last_call_id(self) -> str | None:
        result = self._episode.last(ToolResult)
        return result.id if result else None


def example_and_seed(episode: Episode, seed: int) -> tuple[Candidate | None, int | None]:
    """The best example, then the next or none, then sampling with the best. One that was left out comes second."""
    greedy = [*episode.examples, None][:2]
    best, attempt = greedy[0], episode.attempt
    if best and episode.trial and not episode.trial.is_sent:
        greedy = [None, best]
    if attempt <= len(greedy):
        return greedy[attempt - 1], None
    return best, int(digest(seed, attempt)[:15], 16)
