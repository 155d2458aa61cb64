"""A certified solution, as it is stored."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from .digest import digest, sha256
from .request import Json, Request
from .verdict import Identity, Verdict


@dataclass(frozen=True)
class Entry:
    id: str
    namespace: str
    key: str
    system: str | None
    tools: tuple[Json, ...]
    messages: tuple[Json, ...]
    task: str
    solution: str
    task_sha256: str
    solution_sha256: str
    output: str | None
    verifier: Identity
    # What the verifier said that it had checked.
    checked: str
    certified_at: float
    expires_at: float | None
    stamps: Mapping[str, str]
    source: Literal["supplied", "model"] = "supplied"
    # What the model spent on finding it, and so what a replay saves. Nothing was measured for a supplied solution.
    cost_tokens: int = 0
    cost_seconds: float = 0.0
    # How attempts ended that had this entry as their example.
    passes: int = 0
    failures: int = 0
    # Why it is not served, or None.
    withheld: str | None = None

    @classmethod
    def certified(
        cls, request: Request, solution: str, verifier: Identity, verdict: Verdict, ttl: float | None
    ) -> "Entry":
        stamps = {**(verdict.depends_on or {}), **request.stamps}
        now = time.time()
        return cls(
            id=digest(request.key, solution, stamps)[:16],
            namespace=request.namespace,
            key=request.key,
            system=request.system,
            tools=request.tools,
            messages=request.messages,
            task=request.task,
            solution=solution,
            task_sha256=sha256(request.task),
            solution_sha256=sha256(solution),
            output=verdict.output,
            verifier=verifier,
            checked=verdict.reason,
            certified_at=now,
            expires_at=None if ttl is None else now + ttl,
            stamps=stamps,
        )

    @property
    def intact(self) -> bool:
        return sha256(self.task) == self.task_sha256 and sha256(self.solution) == self.solution_sha256
