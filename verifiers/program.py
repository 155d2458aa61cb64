"""Runs the program in a reply, and gives what it prints to another verifier."""

import os
import re
import textwrap
from dataclasses import astuple, replace

from kvmemory import inputs
from kvmemory.errors import KVMemoryError
from kvmemory.sandbox import Limits, run_python
from kvmemory.verdict import Identity, Verdict, Verifier, check, require_verifier

_FENCE = re.compile(r"[ \t]*(`{3,})[ \t]*([^`\s]*)[ \t]*")
_PYTHON = ("python", "python3", "py")


class Program:
    """The program is the reply's last Python block, else its first unlabelled block, else the whole reply."""

    def __init__(
        self, inner: Verifier, *, timeout: float = 10, memory_bytes: int = 2**30, output_bytes: int = 1_000_000
    ) -> None:
        require_verifier(inner)
        if os.name != "posix":
            raise KVMemoryError("Program needs POSIX resource limits. Run it on Linux, macOS or WSL.")
        self._inner = inner
        self._limits = Limits(
            inputs.seconds("timeout", timeout),
            inputs.whole("memory_bytes", memory_bytes, 64 * 2**20),
            inputs.whole("output_bytes", output_bytes, 1),
        )

    @property
    def identity(self) -> Identity:
        return Identity.declare(self, Program, "program", "1", astuple(self._limits)).around(Identity.of(self._inner))

    def __call__(self, task: str, solution: str) -> Verdict:
        if (code := _program(solution)) is None:
            return Verdict("fail", "the reply has no complete Python block", "Reply with one complete Python block.")
        run = run_python(code, self._limits)
        if run.exceeded:
            seconds, memory, output = astuple(self._limits)
            limit = {"time": f"{seconds:g} seconds", "memory": f"{memory:,} bytes", "output": f"{output:,} bytes"}
            reason = f"the program passed its {run.exceeded} limit of {limit[run.exceeded]}"
            return Verdict("undecided", reason, f"The program needed too much {run.exceeded}. Write a leaner one.")
        if run.exit_code:
            error = run.errors.strip().rpartition("\n")[2][:300] or f"exit status {run.exit_code}"
            return Verdict("fail", f"the program failed: {error}", f"The program failed: {error}", run.output)
        if not run.output.strip():
            return Verdict("fail", "the program printed nothing", "The program must print the answer.", run.output)
        return replace(check(self._inner, task, run.output), output=run.output)


def _program(reply: str) -> str | None:
    blocks: list[tuple[str, list[str]]] = []
    opening = None
    for line in re.split(r"\r\n|\r|\n", reply):
        fence = _FENCE.fullmatch(line.rstrip())
        if opening is None and fence:
            opening = fence[1]
            blocks.append((fence[2].lower(), []))
        elif opening and fence and not fence[2] and len(fence[1]) >= len(opening):
            opening = None
        elif opening:
            blocks[-1][1].append(line)
    if not blocks:
        return reply
    # An unlabelled block after the program usually shows its output.
    chosen = [lines for label, lines in blocks if label in _PYTHON][-1:] or [
        lines for label, lines in blocks if not label
    ]
    return textwrap.dedent("\n".join(chosen[0])) if chosen and opening is None else None
