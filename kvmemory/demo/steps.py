"""What the demo does. Every figure comes from a call to Memory, and the second process shares only the store."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

from ..domain.errors import InputError
from ..domain.results import Result
from ..domain.verdict import Verifier
from ..domain.verifier import registered
from ..engine import load_engine
from ..maintenance.audit import Comparison
from ..memory import Memory
from ..sandbox import Limits, run_python
from .tasks import KINDS, SYSTEM, Instance

_MAX_NEW_TOKENS = 256


@dataclass(frozen=True)
class Solved:
    instance: Instance
    repeat: bool
    result: Result


@dataclass(frozen=True)
class Deposited:
    kind: str
    entry_id: str | None
    source: str
    reason: str


@dataclass(frozen=True)
class VersionChange:
    key: str
    reason: str
    withheld: list[str]
    fresh: list[str]


@dataclass(frozen=True)
class Later:
    process: int
    solved: list[Solved]
    comparisons: list[Comparison]
    change: VersionChange


def verifier_for(instance: Instance) -> Verifier:
    verifier: Verifier = registered("program")(registered("answer-key")(instance.key))
    return verifier


def _stamp(instance: Instance) -> dict[str, str]:
    return {f"rules/{instance.kind}": "v1"}


def _solve(memory: Memory, instance: Instance, repeat: bool) -> Solved:
    result = memory.solve(
        instance.task,
        verifier=verifier_for(instance),
        system=SYSTEM,
        depends_on=_stamp(instance) if repeat else None,
        attempts=1,
        max_new_tokens=_MAX_NEW_TOKENS,
    )
    return Solved(instance, repeat, result)


def first_process(store: str, model: str, kinds: int, blocks: str | None = None) -> Iterator[Solved | Deposited]:
    """Tries two tasks of each kind bare, then deposits a solution to the first: the model's own if that passed."""
    # A sandbox that does not work says so before the model is downloaded, and one that is built now is not timed.
    run_python("pass", Limits.of({}))
    with Memory(store, blocks=blocks) as memory:
        if memory.stats().entries:
            raise InputError("The store already has entries. Give the demo an empty one, or none.")
    engine = load_engine(model)
    with (
        Memory(store, engine, blocks=blocks) as memory,
        tempfile.TemporaryDirectory() as scratch,
        Memory(scratch, engine) as bare,
    ):
        for kind in KINDS[:kinds]:
            memory.set_version(*_stamp(kind.instances[0]).popitem())
        tries = []
        for kind in KINDS[:kinds]:
            first, new = kind.instances[:2]
            tries.append(_solve(memory, first, repeat=True))
            yield tries[-1]
            yield _solve(bare.using(new.task), new, repeat=False)
        for kind, tried in zip(KINDS, tries, strict=False):
            first = tried.instance
            if tried.result.entry_id:
                yield Deposited(kind.name, tried.result.entry_id, "model", tried.result.reason)
            else:
                verifier = verifier_for(first)
                kept = memory.deposit(
                    first.task, kind.solution, verifier=verifier, system=SYSTEM, depends_on=_stamp(first)
                )
                yield Deposited(kind.name, kept.entry_id, "supplied", kept.reason)


def second_process(store: str, model: str, kinds: int, blocks: str | None = None) -> Later:
    """Asks the same tasks with memory, proves the grafts, and changes one version."""
    firsts, news = zip(*(kind.instances[:2] for kind in KINDS[:kinds]), strict=True)
    with Memory(store, model, blocks=blocks) as memory:
        solved = [_solve(memory, first, repeat=True) for first in firsts]
        comparisons = memory.audit([new.task for new in news], system=SYSTEM).comparisons
        solved += [_solve(memory, new, repeat=False) for new in news]
        (key,) = _stamp(firsts[0])
        memory.set_version(key, "v2")
        entries = list(memory.entries())
        change = VersionChange(
            key,
            memory.recall(firsts[0].task, system=SYSTEM).reason,
            withheld=[entry.id for entry in entries if entry.withheld],
            fresh=[entry.id for entry in entries if not entry.withheld],
        )
    return Later(os.getpid(), solved, comparisons, change)
