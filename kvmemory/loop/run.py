"""The one loop: recall, then replay or ask the model, verify, ask again, and deposit.

A `Run` is one stretch of an episode. It ends with the answer, or with tool calls for its caller to make, who then
starts the next with the same journal.
"""

import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..domain.errors import KVMemoryError, StoreError, UnverifiedError
from ..domain.messages import Json, last_asked, last_turn_at
from ..domain.results import AnswerStep, Result, Transcript, Usage, sentence, shown
from ..domain.settings import Policy, Settings
from ..domain.verdict import Identity
from ..knowledge.deposit import keep
from ..knowledge.harm import note_attempt
from ..knowledge.recall import find_examples, find_repair, fresh_example
from ..knowledge.stats import Ledger
from ..models.lazy import LazyModel, Voice
from ..models.protocol import Ask, Correction, Reply, Speaker, requires_call
from ..models.providers import is_too_long, refuses_prompt, unfinished_by
from ..stamps.freshness import Freshness
from ..stamps.lookups import retaken
from ..store import Store
from ..store.entries import Glance
from ..store.sql import ReadOnly
from ..tools.calls import Issued, Made, Outcome
from ..tools.code import entry_points
from ..tools.declarations import NOT_KEPT, inside_tool, report
from ..tools.schemas import Tool
from ..tools.scopes import is_nested, nested
from ..tools.unkept import marks, unkept
from ..util.work import recorded
from .attempts import doubt_about, has_written, judge, plan, repeats
from .ending import prospect, receipt_of, result_of
from .episode import Answer, Journal
from .shortcuts import answer_unasked

_MENDINGS = 2
_MOST_RESTED = 16
_IS_CALL = "it is a tool call"
_NO_FEEDBACK = "That answer did not pass the check. Try again."


