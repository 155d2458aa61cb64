"""Keeps whatever follows a `report(keep=False)` out of the store, in this episode and in the turns after it."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from ..domain.causes import Why
from ..domain.errors import StoreError
from ..domain.messages import Json, last_asked, last_turn_at
from ..tools.code import entry_points
from ..tools.reports import inside_tool, report
from ..tools.scopes import is_nested
from ..tools.unkept import marks, unkept
from .context import Context
from .deposit_and_retry_rules import may_keep
from .steps import Barred, IssuedCall, Recalled


def expect_results(context: Context, messages: Sequence[Json], calls: Sequence[IssuedCall]) -> None:
    """So that a report is overheard even where nobody listens to the tools."""
    for call in calls:
        functions = context.tools[call.name].functions if call.is_known else ()
        unkept.expect(_place(context), last_asked(messages) or "", call.id, entry_points(functions))


def follow_unkept(context: Context, messages: Sequence[Json], heard: Collection[str]) -> None:
    """Bars the episode if its messages hold such a result. `heard` has the ids of the calls that had a listener."""
    episode = context.episode
    if unkept.arrived(_place(context), messages, heard):
        episode.note(Barred, Why.NOT_KEPT())
    if episode.last(Recalled) is None and not episode.bypass and (history := marks(episode.request.messages)):
        with context.storing():
            if context.store.erasures.has_any(context.namespace, history):
                episode.note(Barred, Why.NOT_KEPT())
    if not may_keep(episode):
        mark_unkept(context, messages)
        if inside_tool() or is_nested():  # That tool's own result comes of it.
            report(keep=False)


def mark_unkept(context: Context, messages: Sequence[Json]) -> None:
    """Each turn is marked in its time, so a conversation may drop its oldest."""
    if found := marks(messages[last_turn_at(messages) :]):
        with suppress(StoreError), context.store.writing(context.namespace):
            context.store.erasures.note((context.namespace, mark) for mark in found)


def _place(context: Context) -> str:
    return f"{context.store.folder} {context.namespace}"
