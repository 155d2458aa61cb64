"""The things that can happen in an episode. Each is plain data, and `kind` tells them apart once they are JSON."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..domain.bills import Bill
from ..domain.causes import Cause
from ..domain.messages import Json
from ..domain.results import ToolStep, Usage
from ..domain.review import StandIn, Trial
from ..domain.verdict import Verdict
from ..knowledge.harmful_examples import Candidate
from ..models.protocol import Correction, Origin
from ..text.tool_calls import call_of
from ..tools.declarations import Effect
from ..tools.reports import Reading
from ..tools.tool import Tool
from ..util.digest import digest


@dataclass(frozen=True, kw_only=True)
class Recalled:
    """The memory has been searched."""

    kind: Literal["recalled"] = "recalled"
    # Why there is a replay or a family's answer, or why there is none, or no example.
    causes: tuple[Cause, ...] = ()
    examples: tuple[Candidate, ...] = ()
    # Those that would be among the examples, had they not done worse than none.
    rested: tuple[Candidate, ...] = ()
    # Whether the memory has answered by itself.
    is_served: bool = False
    # Whether a plan may still stand in for the model, for which no example has been sought yet.
    is_open: bool = False
    # What the first reply is likely to be.
    draft: str = ""
    # The chief reason why the model is asked.
    miss: Cause | None = None


@dataclass(frozen=True, kw_only=True)
class StoodIn:
    """The memory has answered or proposed calls. With None, the framework could not use that."""

    kind: Literal["stood_in"] = "stood_in"
    stand_in: StandIn | None
    # What the model's replies cost where it took these steps itself.
    bills: tuple[Bill, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Shadowed:
    """The model has the whole episode, and is to be compared with what the memory would have done."""

    kind: Literal["shadowed"] = "shadowed"
    stand_in: StandIn | None = None
    # The memory's answer, unless it would have begun with calls.
    text: str | None = None
    answer_id: str = ""
    # Whether a reviewer wrote that, so that the model is known to differ.
    is_correction: bool = False
    # False for a family that still needs a person's approval.
    is_allowed: bool = True


@dataclass(frozen=True, kw_only=True)
class Tried:
    """It has been decided whether the first attempt gets its example."""

    kind: Literal["tried"] = "tried"
    trial: Trial


@dataclass(frozen=True, kw_only=True)
class Resumed:
    """An earlier call of `solve` gave the tool calls whose results this task ends with."""

    kind: Literal["resumed"] = "resumed"
    examples: tuple[Candidate, ...]
    origin: Origin


@dataclass(frozen=True, kw_only=True)
class ExampleRefused:
    """The model did not take a prompt with the example, so no example is sent again."""

    kind: Literal["example_refused"] = "example_refused"
    entry_id: str


@dataclass(frozen=True, kw_only=True)
class PlannedCallsRefused:
    """The model did not take calls that were not its own, so from now on it is told of them in text."""

    kind: Literal["planned_calls_refused"] = "planned_calls_refused"


@dataclass(frozen=True, kw_only=True)
class ModelCall:
    kind: Literal["model_call"] = "model_call"
    usage: Usage
    # What an agent without the memory would have spent: no example, and nothing for a retry.
    bare: Usage
    bill: Bill | None = None
    bare_bill: Bill | None = None


@dataclass(frozen=True, kw_only=True)
class IssuedCall:
    """A call, with its tool as that was when the model asked for it."""

    id: str
    name: str
    arguments: Json | str
    is_known: bool
    effect: Effect | None
    stamp: dict[str, str]

    @classmethod
    def of(cls, call: Json, tools: Mapping[str, Tool]) -> "IssuedCall":
        name = call["function"]["name"]
        tool = tools.get(name)
        return cls(
            id=call["id"],
            name=name,
            arguments=call_of(name, call["function"]["arguments"]).arguments,
            is_known=tool is not None,
            effect=tool.effect if tool else None,
            stamp=tool.stamp if tool else {},
        )


@dataclass(frozen=True, kw_only=True)
class ToolCalls:
    """The model or a plan has asked for tool calls. There are none here where an agent reads them out of the text."""

    kind: Literal["tool_calls"] = "tool_calls"
    calls: tuple[IssuedCall, ...]
    origin: Origin
    # By the store's clock.
    issued_at: float


@dataclass(frozen=True, kw_only=True)
class ToolResult:
    kind: Literal["tool_result"] = "tool_result"
    id: str
    # The calls of one reply share a turn.
    turn: int
    step: ToolStep
    ran: bool
    effect: Effect | None
    # With the stamp of the tool's schema.
    reading: Reading
    # A known repair, which is added to the result for the model.
    hint: str = ""

    @property
    def error_key(self) -> str:
        """The same for two errors that differ only in their numbers."""
        return digest(self.step.tool, re.sub(r"0x[0-9a-f]+|\d+", "0", self.step.result.strip()))


@dataclass(frozen=True, kw_only=True)
class Answer:
    """An attempt's last message, with its verdict."""

    kind: Literal["answer"] = "answer"
    text: str
    # What was verified: the text, or what `extract` picked.
    solution: str
    verdict: Verdict | None
    # Why it is no whole answer.
    flaw: Cause | None
    origin: Origin
    # False for a tool's own answer, and for one that was changed after the model gave it.
    by_model: bool
    # Whether it had to be JSON or a tool call.
    needs_form: bool
    # Whether the last user message is no longer the task.
    is_task_changed: bool
    # The tools that its example called, less the pure ones.
    example_tools: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Retry:
    """The next attempt begins."""

    kind: Literal["retry"] = "retry"
    correction: Correction | None


@dataclass(frozen=True, kw_only=True)
class Mending:
    """The model is asked to write a broken tool call again, within the same attempt."""

    kind: Literal["mending"] = "mending"
    correction: Correction | None


@dataclass(frozen=True, kw_only=True)
class Barred:
    """Something was seen that no entry may come of."""

    kind: Literal["barred"] = "barred"
    cause: Cause


@dataclass(frozen=True, kw_only=True)
class Unsafe:
    """The world may have been changed or read, although no tool call shows that."""

    kind: Literal["unsafe"] = "unsafe"
    cause: Cause


@dataclass(frozen=True, kw_only=True)
class Unplanned:
    """The memory may not stand in for the model, nor learn to. A result may hold an image, which no hash shows."""

    kind: Literal["unplanned"] = "unplanned"
    cause: Cause


@dataclass(frozen=True, kw_only=True)
class Bypassed:
    """The memory takes no part from here on."""

    kind: Literal["bypassed"] = "bypassed"
    cause: Cause


Step = (
    Recalled
    | StoodIn
    | Shadowed
    | Tried
    | Resumed
    | ExampleRefused
    | PlannedCallsRefused
    | ModelCall
    | ToolCalls
    | ToolResult
    | Answer
    | Retry
    | Mending
    | Barred
    | Unsafe
    | Unplanned
    | Bypassed
)