class Run:
    def __init__(
        self,
        store: Store,
        model: LazyModel,
        settings: Settings,
        journal: Journal,
        tools: Sequence[Tool] = (),
        *,
        speaker: Speaker | None = None,
        tool_choice: str = "auto",
        forgiving: bool = True,
        live: bool = False,
        part: str | None = None,
        is_action: Callable[[str], bool] | None = None,
        policy: Policy,
    ) -> None:
        """`speaker` is a framework's model, in place of the memory's. `forgiving` goes on without a broken store.

        `part` is the id of the part of a document that the system prompt holds. `is_action` is for an agent that
        reads its tool calls out of a reply's text: it tells such a reply from an answer.
        """
        self.journal, self._part, self._policy, self._is_action = journal, part, policy, is_action
        # This run's replies, rejected ones too.
        self.replies: list[Reply] = []
        self.judged: list[AnswerStep] = []
        self._store, self._model, self._settings, self._request = store, model, settings, journal.request
        self._tools = {tool.name: tool for tool in tools}
        self._speaker, self._tool_choice, self._forgiving, self._live = speaker, tool_choice, forgiving, live
        # A reply that must be JSON or a call, and is not a whole one, is asked for again even with no verifier.
        self._has_form = "schema" in journal.request.form or requires_call(tool_choice)
        self._is_unchecked = settings.verifier is None and not self._has_form
        self._place = f"{store.folder} {self._request.namespace}"
        self._voice: Voice | None = None
        self._shown: list[str] = []
        self._clock = time.perf_counter()

    def step(
        self,
        messages: Sequence[Json],
        outcomes: Mapping[str, Outcome] | None = None,
        *,
        mend: bool = True,
        settle: bool = True,
        most: int = sys.maxsize,
    ) -> Generator[Any, Any, Result]:
        """`messages` is the conversation so far. Without `mend`, a broken tool call is the caller's to answer.

        Without `settle`, the answer is verified, and the caller calls `settle` when nothing more can change it.
        No attempt begins once this run has had `most` replies.
        """
        journal = self.journal
        self.observe(messages, outcomes or {})
        if journal.recalled is None and (recalled := self._recall(messages)):
            yield self._unshown(shown(recalled))
            return recalled
        mendings, preamble = 0, ""
        while True:
            reply = yield from self._speak(self._ask(messages))
            last_call = journal.made[-1].id if journal.made else None
            if mend and (mending := reply.mending):
                if (mendings := mendings + 1) <= _MENDINGS:
                    journal.correction = Correction(*mending, last_call, mends=True)
                    if self._is_unchecked and reply.text and reply.native is None:  # A stream has shown it by now.
                        preamble += reply.text + "\n"
                        yield self._unshown(preamble)
                    continue
                reply = replace(reply, flaw=f"the model wrote {mendings} broken tool calls")
            reply = replace(reply, text=preamble + reply.text)
            is_action = self._is_action is not None and self._is_action(reply.text)
            if is_action or (reply.calls and not (mend and reply.mending)):
                if not (repeated := repeats(journal, self._tools)):
                    paused = self._pause(reply, messages)
                    yield self._unshown(reply.text)
                    return paused
                reply = replace(reply, flaw=repeated)
            journal.answer = self._judge(reply, messages)
            verdict = journal.answer.verdict
            is_decided = verdict is not None and verdict.status != "undecided"
            if is_decided and self._policy.judges_examples and not journal.bypass:
                note_attempt(self._store, journal, reply, passed=bool(verdict))
            self.judged.append(AnswerStep(reply.text, verdict))
            is_wanting = self._has_form and bool(reply.flaw) if verdict is None else not verdict
            is_spent = journal.attempt >= self._settings.attempts or len(self.replies) >= most
            if not is_wanting or is_spent or journal.side_effect:
                break
            journal.attempt += 1
            # The local model's next attempt differs anyway. Another may need telling.
            fallback = "" if reply.logits_sha256 or reply.flaw else _NO_FEEDBACK
            if feedback := getattr(verdict, "feedback", "") or fallback:
                journal.correction = Correction(reply.text, feedback, last_call)
        # A framework's error is its agent's to handle, and without a verdict nothing else would show ours.
        if reply.error and (verdict is None or not isinstance(reply.error, KVMemoryError)):
            raise reply.error
        result = self.settle() if settle else self.unsettled()
        yield self._unshown(result.text)
        return result

    def unsettled(self) -> Result:
        """The result as it stands, with the id of the entry that `settle` is to make."""
        self._start_ttl()
        self._spent()
        return result_of(self.journal, self._settings, *prospect(self.journal, self._settings))

    def nested(self) -> AbstractContextManager[None]:
        """Goes around the verifier, and the caller puts it around each tool."""
        return nested(self._settings, self._request.namespace)

    def observe(self, messages: Sequence[Json], outcomes: Mapping[str, Outcome]) -> list[Made]:
        """Notes the new tool results: publishes what they read, and looks up a repair for each that failed."""
        new = self.journal.new_calls(messages, self._tools, outcomes)
        for made in new:
            if not self.journal.bypass:
                with self._storing():
                    freshness = self._freshness(reported=made.step.stamps)
                    freshness.publish()
                    if (expires_at := made.reading.expires_at) is not None:  # A tool knows only this machine's clock.
                        made = replace(made, reading=replace(made.reading, expires_at=expires_at + self._store.skew()))
                    if made.step.failed:
                        made = replace(made, hint=find_repair(self._store, self._request, made.error_key, freshness))
            self.journal.made.append(made)
        self._follow_unkept(messages, [call_id for call_id, outcome in outcomes.items() if outcome.reading])
        return new

    def conclude(self, text: str, messages: Sequence[Json], flaw: str = "") -> None:
        """Takes an answer that is not the model's last reply: a tool's own, or one that was changed afterwards."""
        last = self.journal.answer
        if last is not None and last.flaw != _IS_CALL:  # No edit makes a cut-off reply whole.
            flaw = flaw or last.flaw
        reply = Reply(text, flaw=flaw or ("" if text.strip() else "the answer is empty"))
        if last is not None:
            reply = replace(reply, route=last.route, reason=last.reason, logits_sha256=last.logits_sha256)
        self.journal.answer = self._judge(reply, messages)

    def settle(self) -> Result:
        """Deposits the answer if it passed, and counts the episode."""
        journal, verifier = self.journal, self._settings.verifier
        self._start_ttl()
        answer, entry_id, fate = journal.last, None, prospect(journal, self._settings)[1]
        self._spent()
        if verifier is not None and answer.verdict and not journal.bypass:
            with self._storing(always=True):
                if self._voice is None and answer.logits_sha256:
                    self._voice = self._model.resume(self._store, self._request)
                receipt = receipt_of(journal, self._settings)
                try:
                    kept = keep(self._store, receipt, verifier, answer.verdict, self._voice, self._policy)
                    entry_id, fate = kept.entry_id, kept.reason
                except ReadOnly:
                    fate = "not deposited: this worker may only read the store"
        self._spent()
        result = result_of(journal, self._settings, entry_id, fate)
        self.count(result)
        self._model.park(self._voice, self._request)
        if result.verdict is not None and not result.verdict and self._settings.on_unverified == "raise":
            raise UnverifiedError(result)
        return result

    def count(self, result: Result) -> None:
        if not self.journal.bypass:
            Ledger(self._store, self._request.namespace, self.journal.began_at).generated(result, self.journal.bare)

    def _recall(self, messages: Sequence[Json]) -> Result | None:
        journal, store, request = self.journal, self._store, self._request
        journal.recalled = ""
        has_not_begun = len(messages) == len(request.messages) and messages and messages[-1]["role"] == "user"
        if has_not_begun and request.stamps:
            journal.request = self._request = request = replace(request, stamps=retaken(request.stamps))
        if journal.bypass:
            return None
        with self._storing():
            journal.recalled = self._why_no_replay(messages)
            glance = None if journal.recalled else store.glance(request.namespace, request.key)
            journal.began_at = journal.began_at or (glance.now if glance else store.now())
            freshness = self._freshness(glance)
            if not journal.recalled and (
                found := answer_unasked(store, journal, self._settings, self._policy, freshness, self._spent)
            ):
                return found
            # A call that is refused for its model or its length writes nothing.
            if self._speaker is None:
                self._own_voice(messages).require_room(request)
            with suppress(ReadOnly):
                store.require_writable()
            freshness.publish()
            rested: list[tuple[str, float]] = []
            examples, no_example = ([], "") if self._part else find_examples(store, request, freshness, rested=rested)
            journal.rested = rested[:_MOST_RESTED]
            freshness.publish()
            # A retriever further out may have put one into the task already.
            journal.examples = journal.examples or [
                (each.id, each.score) for each in examples if f"{each.task}\n\n{each.solution}" not in request.task
            ]
            journal.recalled = sentence(journal.recalled, no_example)
        return None

    def _why_no_replay(self, messages: Sequence[Json]) -> str:
        if len(messages) > len(self._request.messages):
            return "there is no replay in the middle of an episode"
        if self._settings.extract is not None:
            return "there is no replay with extract, whose verifier cannot check an answer"
        return "there is no replay where a tool call is required" if requires_call(self._tool_choice) else ""

    def _ask(self, messages: Sequence[Json]) -> Ask:
        journal, settings = self.journal, self._settings
        scored, seed = plan(journal.attempt, journal.examples, settings.seed)
        example = None
        if scored and not journal.bypass:
            with self._storing():
                # A step takes long enough for a version to change, or for the entry to be forgotten. But an episode
                # that writes outdates its own example, and what it answers is never replayed.
                freshness = None if has_written(journal, self._tools) else self._freshness()
                example = fresh_example(self._store, self._request.namespace, *scored, freshness)
        return Ask(
            self._request,
            journal.hinted(messages),
            example,
            journal.correction,
            settings.max_new_tokens,
            seed,
            self._tool_choice,
            self._live and self._is_unchecked,
            self._part,
        )

    def _speak(self, ask: Ask) -> Generator[Any, Any, Reply]:
        """What the memory adds to a prompt must not be why the model fails, so it then asks without."""
        journal, speak = self.journal, self._speaker or self._own_voice(ask.messages).speak
        while True:
            plainer = ask.plainer()
            try:
                reply = yield from recorded(speak(ask), self._shown)
            except Exception as error:
                if flaw := unfinished_by(error):
                    reply = Reply.by_text(ask, "", flaw=flaw, error=error)
                    break
                if plainer is None or not refuses_prompt(error):
                    raise
            else:
                journal.usage += replace(reply.usage, seconds=0.0)
                if reply.unsafe and not journal.unsafe:
                    # The key does not show the tool, so an echo of this as an example would be replayed.
                    journal.unsafe = reply.unsafe
                    journal.bar(reply.unsafe)
                if plainer is None or not is_too_long(reply.flaw) or reply.logits_sha256 or journal.unsafe:
                    break
            if ask.example:
                refused = f"the example, entry {ask.example.id}, is left out, since the model did not take it"
                journal.examples, journal.recalled = [], sentence(journal.recalled or "", refused)
            ask = plainer
        if journal.attempt == 1:
            journal.bare += reply.bare_usage
        step = journal.answer
        if step and step.flaw == _IS_CALL and step.route != "cold" and reply.route == "cold":
            reply = replace(reply, route=step.route, reason=step.reason)  # An example has shaped the steps so far.
        self.replies.append(reply)
        return reply

    def _follow_unkept(self, messages: Sequence[Json], heard: Sequence[str]) -> None:
        journal = self.journal
        if unkept.arrived(self._place, messages, heard):
            journal.bar(NOT_KEPT)
        if journal.recalled is None and not journal.bypass and (history := marks(journal.request.messages)):
            with self._storing():
                if self._store.erasures.has_any(self._request.namespace, history):
                    journal.bar(NOT_KEPT)
        if journal.is_unkept:
            self._mark_unkept(messages)
            if inside_tool() or is_nested():  # That tool's own result comes of it.
                report(keep=False)

    def _mark_unkept(self, messages: Sequence[Json]) -> None:
        """Each turn is marked in its time, so a conversation may drop its oldest."""
        if found := marks(messages[last_turn_at(messages) :]):
            with suppress(StoreError):
                self._store.erasures.note((self._request.namespace, mark) for mark in found)

    def _unshown(self, text: str) -> str:
        """What a stream still lacks of this run's text."""
        self._shown.append(text[sum(map(len, self._shown)) :] if self._live else "")
        return self._shown[-1]

    def _own_voice(self, messages: Sequence[Json]) -> Voice:
        if self._voice is None:
            loading, cause = time.perf_counter(), self.journal.bypass or self.journal.recalled
            self._voice = self._model.voice(
                self._store, self._request, f"The task cannot be replayed ({cause})", messages
            )
            self._clock += time.perf_counter() - loading
        return self._voice

    def _pause(self, reply: Reply, messages: Sequence[Json]) -> Result:
        self._model.park(self._voice, self._request, next(iter(reply.call_ids), None))
        if not self.journal.bypass:
            with self._storing(always=True):
                self.journal.paused_at = self._store.now()
        self.journal.issued = [Issued.of(each, self._tools) for each in reply.tool_calls]
        for call in self.journal.issued:
            functions = self._tools[call.name].functions if call.is_known else ()
            unkept.expect(self._place, last_asked(messages) or "", call.id, entry_points(functions))
        self.journal.answer = Answer(reply.text, "", None, _IS_CALL, reply.route, reply.reason, reply.logits_sha256)
        self._spent()
        result = result_of(self.journal, self._settings, None, "the model calls a tool")
        return replace(result, tool_calls=reply.tool_calls)

    def _judge(self, reply: Reply, messages: Sequence[Json]) -> Answer:
        transcript = Transcript(self._request.task, reply.text, [each.step for each in self.journal.made], messages)
        with self.nested():
            solution, flaw, verdict = judge(self._settings, transcript, reply.flaw)
        if self.journal.is_unkept:
            self._mark_unkept([*messages, {"role": "assistant", "content": reply.text}])
        doubt = doubt_about(self.journal, messages, reply, self._tools)
        return Answer(reply.text, solution, verdict, flaw, reply.route, reply.reason, reply.logits_sha256, doubt)

    def _spent(self) -> Usage:
        now = time.perf_counter()
        self.journal.usage += Usage(seconds=now - self._clock)
        self._clock = now
        return self.journal.usage

    def _start_ttl(self) -> None:
        if (ttl := self._settings.ttl) is not None:
            self.journal.expires_at = time.time() + ttl
            if not self.journal.bypass:
                with self._storing(always=True):
                    self.journal.expires_at = self._store.expiry(ttl)

    @cached_property
    def _identity(self) -> Identity | None:
        """Once for a run, since a verifier may hash a whole repository for it."""
        verifier = self._settings.verifier
        return None if verifier is None else Identity.of(verifier)

    def _freshness(self, glance: Glance | None = None, reported: Mapping[str, str] | None = None) -> Freshness:
        journal = self.journal
        return Freshness(
            self._store,
            self._request.namespace,
            self._request.stamps,
            journal.live,
            [*self._tools.values()],
            self._identity,
            glance,
            reported=reported,
            began_at=journal.began_at,
            read_after=journal.paused_at,
        )

    @contextmanager
    def _storing(self, always: bool = False) -> Iterator[None]:
        """Goes on without a broken store if the run is forgiving, and `always` once there is an answer to lose."""
        try:
            yield
        except StoreError as error:
            if not (self._forgiving or always):
                raise
            self._store.warn_once(error)
            self.journal.bypass = f"the store is unavailable ({error})"
