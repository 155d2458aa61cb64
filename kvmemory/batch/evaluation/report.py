"""The whole of a run, as report.json holds it."""

from collections.abc import Mapping
from dataclasses import dataclass

from .scores import Scored
from .summary import Building, Group


@dataclass(frozen=True)
class Setting:
    model: str
    # A hash of the weights, the tokenizer and the numerics. None for a hosted model.
    fingerprint: str | None
    # Of the tasks and of their verifiers' keys, tests and settings.
    tasks_sha256: str
    # Of the entries' ids, and of the versions that are published.
    memory_sha256: str
    namespace: str
    system: str | None
    depends_on: Mapping[str, str]
    families: str
    max_new_tokens: int
    seed: int
    arms: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    setting: Setting
    warnings: list[str]
    # "new" and "stored", where there are any such tasks.
    groups: dict[str, Group]
    building: Building
    tasks: list[Scored]
