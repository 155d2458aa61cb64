"""Runs the program in a reply, and gives what it prints to another verifier."""

from dataclasses import replace
from typing import Unpack

from kvmemory.domain.verdict import Identity, Verdict, Verifier
from kvmemory.domain.verifier import check, require_verifier
from kvmemory.sandbox import Limits, Options, Unavailable, run_python
from kvmemory.text.code_blocks import program

from .refusals import NO_CODE, exceeded, too_long, unavailable


class Program:
    """Runs the reply's program in the sandbox, and gives what it prints to the verifier `inner`.

    The program is the reply's last Python block, else its first unlabelled block, else the whole reply. It fails if it
    raises, exits with a status other than 0, or prints nothing. `kvmemory.sandbox.Options` lists the options.
    """

    def __init__(self, inner: Verifier, **options: Unpack[Options]) -> None:
        require_verifier(inner)
        self._inner = inner
        self.program_limits = Limits.of(options)

    @property
    def identity(self) -> Identity:
        own = Identity.declare(self, Program, "program", "1", self.program_limits.settings)
        return own.around(Identity.of(self._inner))

    def __call__(self, task: str, solution: str) -> Verdict:
        if (refusal := too_long(solution)) is not None:
            return refusal
        if (code := program(solution)) is None:
            return NO_CODE
        try:
            run = run_python(code, self.program_limits)
        except Unavailable as error:
            return unavailable(error)
        if run.exceeded:
            return exceeded("program", run.exceeded, self.program_limits)
        if run.exit_code:
            cause = run.last_error
            return Verdict("fail", f"the program failed: {cause}", f"The program failed: {cause}", run.output)
        if not run.output.strip():
            return Verdict("fail", "the program printed nothing", "The program must print the answer.", run.output)
        verdict = check(self._inner, task, run.output)
        reason = f"in what the program printed, {verdict.reason}" if verdict.reason else ""
        return replace(verdict, reason=reason, output=run.output)
