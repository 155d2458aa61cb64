"""The verdicts that several verifiers give."""

from kvmemory.domain.verdict import Verdict
from kvmemory.sandbox import Lacking, Limits, Unavailable

MAX_REPLY = 1_000_000
NO_CODE = Verdict("fail", "the reply has no complete Python block", "Reply with one complete Python block.")


def too_long(reply: str) -> Verdict | None:
    if len(reply) <= MAX_REPLY:
        return None
    return Verdict("undecided", f"the reply is longer than {MAX_REPLY:,} characters", "Give a shorter reply.")


def unavailable(error: Unavailable) -> Verdict:
    if isinstance(error, Lacking):
        feedback = "The code needs something that is missing here. Use plain Python and its standard library alone."
        return Verdict("undecided", str(error), feedback)
    return Verdict("undecided", str(error))


def exceeded(what: str, limit: str, limits: Limits) -> Verdict:
    feedback = f"The {what} passed its {limit} limit. Make it leaner."
    return Verdict("undecided", f"the {what} passed its {limits.describe(limit)}", feedback)
