"""The one loop: recall, then replay or ask the model, verify, ask again, and deposit.

A `Run` is one stretch of an episode. It ends with the answer, or with tool calls for its caller to make, who then
starts the next with the same journal.
"""

import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .asking import Ask, Correction, Reply, Speaker
from .attempts import judge, plan
from .deposit import keep
from .driving import recorded
from .entry import Entry
from .errors import StoreError, UnverifiedError
from .journal import Answer, Journal, Made, Outcome, split_work
from .model import LazyModel, Voice
from .recall import find_examples, find_repair, find_replay, fresh_example
from .receipt import Receipt, expiry
from .request import Json
from .results import AnswerStep, Result, Transcript, Usage, sentence
from .settings import Settings
from .stamps import Freshness
from .stats import Ledger
from .store import Store
from .tools.declaring import earliest
from .tools.schemas import Tool
from .verdict import Identity, Verdict, check

_MENDINGS = 2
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
    ) -> None:
        """`speaker` is a framework's model, in place of the memory's. `forgiving` goes on without a broken store."""
        self.journal = journal
        # This run's replies, rejected ones too.
        self.replies: list[Reply] = []
        self.judged: list[AnswerStep] = []
        self._store, self._model, self._settings, self._request = store, model, settings, journal.request
        self._tools = {tool.name: tool for tool in tools}
        self._speaker, self._tool_choice, self._forgiving, self._live = speaker, tool_choice, forgiving, live
        self._ledger = Ledger(store, self._request.namespace)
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
        if journal.recalled is None and (replayed := self._recall(messages)):
            yield self._unshown(replayed.text)
            return replayed
        mendings = 0
        while True:
            reply = yield from self._speak(self._ask(messages))
            last_call = journal.made[-1].id if journal.made else None
            if mend and (mending := reply.mending):
                if (mendings := mendings + 1) <= _MENDINGS:
                    journal.correction = Correction(*mending, last_call, mends=True)
                    continue
                reply = replace(reply, flaw=f"the model wrote {mendings} broken tool calls")
            elif reply.calls:
                paused = self._pause(reply)
                yield self._unshown(reply.text)
                return paused
            answer = journal.answer = self._judge(reply, messages)
            self.judged.append(AnswerStep(answer.text, answer.verdict))
            if answer.verdict is None or answer.verdict or journal.attempt >= self._settings.attempts:
                break
            if journal.side_effect or len(self.replies) >= most:
                break
            journal.attempt += 1
            feedback = answer.verdict.feedback or ("" if reply.logits_sha256 or reply.flaw else _NO_FEEDBACK)
            if feedback:
                journal.correction = Correction(reply.text, feedback, last_call)
        result = self.settle() if settle else self.unsettled()
        yield self._unshown(result.text)
        return result

    def unsettled(self) -> Result:
        """The result as it stands, with the id of the entry that `settle` is to make."""
        assert self.journal.answer is not None
        return self._result(self.journal.answer, *self._prospect(self.journal.answer))

    def observe(self, messages: Sequence[Json], outcomes: Mapping[str, Outcome]) -> list[Made]:
        """Notes the new tool results: publishes what they read, and looks up a repair for each that failed."""
        new = list(self.journal.new_calls(split_work(messages)[1], self._tools, outcomes))
        for made in new:
            if not self.journal.bypass:
                with self._storing():
                    freshness = self._freshness(made.step.stamps)
                    freshness.publish()
                    if made.step.failed:
                        made = replace(made, hint=find_repair(self._store, self._request, made.error_key, freshness))
            self.journal.made.append(made)
        return new

    def conclude(self, text: str, messages: Sequence[Json], flaw: str = "") -> None:
        """Takes an answer that is not the model's last reply: a tool's own, or one that was changed afterwards."""
        last = self.journal.answer
        reply = Reply(text, flaw=flaw or ("" if text.strip() else "the answer is empty"))
        if last is not None:
            reply = replace(reply, route=last.route, reason=last.reason, logits_sha256=last.logits_sha256)
        self.journal.answer = self._judge(reply, messages)

    def settle(self) -> Result:
        """Deposits the answer if it passed, and counts the episode."""
        journal, verifier = self.journal, self._settings.verifier
        assert journal.answer is not None
        answer, entry_id, fate = journal.answer, None, self._prospect(journal.answer)[1]
        if verifier is not None and answer.verdict and not journal.bypass:
            with self._storing():
                if self._voice is None and answer.logits_sha256:
                    self._voice = self._model.resume(self._store, self._request)
                kept = keep(self._store, self._receipt(answer), verifier, answer.verdict, self._voice)
                entry_id, fate = kept.entry_id, kept.reason
        result = self._result(answer, entry_id, fate)
        if not journal.bypass:
            self._ledger.generated(result, self._voice.take_saved_seconds() if self._voice is not None else 0.0)
        self._model.park(self._voice, self._request)
        if result.verdict is not None and not result.verdict and self._settings.on_unverified == "raise":
            raise UnverifiedError(result)
        return result

    def _recall(self, messages: Sequence[Json]) -> Result | None:
        journal, store, request = self.journal, self._store, self._request
        journal.recalled = ""
        if journal.bypass:
            return None
        with self._storing():
            freshness = self._freshness(request.stamps)
            entry, journal.recalled = self._find_replay(messages, freshness)
            if entry:
                if verdict := self._check_again(entry):
                    freshness.publish()
                    return self._replay(entry, verdict)
                fate = "is now withheld" if verdict.status == "fail" else "is passed over"
                journal.recalled = f"entry {entry.id} {fate}: checked again, its verdict is {verdict}"
            # A call that is refused for its model or its length writes nothing.
            if self._speaker is None:
                self._own_voice(messages).require_room(request)
            store.require_writable()
            freshness.publish()
            examples, no_example = find_examples(store, request, freshness)
            freshness.publish()
            # A retriever further out may have put one into the task already.
            journal.examples = [
                (each.id, each.score) for each in examples if f"{each.task}\n\n{each.solution}" not in request.task
            ]
            journal.recalled = sentence(journal.recalled, no_example)
        return None

    def _find_replay(self, messages: Sequence[Json], freshness: Freshness) -> tuple[Entry | None, str]:
        if len(messages) > len(self._request.messages):
            return None, "there is no replay in the middle of an episode"
        if self._settings.extract is not None:
            return None, "there is no replay with extract, whose verifier cannot check an answer"
        if self._tool_choice not in ("auto", "none"):
            return None, "there is no replay where a tool call is required"
        return find_replay(self._store, self._request, freshness)

    def _check_again(self, entry: Entry) -> Verdict:
        verifier = self._settings.verifier
        if verifier is None or entry.verifier.vouches_for(identity := Identity.of(verifier)):
            return Verdict("pass", f"certified earlier by {entry.verifier}", output=entry.output)
        verdict = check(verifier, self._request.task, entry.solution)
        if verdict.status == "fail":
            self._store.entries.withhold_solution(entry, f"it failed a later check by {identity}")
        return verdict

    def _replay(self, entry: Entry, verdict: Verdict) -> Result:
        output = entry.output if verdict.output is None else verdict.output
        receipt, reason = Receipt.of_entry(self._request, entry).dumped(), self.journal.recalled or ""
        result = Result(entry.solution, output, "replay", verdict, entry.id, reason, None, self._spent(), [], receipt)
        self._ledger.replayed(result, entry)
        return result

    def _ask(self, messages: Sequence[Json]) -> Ask:
        journal, settings = self.journal, self._settings
        scored, seed = plan(journal.attempt, journal.examples, settings.seed)
        example = None
        if scored and not journal.bypass:
            with self._storing():
                # A step takes long enough for a version to change, or for the entry to be forgotten.
                example = fresh_example(self._store, self._request.namespace, *scored, self._freshness())
        live = self._live and settings.verifier is None
        return Ask(
            self._request,
            journal.hinted(messages),
            example,
            journal.correction,
            settings.max_new_tokens,
            seed,
            self._tool_choice,
            live,
        )

    def _speak(self, ask: Ask) -> Generator[Any, Any, Reply]:
        self._shown = []
        reply = yield from recorded((self._speaker or self._own_voice(ask.messages).speak)(ask), self._shown)
        self.replies.append(reply)
        self.journal.usage += replace(reply.usage, seconds=0.0)
        return reply

    def _unshown(self, text: str) -> str:
        return text[sum(map(len, self._shown)) :] if self._live else ""

    def _own_voice(self, messages: Sequence[Json]) -> Voice:
        if self._voice is None:
            loading, cause = time.perf_counter(), self.journal.bypass or self.journal.recalled
            self._voice = self._model.voice(
                self._store, self._request, f"The task cannot be replayed ({cause})", messages
            )
            self._clock += time.perf_counter() - loading
        return self._voice

    def _pause(self, reply: Reply) -> Result:
        self._model.park(self._voice, self._request, reply.call_ids[0])
        answer = Answer(
            reply.text, reply.text, None, "it is a tool call", reply.route, reply.reason, reply.logits_sha256
        )
        self.journal.answer = answer
        return replace(self._result(answer, None, "the model calls a tool"), tool_calls=reply.tool_calls)

    def _judge(self, reply: Reply, messages: Sequence[Json]) -> Answer:
        transcript = Transcript(self._request.task, reply.text, [each.step for each in self.journal.made], messages)
        solution, flaw, verdict = judge(self._settings, transcript, reply.flaw)
        if reply.example and verdict is not None and verdict.status != "undecided" and not self.journal.bypass:
            with self._storing():
                self._store.entries.served(reply.example.id, passed=bool(verdict))
        return Answer(reply.text, solution, verdict, flaw, reply.route, reply.reason, reply.logits_sha256)

    def _prospect(self, answer: Answer) -> tuple[str | None, str]:
        """The entry that the answer is to become, and else why it becomes none."""
        journal, verifier = self.journal, self._settings.verifier
        if answer.verdict is None or verifier is None:
            return None, sentence(answer.flaw, "not deposited: there is no verifier")
        if not answer.verdict:
            cause = journal.side_effect if journal.attempt < self._settings.attempts else ""
            return None, sentence(f"not deposited: the verdict is {answer.verdict}", cause and f"not retried: {cause}")
        if (receipt := self._receipt(answer)).barred or journal.bypass:
            return None, "not deposited" if journal.bypass else f"not deposited: {receipt.barred}"
        return receipt.entry(Identity.of(verifier), answer.verdict).id, ""

    def _receipt(self, answer: Answer) -> Receipt:
        journal, reading, extracts = self.journal, self.journal.reading(), self._settings.extract is not None
        # Calls that the task itself holds are part of its key, so replaying it skips none of them.
        is_own = not split_work(self._request.messages)[1]
        steps = journal.shown_for(answer.solution) if extracts else journal.shown()
        no_replay = "it is extracted work" if extracts else journal.no_replay if is_own else ""
        spent = self._spent()
        return Receipt(
            request=replace(self._request, stamps=reading.stamps),
            solution=answer.solution,
            expires_at=earliest(reading.expires_at, expiry(self._settings.ttl)),
            steps=tuple(steps) if is_own else (),
            repairs=tuple(journal.repairs()),
            no_replay=no_replay,
            barred=answer.flaw or journal.barred or (reading.barred if is_own else ""),
            source="model",
            cost_tokens=spent.prefilled_tokens + spent.generated_tokens,
            cost_seconds=spent.seconds,
        )

    def _result(self, answer: Answer, entry_id: str | None, fate: str) -> Result:
        journal = self.journal
        bypass = journal.bypass and f"the memory was not used: {journal.bypass}"
        retried = f"attempt {journal.attempt} of {self._settings.attempts}" if journal.attempt > 1 else ""
        return Result(
            text=answer.text,
            output=None if answer.verdict is None else answer.verdict.output,
            route=answer.route,
            verdict=answer.verdict,
            entry_id=entry_id,
            reason=sentence(bypass, journal.recalled or "", retried, answer.reason, fate),
            logits_sha256=answer.logits_sha256,
            receipt=self._receipt(answer).dumped(),
            usage=self._spent(),
        )

    def _spent(self) -> Usage:
        now = time.perf_counter()
        self.journal.usage += Usage(seconds=now - self._clock)
        self._clock = now
        return self.journal.usage

    def _freshness(self, named: Mapping[str, str] | None = None) -> Freshness:
        return Freshness(self._store, self._request.namespace, named, self.journal.live, [*self._tools.values()])

    @contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if not self._forgiving:
                raise
            self._store.warn_once(error)
            self.journal.bypass = f"the store is unavailable ({error})"
