"""Runs a family's programs in the sandbox."""

from dataclasses import replace

from ..sandbox import Limits, Run, program_limits, run_python


def limits_of(verifier: object) -> Limits:
    """The call's own, or the defaults. A store grants a program nothing by itself."""
    return program_limits(verifier) or Limits.of({})


def run(code: str, limits: Limits, seconds: float | None = None) -> Run:
    return run_python(code, limits if seconds is None else replace(limits, timeout=min(limits.timeout, seconds)))


def printed(ended: Run) -> str | None:
    """None if it failed, or printed nothing."""
    return ended.output if ended.output.strip() and not ended.exit_code and not ended.exceeded else None
