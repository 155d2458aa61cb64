"""How a verifier is found and run."""

import inspect
import logging
import reprlib
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from ..util.work import wait_for
from .errors import InputError
from .verdict import Identity, Verdict, Verifier

logger = logging.getLogger("kvmemory")


def require_verifier(verifier: object) -> None:
    if isinstance(verifier, type) or not callable(verifier):
        raise InputError(
            f"The verifier is {reprlib.repr(verifier)}. Give AnswerKey('42'), say, or a function (task, solution)."
        )


def check(verifier: Verifier, task: str, solution: str) -> Verdict:
    """Runs a verifier. One that crashes or answers oddly has decided nothing."""
    try:
        answer: object = verifier(task, solution)
        if inspect.isawaitable(answer):
            answer = wait_for(answer)
    except (Exception, SystemExit) as error:
        logger.warning("The verifier %s raised %r", Identity.of(verifier), error, exc_info=True)
        return Verdict("undecided", f"the verifier raised {repr(error)[:500]}")
    if isinstance(answer, Verdict):
        return answer
    if isinstance(answer, bool):
        return Verdict("pass" if answer else "fail")
    reason = f"the verifier returned {reprlib.repr(answer)}, not a Verdict or a bool"
    logger.warning("%s: %s", Identity.of(verifier), reason)
    return Verdict("undecided", reason)


@cache
def registered(name: str) -> Any:
    """A verifier class, by its entry point. This is how the core reaches verifiers without importing them."""
    points = entry_points(group="kvmemory.verifiers")
    if name not in points.names:
        known = ", ".join(sorted(points.names)) or "none, as kvmemory was not installed with pip"
        raise InputError(f"No verifier is registered as {name!r}. The registered ones are {known}.")
    try:
        return points[name].load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"The verifier {name!r} cannot be loaded ({error}). Reinstall its package.") from None
