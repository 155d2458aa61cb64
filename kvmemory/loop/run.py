"""The one loop: recall, then replay or ask the model, verify, ask again, and deposit."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from opentelemetry.trace import Span

from ..domain.causes import Cause, Why, require_cause
from ..domain.errors import KVMemoryError, UnverifiedError
from ..domain.messages import Json
from ..domain.results import AnswerStep, Result, Route, ToolStep
from ..knowledge import telemetry
from ..models.protocol import Origin, Reply, Speaker
from ..tools.outcome import Outcome, listening_to_tool
from ..util.work import Steps, Work
from .context import Context
from .conversation import turns_of
from .deposit_and_retry_rules import decide, may_keep, why_no_calls
from .judging import judge, note_example
from .keeping import kept, named
from .model_calls import ModelCalls
from .planning import HandOver, note_models_answer, plan_step
from .privacy import expect_results, follow_unkept, mark_unkept
from .routing import prepare_model, route
from .settling import deposited, paused, undeposited
from .shadow import begin_shadow, compare
from .steps import Answer, Barred, IssuedCall, Recalled, Retry, StoodIn, ToolCalls, ToolResult
from .tool_results import take_results


class Run:
    """Takes an episode forward, a step at a time. Get one from `Runtime.begin` or `Runtime.resume`.

    Messages are in OpenAI's form, and are always the whole conversation so far.
    """

    def __init__(
        self,
        context: Context,
        model: Speaker | None = None,
        *,
        live: bool = False,
        is_action: Callable[[str], bool] | None = None,
        on_route: Callable[[Route], None] | None = None,
    ) -> None:
        self._context = context
        self._episode = context.episode
        self._model = ModelCalls(context, model, live=live, on_route=on_route)
        self._is_action = is_action
        self._first_step = len(context.episode.steps)
        self._served: Result | None = None

    def step(
        self,
        messages: Sequence[Json],
        outcomes: Mapping[str, Outcome] | None = None,
        *,
        mend: bool = True,
        settle: bool = True,
        most: int = sys.maxsize,
    ) -> Work[Result]:
        """Goes on until there is an answer, or until the result has `tool_calls` for the caller to make.

        `outcomes` say what became of the last step's calls, by their ids. Without `mend`, a broken tool call is the
        caller's to answer. Without `settle`, the answer is verified, and the caller calls `settle` when nothing can
        change it any more. No attempt begins once this run has had `most` replies.
        """
        mend = mend and not self._context.resources.policy.is_shadow
        return Work(self._traced_step(turns_of(messages), outcomes or {}, mend, settle, most))

    def tool_call(self) -> AbstractContextManager[Outcome]:
        """Goes around each call of a tool. It hears what the tool reports, and gives the outcome for `step`."""
        return listening_to_tool(self._context.namespace, self._context.settings)

    def observe(self, messages: Sequence[Json], outcomes: Mapping[str, Outcome]) -> list[ToolStep]:
        """Takes in the tools' results, as `step` does first, and returns the new ones."""
        return self._observe(turns_of(messages), outcomes)

    def conclude(
        self,
        text: str,
        messages: Sequence[Json],
        flaw: Cause | None = None,
        outcomes: Mapping[str, Outcome] | None = None,
    ) -> None:
        """Verifies an answer that is not the model's last reply: a tool's own, or one that was changed afterwards.

        Tool results are taken in first, as by `step`. With a `flaw`, the verdict is undecided. Call `settle` next.
        """
        if self._served:  # An edit of what the memory served is no new solution.
            return
        if outcomes or not flaw:
            self.observe(messages, outcomes or {})
        before = self._episode.last_reply
        if isinstance(before, Answer):
            flaw = flaw or before.flaw  # No edit makes a cut-off reply whole.
        if not flaw and not text.strip():
            flaw = Why.EMPTY_ANSWER()
        reply = Reply(text=text, flaw=flaw, origin=before.origin if before else Origin())
        self._judge(reply, turns_of(messages), by_model=False)

    def settle(self) -> Result:
        """Deposits the answer if it may be, and counts the episode. Call it once. A replay is settled already."""
        if self._served:
            return self._served
        with telemetry.span_of("settle") as span:
            return self._described(span, self._settle())

    def unsettled(self) -> Result:
        """The result as it stands, with the id of the entry that `settle` is to make."""
        return self._served or named(self._context, undeposited(self._context))

    def count(self, result: Result) -> None:
        """Adds an episode that will not be settled to the statistics."""
        episode, recalled = self._episode, self._episode.last(Recalled)
        if not episode.bypass:
            miss = recalled.miss if recalled and not result.tool_calls else None
            self._context.ledger.generated(result, episode.bare_usage, episode.bills, episode.bare_bills, miss)

    def bar(self, cause: Cause) -> None:
        """Nothing of this episode is stored, and its result says why."""
        self._episode.note(Barred, require_cause("The cause", cause))

    def decline(self, cause: Cause) -> None:
        """Turns down a replay or a family's answer that the framework cannot use. The next step asks the model."""
        self._episode.add(Recalled(causes=(require_cause("The cause", cause),)))
        self._episode.add(StoodIn(stand_in=None))
        self._served = None

    def save(self, history: int = 0) -> Json:
        """JSON values for `Runtime.resume`. They leave out the first `history` turns, which the caller has too."""
        return self._episode.saved(history)

    @property
    def replies(self) -> Sequence[Reply]:
        """Of the model in this run, rejected ones too. A replay has none, and neither has a step that a plan took."""
        return self._model.replies

    @property
    def steps(self) -> list[ToolStep | AnswerStep]:
        """The tool calls and the model's answers of this run, in their order."""
        found: list[ToolStep | AnswerStep] = []
        for step in self._episode.steps[self._first_step :]:
            if isinstance(step, ToolResult):
                found.append(step.step)
            elif isinstance(step, Answer) and (step.by_model or self._served):
                found.append(AnswerStep(step.text, step.verdict))
        return found

    @property
    def awaited(self) -> list[str]:
        """The ids of the tool calls whose results have not come yet."""
        return [call.id for call in self._episode.awaited]

    @property
    def keep(self) -> bool:
        """False once the conversation holds a result that must not be kept."""
        return may_keep(self._episode)

    def _settle(self) -> Result:
        context = self._context
        comparison = compare(context)  # Before the deposit changes what the memory would do.
        result = kept(context, deposited(context, self._model.session_for_state), comparison)
        self.count(result)
        self._model.park()
        if result.verdict is not None and not result.verdict and context.settings.on_unverified == "raise":
            raise UnverifiedError(result)
        return result

    def _described(self, span: Span, result: Result) -> Result:
        if span.is_recording():
            telemetry.describe(span, result, self._episode.request.task if self.keep else None)
        return result

    def _traced_step(
        self, messages: Sequence[Json], outcomes: Mapping[str, Outcome], mend: bool, settle: bool, most: int
    ) -> Steps[Result]:
        with telemetry.span_of("step") as self._model.span:
            return self._described(self._model.span, (yield from self._step(messages, outcomes, mend, settle, most)))

    def _step(
        self, messages: Sequence[Json], outcomes: Mapping[str, Outcome], mend: bool, settle: bool, most: int
    ) -> Steps[Result]:
        # A new task without replies has nothing to take in. The step may have dropped history that its request has.
        known = *self._episode.request.messages, *messages
        if self._episode.steps or any(message["role"] != "user" for message in known):
            self._observe(messages, outcomes)
        if self._episode.last(Recalled) is None and not begin_shadow(self._context, messages):
            self._served = route(self._context, messages)
        recalled = self._episode.last(Recalled)
        result = self._by_plan(messages) if recalled and recalled.is_open else self._served
        if result is None:
            result = yield from self._attempts(messages, mend, most)
        if result is None:
            result = self._settle() if settle else self.unsettled()
        if rest := self._model.unshown(result.shown):  # An empty one would cost an asynchronous caller a thread's turn.
            yield rest
        return result

    def _by_plan(self, messages: Sequence[Json]) -> Result | None:
        """The memory's own next step. None once it has handed over to the model."""
        context = self._context
        step: Reply | Result | HandOver = HandOver()
        with context.storing(has_reply=self._episode.last(ToolCalls) is not None):
            step = plan_step(context, messages)
        if isinstance(step, Reply):
            return self._pause(step, messages)
        if isinstance(step, Result):
            self._served = step
            return step
        require_model = partial(self._model.require_model, messages)
        prepare_model(context, require_model, step.causes, step.draft, is_at_end=step.is_at_end)
        return None

    def _attempts(self, messages: Sequence[Json], mend: bool, most: int) -> Steps[Result | None]:
        """Returns the result of a reply that calls tools, or None once the last attempt has its verdict."""
        context, episode = self._context, self._episode
        while True:
            reply = yield from self._model.reply(messages, mend=mend)
            if reply.calls or (self._is_action and self._is_action(reply.text)):
                refusal = why_no_calls(episode, context.tools)
                if refusal is None:
                    return self._pause(reply, messages)
                reply = replace(reply, flaw=refusal)
            verdict = self._judge(reply, messages, by_model=True).verdict
            note_example(context, reply, verdict)
            if len(self.replies) >= most or not decide(episode, context.settings).retry:
                break
            episode.add(Retry(correction=self._model.correction(reply, verdict)))
        # A framework's error is its agent's to handle, and without a verdict nothing else would show ours.
        if reply.error and (verdict is None or not isinstance(reply.error, KVMemoryError)):
            raise reply.error
        return None

    def _observe(self, messages: Sequence[Json], outcomes: Mapping[str, Outcome]) -> list[ToolStep]:
        results = take_results(self._context, messages, outcomes)
        heard = [call_id for call_id, outcome in outcomes.items() if outcome.reading]
        follow_unkept(self._context, messages, heard)
        return [result.step for result in results]

    def _judge(self, reply: Reply, messages: Sequence[Json], *, by_model: bool) -> Answer:
        answer = judge(self._context, reply, messages, by_model=by_model)
        self._episode.add(answer)
        note_models_answer(self._context, answer.verdict)
        if not self.keep:
            mark_unkept(self._context, [*messages, {"role": "assistant", "content": reply.text}])
        return answer

    def _pause(self, reply: Reply, messages: Sequence[Json]) -> Result:
        context = self._context
        calls = tuple(IssuedCall.of(call, context.tools) for call in reply.tool_calls)
        self._model.park(calls[0].id if calls else None)
        issued_at = 0.0
        if not self._episode.bypass:
            with context.storing(has_reply=True):
                issued_at = context.store.now()
        self._episode.add(ToolCalls(calls=calls, origin=reply.origin, issued_at=issued_at))
        expect_results(context, messages, calls)
        return paused(context, reply)
