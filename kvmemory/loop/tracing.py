"""An episode's trace: its calls, and which of its stamps only they reported."""

from ..domain.stamp_keys import TOOL_KEY
from ..domain.trace import Trace, TracedCall
from ..tools.tracing import calls_in_task, traced, within_limit
from .context import Context
from .deposit_and_retry_rules import has_plan_finished, has_plan_written
from .steps import ToolResult, Unplanned, Unsafe


def work_of(context: Context) -> tuple[TracedCall, ...]:
    """The calls since the task was asked, whether the task holds them or the episode has made them."""
    episode = context.episode
    made = (
        traced(result.step, result.turn, result.effect if result.ran else None) for result in episode.all(ToolResult)
    )
    return within_limit([*calls_in_task(episode.request.messages, context.tools), *made])


def trace_of(context: Context) -> Trace | None:
    """None without calls, or if more has happened than they show."""
    episode, calls = context.episode, work_of(context)
    if not calls or any(isinstance(step, Unsafe | Unplanned) for step in episode.steps):
        return None
    reported = episode.reading.stamps.keys() - episode.request.stamps.keys() - episode.live.keys()
    return Trace(
        made_at=episode.began_at,
        calls=calls,
        reported=tuple(sorted(key for key in reported if not key.startswith(TOOL_KEY))),
        own_expires_at=episode.expires_at,
        last_message=episode.answer.text if context.settings.extract else None,
        by_plan=has_plan_finished(episode) or has_plan_written(episode),
        was_retried=episode.attempt > 1,
    )
