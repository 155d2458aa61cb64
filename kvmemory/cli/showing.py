"""How the parts of entries, families and answers are spelled for a person."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import count

from ..domain.entry import Approval
from ..domain.family import Family, Wording
from ..domain.messages import Json
from . import display


def when(moment: float | None) -> str | None:
    return None if moment is None else f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"


def approvers(approvals: Iterable[Approval]) -> str:
    return "\n".join(f"{approval.by!r} at {when(approval.at)}" for approval in approvals)


def compact(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def transcript(messages: Sequence[Json]) -> str:
    """Nothing is cut short. A message's further lines are indented, so that none can pass for another message."""
    lines: list[str] = []
    callers: dict[str | None, str] = {}
    numbers = count(1)
    for message in messages:
        if message["role"] == "tool":
            caller = callers.get(message.get("tool_call_id"), "a tool")
            lines.append(f"{caller} gave: {message['content']}")
        elif message["content"]:
            lines.append(f"{message['role']}: {message['content']}")
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            callers[call["id"]] = f"call {next(numbers)}"
            lines.append(
                f"{callers[call['id']]}: {name} {arguments if isinstance(arguments, str) else compact(arguments)}"
            )
    return "\n".join(line.replace("\n", "\n    ") for line in lines)


def show_family(family: Family) -> None:
    display.facts(
        [
            ("family", family.id),
            ("status", f"{family.status}: {family.reason}" if family.reason else family.status),
            ("approved by", approvers(family.approvals)),
            ("system", family.system),
            *(fact for wording in family.wordings for fact in _facts_of(wording)),
            ("stamps", "\n".join(f"{key}={version}" for key, version in family.stamps.items())),
        ]
    )
    rows = [(one.entry_id, ", ".join(one.numbers), display.brief(one.output, 40)) for one in family.evidence]
    display.table(["entry", "values", "certified output"], rows)


def _facts_of(wording: Wording) -> list[tuple[str, str]]:
    return [
        ("task", wording.task),
        ("approved", "yes" * wording.is_approved),
        ("no plan", wording.reason),
        ("slots", "\n".join(wording.slots)),
        ("steps" if len(wording.steps) > 1 else "program", "\n".join(wording.steps)),
        ("guards", "\n".join(wording.guards)),
    ]
