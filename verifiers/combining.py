"""Verifiers made of other verifiers."""

from dataclasses import replace

from kvmemory.domain.causes import sentence
from kvmemory.domain.errors import InputError
from kvmemory.domain.verdict import Identity, Verdict, Verifier
from kvmemory.domain.verifier import check, require_verifier
from kvmemory.families.programs import program_limits


def _parts(name: str, verifiers: tuple[Verifier, ...]) -> tuple[Verifier, ...]:
    if not verifiers:
        raise InputError(f"{name} has no verifiers. Give at least one.")
    for each in verifiers:
        require_verifier(each)
    return verifiers


class AllOf:
    """Passes if every verifier does. They run in order, until one fails."""

    def __init__(self, *verifiers: Verifier) -> None:
        self._verifiers = _parts("AllOf", verifiers)
        self._program_limits = program_limits(*verifiers)

    @property
    def identity(self) -> Identity:
        return Identity.declare(self, AllOf, "all-of", "1").around(*map(Identity.of, self._verifiers))

    def __call__(self, task: str, solution: str) -> Verdict:
        verdicts: list[Verdict] = []
        for each in self._verifiers:
            verdicts.append(verdict := check(each, task, solution))
            if verdict.status == "fail":
                break
        output = next((each.output for each in verdicts if each.output is not None), None)
        if refusals := [each for each in verdicts if not each]:
            return replace(refusals[-1] if verdict.status == "fail" else refusals[0], output=output)
        stamps: dict[str, str] = {}
        for key, version in (pair for each in verdicts for pair in (each.depends_on or {}).items()):
            if stamps.setdefault(key, version) != version:
                return Verdict("undecided", f"the verifiers found two versions of {key}", output=output)
        reason, form_only = sentence(*(each.reason for each in verdicts)), all(each.form_only for each in verdicts)
        return Verdict("pass", reason, "", output, stamps or None, form_only=form_only)


class AnyOf:
    """Passes with the first verifier that does, and fails only if all of them fail."""

    def __init__(self, *verifiers: Verifier) -> None:
        self._verifiers = _parts("AnyOf", verifiers)
        self._program_limits = program_limits(*verifiers)

    @property
    def identity(self) -> Identity:
        return Identity.declare(self, AnyOf, "any-of", "1").around(*map(Identity.of, self._verifiers))

    def __call__(self, task: str, solution: str) -> Verdict:
        verdicts = []
        for each in self._verifiers:
            if verdict := check(each, task, solution):
                return verdict
            verdicts.append(verdict)
        return Verdict(
            "fail" if all(each.status == "fail" for each in verdicts) else "undecided",
            sentence(*(each.reason for each in verdicts)),
            next((each.feedback for each in verdicts if each.feedback), ""),
            next((each.output for each in verdicts if each.output is not None), None),
        )
