"""What an episode has done so far. It is plain data, so that a framework can checkpoint it between steps."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from ..domain.entry import Repair
from ..domain.messages import Json, call_number
from ..domain.request import Request
from ..domain.results import Route, ToolStep, Usage
from ..domain.verdict import Verdict
from ..models.protocol import Correction
from ..tools.calls import Issued, Made, Outcome, answered
from ..tools.declarations import NOT_KEPT, Reading, earliest
from ..tools.schemas import Tool

# An example shows how the work was done. It needs neither every call nor all that each returned.
_SHOWN_CALLS = 20
_SHOWN_CHARACTERS = 2000


@dataclass(frozen=True)
class Answer:
    """The last attempt."""

    text: str
    # What was verified: the text, or what `extract` picked.
    solution: str
    verdict: Verdict | None
    flaw: str
    route: Route
    reason: str
    logits_sha256: str | None
    # Why it must not be stored even if it passes, or "".
    doubt: str = ""


@dataclass
class Journal:
    request: Request
    # Stamps that the caller has just looked up, and so knows better than the store.
    live: dict[str, str] = field(default_factory=dict)
    # Why the memory takes no part, or "".
    bypass: str = ""
    # Why no attempt may be made twice, whatever calls are seen, or "".
    unsafe: str = ""
    # Why nothing may be stored, or "".
    barred: str = ""
    # What recall found. None until it has run.
    recalled: str | None = None
    examples: list[tuple[str, float]] = field(default_factory=list)
    # Those that would be among the examples, had they not done worse than none.
    rested: list[tuple[str, float]] = field(default_factory=list)
    attempt: int = 1
    correction: Correction | None = None
    # The calls whose results are awaited.
    issued: list[Issued] = field(default_factory=list)
    made: list[Made] = field(default_factory=list)
    answer: Answer | None = None
    usage: Usage = field(default_factory=Usage)
    # What an agent without the memory would have spent: the first attempt, less its example.
    bare: Usage = field(default_factory=Usage)
    # By the store's clock: when the episode began, and when it last handed out tool calls.
    began_at: float = 0.0
    paused_at: float = 0.0
    # When the call's own ttl runs out. Like the calls' lifetimes, it is by the store's clock.
    expires_at: float | None = None

    @property
    def last(self) -> Answer:
        assert self.answer is not None, "the model has not been asked"
        return self.answer

    def new_calls(
        self, messages: Sequence[Json], tools: Mapping[str, Tool], outcomes: Mapping[str, Outcome]
    ) -> list[Made]:
        """Those that the model last issued, or at first any that the episode is joined after.

        Calls in the task itself are not the episode's: they are in its key, so a replay skips none of them.
        """
        issued, self.issued = self.issued, []
        if not issued:
            messages = messages[len(self.request.messages) :] if self.recalled is None else ()
        return list(answered(issued, messages, tools, outcomes, self.made[-1].turn + 1 if self.made else 0))

    def hinted(self, messages: Sequence[Json]) -> list[Json]:
        """The messages, with a known repair after each error that has one."""
        hints = {(each.id, each.step.result): each.hint for each in self.made if each.hint}
        found = ((each, hints.get((each.get("tool_call_id", ""), each["content"]))) for each in messages)
        return [{**each, "content": f"{each['content']}\n\n{hint}"} if hint else each for each, hint in found]

    @property
    def side_effect(self) -> str:
        """Why doing the episode again, or skipping it, could matter to the world, or ""."""
        names = (each.step.tool for each in self.made if each.ran and each.effect is None)
        return self.unsafe or next((f"the tool {name} is not declared pure or read_only" for name in names), "")

    @property
    def no_replay(self) -> str:
        """Why the answer can serve only as an example, or ""."""
        for each in self.made:
            if each.ran and each.effect == "read_only" and not each.step.stamps:
                return self.side_effect or f"the tool {each.step.tool} reported no stamps"
            if each.reading.unrepeatable:
                return self.side_effect or f"the tool {each.step.tool} may not repeat, as {each.reading.unrepeatable}"
        return self.side_effect

    @property
    def is_unkept(self) -> bool:
        """Whether its conversation holds a result that must not be kept."""
        return NOT_KEPT in (self.barred, *(made.reading.barred for made in self.made))

    def bar(self, cause: str) -> None:
        """The first cause stands, except that NOT_KEPT always does."""
        self.barred = cause if cause == NOT_KEPT else self.barred or cause

    def reading(self) -> Reading:
        """All that the episode rests on."""
        total = Reading({**self.request.stamps, **self.live}, self.expires_at, self.barred)
        for each in self.made:
            total.absorb(each.reading)
        return total

    def shown(self) -> list[Json]:
        """The calls that worked, as the messages of an example."""
        good = [each for each in self.made if not each.step.failed][-_SHOWN_CALLS:]
        messages: list[Json] = []
        for _, turn in groupby(enumerate(good), key=lambda pair: pair[1].turn):
            messages += _messages([(call_number(number), each.step) for number, each in turn], "")
        return messages

    def shown_for(self, solution: str) -> list[Json]:
        """For extracted work: the call that held it, with its result as the answer. Without one, nothing."""
        for step in (each.step for each in reversed(self.made) if not each.step.failed):
            values = step.arguments.values() if isinstance(step.arguments, Mapping) else ()
            if solution.strip() in [each.strip() for each in values if isinstance(each, str)]:
                call, result = _messages([(call_number(0), step)], solution)
                return [call, result, {"role": "assistant", "content": result["content"].strip() or "Done."}]
        return []

    def repairs(self) -> list[Repair]:
        """Each failed call, with the next call of that tool that had other arguments and worked."""
        found: dict[str, Repair] = {}
        for bad in (each for each in self.made if each.step.failed):
            later = (each for each in self.made if each.turn > bad.turn and each.step.tool == bad.step.tool)
            good = next((each for each in later if not each.step.failed), None)
            if good and good.step.arguments != bad.step.arguments:
                found[bad.error_key] = Repair(
                    bad.error_key,
                    bad.step.tool,
                    _cut(json.dumps(bad.step.arguments, ensure_ascii=False)),
                    _cut(json.dumps(good.step.arguments, ensure_ascii=False)),
                    bad.reading.stamps | good.reading.stamps,
                    earliest(bad.reading.expires_at, good.reading.expires_at),
                )
        return list(found.values())


def _messages(steps: Sequence[tuple[str, ToolStep]], content: str) -> list[Json]:
    calls = [
        {"id": call_id, "type": "function", "function": {"name": step.tool, "arguments": step.arguments}}
        for call_id, step in steps
    ]
    results = [{"role": "tool", "tool_call_id": call_id, "content": _cut(step.result)} for call_id, step in steps]
    return [{"role": "assistant", "content": content, "tool_calls": calls}, *results]


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + " [...]"
