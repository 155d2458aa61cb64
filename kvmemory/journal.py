"""What an episode has done so far. It is plain data, so that a framework can checkpoint it between steps."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from .asking import Correction
from .digest import digest
from .engine.calls import call_of
from .entry import Repair
from .request import Json, Request, call_number
from .results import Route, ToolStep, Usage
from .tools.declaring import Effect, Reading, earliest
from .tools.schemas import Tool
from .verdict import Verdict

# An example shows how the work was done. It needs neither every call nor all that each returned.
_SHOWN_CALLS = 20
_SHOWN_CHARACTERS = 2000


@dataclass(frozen=True)
class Outcome:
    """What the caller that made a tool call knows of it."""

    failed: bool = False
    # None if nobody listened.
    reading: Reading | None = None
    # False if it was refused before the tool began.
    ran: bool = True


@dataclass(frozen=True)
class Made:
    """A tool call and its result."""

    id: str
    # Calls of one reply share a turn.
    turn: int
    step: ToolStep
    ran: bool
    effect: Effect | None
    # With the stamp of the tool's schema.
    reading: Reading
    # Whether the tool itself named a stamp.
    stamped: bool
    # What is added to the result for the model.
    hint: str = ""

    @property
    def error_key(self) -> str:
        """The same for two errors that differ only in their numbers."""
        return digest(self.step.tool, re.sub(r"0x[0-9a-f]+|\d+", "0", self.step.result.strip()))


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
    attempt: int = 1
    correction: Correction | None = None
    made: list[Made] = field(default_factory=list)
    answer: Answer | None = None
    usage: Usage = field(default_factory=Usage)

    def new_calls(
        self, work: Sequence[Json], tools: Mapping[str, Tool], outcomes: Mapping[str, Outcome]
    ) -> Iterator[Made]:
        """The calls in `work`, the messages after the task, that are not in the journal yet."""
        # Counted, since some models give every call the same id.
        known = Counter((each.id, each.step.tool) for each in self.made)
        for turn, (calls, results) in enumerate(_turns(work), self.made[-1].turn + 1 if self.made else 0):
            for call in calls:
                known[name := (call["id"], call["function"]["name"])] -= 1
                if known[name] < 0:
                    tool = tools.get(call["function"]["name"])
                    yield _made(call, results.get(call["id"]), turn, tool, outcomes.get(call["id"], Outcome()))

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
            if each.ran and each.effect == "read_only" and not each.stamped:
                return self.side_effect or f"the tool {each.step.tool} reported no stamps"
            if each.reading.unrepeatable:
                return self.side_effect or f"the tool {each.step.tool} may not repeat, as {each.reading.unrepeatable}"
        return self.side_effect

    def reading(self) -> Reading:
        """All that the episode rests on."""
        total = Reading({**self.request.stamps, **self.live}, barred=self.barred)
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


def split_work(messages: Sequence[Json]) -> tuple[Sequence[Json], Sequence[Json]]:
    """The messages up to the first tool call after the last user message, and the rest."""
    start = max((index for index, each in enumerate(messages) if each["role"] == "user"), default=0)
    end = next((index for index in range(start, len(messages)) if messages[index].get("tool_calls")), len(messages))
    return messages[:end], messages[end:]


def _turns(work: Sequence[Json]) -> list[tuple[Sequence[Json], dict[str, str]]]:
    turns: list[tuple[Sequence[Json], dict[str, str]]] = []
    for message in work:
        if message.get("tool_calls"):
            turns.append((message["tool_calls"], {}))
        elif message["role"] == "tool" and turns:
            turns[-1][1][message.get("tool_call_id", "")] = message["content"]
    return turns


def _made(call: Json, result: str | None, turn: int, tool: Tool | None, outcome: Outcome) -> Made:
    name, heard = call["function"]["name"], outcome.reading
    effect = tool.declaration.effect if tool and tool.declaration else None
    reading = Reading(tool.stamp if tool and not tool.is_bare else {})
    if heard:
        reading.absorb(heard)
    elif effect == "read_only" and outcome.ran and not outcome.failed:
        reading.barred = f"what the tool {name} reported could not be heard"
    stamps = dict(heard.stamps) if heard else {}
    failed = outcome.failed or not outcome.ran or result is None or bool(heard and heard.raised)
    step = ToolStep(name, call_of(name, call["function"]["arguments"]).arguments, result or "", failed, stamps)
    return Made(call["id"], turn, step, outcome.ran, effect, reading, bool(stamps))


def _messages(steps: Sequence[tuple[str, ToolStep]], content: str) -> list[Json]:
    calls = [
        {"id": call_id, "type": "function", "function": {"name": step.tool, "arguments": step.arguments}}
        for call_id, step in steps
    ]
    results = [{"role": "tool", "tool_call_id": call_id, "content": _cut(step.result)} for call_id, step in steps]
    return [{"role": "assistant", "content": content, "tool_calls": calls}, *results]


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + " [...]"
