"""What is recorded of each task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...domain.messages import Json
from ...domain.results import Route, Usage
from ...util.digest import digest
from .meters import Cost

Arm = Literal["bare", "random", "memory"]


@dataclass(frozen=True)
class Attempt:
    correct: bool
    verdict: str
    route: Route
    reason: str
    example_id: str | None
    text: str
    output: str | None
    usage: Usage
    cost: Cost
    input_sha256: str
    output_sha256: str
    logits_sha256: str | None

    @property
    def is_undecided(self) -> bool:
        return self.verdict.startswith("undecided")


@dataclass(frozen=True)
class Scored:
    line: int
    task: str
    # An entry that has this very task, if there is one. Such a task shows recall, and not transfer.
    stored_as: str | None
    arms: dict[Arm, Attempt]
    # What it took to build the state of the memory's example, if the store lacked it. No arm is charged with that.
    state: Usage


def input_sha256(system: str | None, example: Sequence[Json], task: str) -> str:
    return digest(system, example, task)
