"""Makes an `Answer` of a reply: picks out the solution, and has it verified."""

import logging
import reprlib
from collections.abc import Sequence

from ..domain import inputs
from ..domain.causes import Cause, Why
from ..domain.messages import Json, last_asked
from ..domain.results import Transcript
from ..domain.settings import Extract
from ..domain.verdict import Verdict
from ..domain.verifier import check
from ..knowledge.example_payoff import note_payoff
from ..knowledge.harmful_examples import note_trial
from ..models.protocol import Reply
from ..tools.scopes import nested
from ..tools.tool import tools_called
from .context import Context
from .model_calls import example_and_seed
from .steps import Answer, Recalled, ToolResult
from .tracing import work_of

logger = logging.getLogger("kvmemory")


def judge(context: Context, reply: Reply, messages: Sequence[Json], *, by_model: bool) -> Answer:
    request, settings = context.episode.request, context.settings
    solution, flaw = reply.text, reply.flaw
    verdict = None
    with nested(context.namespace, settings):
        if settings.extract is not None and not flaw:
            steps = [result.step for result in context.episode.all(ToolResult)]
            transcript = Transcript(task=request.task, text=reply.text, steps=steps, messages=messages)
            solution, flaw = _extracted(settings.extract, transcript)
        if settings.verifier is not None:
            verdict = Verdict("undecided", str(flaw)) if flaw else check(settings.verifier, request.task, solution)
    example_turns = reply.example.turns if reply.example else ()
    return Answer(
        text=reply.text,
        solution=solution,
        verdict=verdict,
        flaw=flaw,
        origin=reply.origin,
        by_model=by_model,
        needs_form=context.needs_form,
        is_task_changed=last_asked(messages) != last_asked(request.messages),
        example_tools=tuple(tools_called(example_turns, context.tools, unless=("pure",))),
    )


def note_example(context: Context, reply: Reply, verdict: Verdict | None) -> None:
    """Puts an attempt's verdict on the record of its example, or of those that it could have had."""
    episode = context.episode
    recalled = episode.last(Recalled)
    is_decided = verdict is not None and verdict.status != "undecided"
    if is_decided and recalled and context.resources.policy.judges_examples and not episode.bypass:
        _, seed = example_and_seed(episode, context.settings.seed)
        candidates = [*episode.examples, *recalled.rested]
        note_trial(
            context.store, context.namespace, reply.example, candidates, is_greedy=seed is None, passed=bool(verdict)
        )
        trial = episode.trial
        if trial and episode.attempt == 1 and trial.is_sent == (reply.origin.route != "cold"):
            note_payoff(context.store, context.namespace, trial, passed=bool(verdict), calls=len(work_of(context)))


def _extracted(extract: Extract, transcript: Transcript) -> tuple[str, Cause | None]:
    """The solution, or the last message and why it is none."""
    try:
        picked = extract(transcript)
        if isinstance(picked, str) and picked.strip():
            return inputs.text("What extract returned", picked), None
        return transcript.text, Why.NOTHING_EXTRACTED(value=reprlib.repr(picked))
    except Exception as error:
        logger.warning("extract raised %r", error, exc_info=True)
        return transcript.text, Why.EXTRACT_RAISED(error=repr(error)[:500])
