"""From a reply and a judge of answers to a verdict."""

import reprlib
from collections.abc import Callable

from kvmemory.domain.verdict import Verdict

from ..refusals import too_long
from .errors import Unclear, Undecided, Unreadable, WrongForm
from .final_answer import Judge, Reply
from .markup import tidy
from .solver import Solver
from .tokens import MAX_LENGTH

_ASK_FOR_ONE = "End with one line of the form: The answer is ..."


def final_answer_verdict(
    task: str, solution: str, judge: Judge, solver: Solver, is_text: bool, right: str, wrong: Callable[[], str]
) -> Verdict:
    """`right` and `wrong` finish the sentence "the final answer ..."."""
    if (refusal := too_long(solution)) is not None:
        return refusal

    def bounded(text: str) -> bool:
        if len(text) > MAX_LENGTH:
            raise Undecided(f"the answer is longer than {MAX_LENGTH:,} characters")
        return judge(text)

    try:
        reply = Reply(solution, task, bounded, solver, is_text)
        if reply.is_right():
            return passed(right)
    except WrongForm as error:
        return Verdict("undecided", f"the answer is not {error}", f"The answer is not {error}. Give it in that form.")
    except Unreadable as error:
        return Verdict("undecided", f"the reply's answer cannot be read: {error}", _ASK_FOR_ONE)
    except Undecided as error:
        return Verdict(
            "undecided", str(error), _ASK_FOR_ONE if isinstance(error, Unclear) else "Give a simpler answer."
        )
    reason = f"the final answer {reprlib.repr(tidy(reply.answer))} {wrong()}"
    return Verdict("fail", reason.encode(errors="replace").decode(), "That answer is not correct. Try again.")


def passed(right: str) -> Verdict:
    return Verdict("pass", f"the final answer {right}; the working was not checked")
