"""Verifiers made of other verifiers."""

from dataclasses import replace

from kvmemory.domain.errors import InputError
from kvmemory.domain.verdict import Identity, Verdict, Verifier
from kvmemory.domain.verifier import check, require_verifier
from kvmemory.sandbox import program_limits


def _parts(name: str, verifiers: tuple[Verifier, ...]) -> tuple[Verifier, ...]:
    if not verifiers:
        raise InputError(f"{name} has no verifiers. Give at least one.")
    for verifier in verifiers:
        require_verifier(verifier)
    return verifiers


def _reasons(verdicts: list[Verdict]) -> str:
    return "; ".join(verdict.reason for verdict in verdicts if verdict.reason)


def _first_output(verdicts: list[Verdict]) -> str | None:
    return next((verdict.output for verdict in verdicts if verdict.output is not None), None)


class AllOf:
    """Passes if every verifier does, with all their stamps. They run in order, until one fails."""

    def __init__(self, *verifiers: Verifier) -> None:
        self._verifiers = _parts("AllOf", verifiers)
        self.program_limits = program_limits(*verifiers)

    @property
    def identity(self) -> Identity:
        return Identity.declare(self, AllOf, "all-of", "1").around(*map(Identity.of, self._verifiers))

    def __call__(self, task: str, solution: str) -> Verdict:
        verdicts: list[Verdict] = []
        for verifier in self._verifiers:
            verdict = check(verifier, task, solution)
            verdicts.append(verdict)
            if verdict.status == "fail":
                return replace(verdict, output=_first_output(verdicts))
        output = _first_output(verdicts)
        # One that could not check at all says more than one that has only checked the form.
        for verdict in sorted(verdicts, key=lambda verdict: verdict.form_only):
            if verdict.status == "undecided":
                return replace(verdict, output=output)
        stamps: dict[str, str] = {}
        for verdict in verdicts:
            for key, version in (verdict.depends_on or {}).items():
                if stamps.setdefault(key, version) != version:
                    return Verdict("undecided", f"the verifiers found two versions of {key}", output=output)
        form_only = all(verdict.form_only for verdict in verdicts)
        return Verdict("pass", _reasons(verdicts), "", output, stamps or None, form_only=form_only)


class AnyOf:
    """Passes with the first verifier that does, and fails only if all of them fail."""

    def __init__(self, *verifiers: Verifier) -> None:
        self._verifiers = _parts("AnyOf", verifiers)
        self.program_limits = program_limits(*verifiers)

    @property
    def identity(self) -> Identity:
        return Identity.declare(self, AnyOf, "any-of", "1").around(*map(Identity.of, self._verifiers))

    def __call__(self, task: str, solution: str) -> Verdict:
        verdicts = []
        for verifier in self._verifiers:
            verdict = check(verifier, task, solution)
            if verdict.status == "pass":
                return verdict
            verdicts.append(verdict)
        all_failed = all(verdict.status == "fail" for verdict in verdicts)
        feedback = next((verdict.feedback for verdict in verdicts if verdict.feedback), "")
        verdict = Verdict("fail" if all_failed else "undecided", _reasons(verdicts), feedback, _first_output(verdicts))
        return replace(verdict, form_only=not all_failed and all(part.form_only for part in verdicts))
