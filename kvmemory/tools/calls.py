"""An episode's tool calls: as the model issued them, and with what came of them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..domain.messages import Json
from ..domain.results import ToolStep
from ..text.tool_calls import call_of
from ..util.digest import digest
from .declarations import Effect, Reading
from .schemas import Tool


@dataclass(frozen=True)
class Issued:
    """A call, with its tool as that was when the model asked for it."""

    id: str
    name: str
    arguments: Json | str
    is_known: bool
    effect: Effect | None
    stamp: dict[str, str]

    @classmethod
    def of(cls, call: Json, tools: Mapping[str, Tool]) -> "Issued":
        name = call["function"]["name"]
        tool = tools.get(name)
        effect = tool.declaration.effect if tool and tool.declaration else None
        stamp = tool.stamp if tool and not tool.is_bare else {}
        return cls(call["id"], name, call_of(name, call["function"]["arguments"]).arguments, bool(tool), effect, stamp)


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
    # What is added to the result for the model.
    hint: str = ""

    @property
    def error_key(self) -> str:
        """The same for two errors that differ only in their numbers."""
        return digest(self.step.tool, re.sub(r"0x[0-9a-f]+|\d+", "0", self.step.result.strip()))


def answered(
    issued: Sequence[Issued],
    messages: Sequence[Json],
    tools: Mapping[str, Tool],
    outcomes: Mapping[str, Outcome],
    turn: int,
) -> Iterator[Made]:
    """The calls in `messages` from the `issued` ones on, or all of them if none was issued.

    A framework may have edited or dropped a call since. It is then taken to have run, and nothing is stored.
    """
    ids, start = [each.id for each in issued], 0
    if issued:
        found = (at for at in reversed(range(len(messages))) if _ids(messages[at]) == ids)
        start = next(found, len(messages))
    turns = _turns(messages[start:])
    if issued and not turns:
        yield from (_barred(_made(each, None, turn, Outcome()), "a tool call was lost from view") for each in issued)
    for number, (calls, results) in enumerate(turns):
        for index, call in enumerate(calls):
            now = Issued.of(call, tools)
            before = issued[index] if issued and not number else now
            is_same = (now.name, now.arguments) == (before.name, before.arguments)
            made = _made(
                before if is_same else now, results.get(now.id), turn + number, outcomes.get(now.id, Outcome())
            )
            if not is_same:
                made = _barred(made, "a tool call was edited")
            elif len({each["id"] for each in calls}) < len(calls):
                made = _barred(made, "parallel tool calls share an id, so their results cannot be told apart")
            yield made


def _ids(message: Json) -> list[str]:
    return [call["id"] for call in message.get("tool_calls", ())]


def _turns(messages: Sequence[Json]) -> list[tuple[Sequence[Json], dict[str, str]]]:
    turns: list[tuple[Sequence[Json], dict[str, str]]] = []
    for message in messages:
        if message.get("tool_calls"):
            turns.append((message["tool_calls"], {}))
        elif message["role"] == "tool" and turns:
            turns[-1][1][message.get("tool_call_id", "")] = message["content"]
    return turns


def _made(call: Issued, result: str | None, turn: int, outcome: Outcome) -> Made:
    reading, heard = Reading(dict(call.stamp)), outcome.reading
    if heard:
        reading.absorb(heard)
    elif outcome.ran and not outcome.failed and (call.effect == "read_only" or not call.is_known):
        reading.barred = f"what the tool {call.name} reported could not be heard"
    failed = outcome.failed or not outcome.ran or result is None or bool(heard and heard.raised)
    arguments = call.arguments if isinstance(call.arguments, str) else dict(call.arguments)
    step = ToolStep(call.name, arguments, result or "", failed, dict(heard.stamps) if heard else {})
    return Made(call.id, turn, step, outcome.ran, call.effect, reading)


def _barred(made: Made, cause: str) -> Made:
    # Whichever outcome was really this call's, it may have run.
    reading = Reading(barred=cause)
    reading.absorb(made.reading)
    return replace(made, ran=True, reading=reading)
