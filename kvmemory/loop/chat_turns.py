"""The loop behind a chat model, which is called once a step and does not see the tools being run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ..domain.causes import Why
from ..domain.messages import Json, calls_in, checked_messages, last_turn_at, split_work
from ..domain.results import Result
from ..domain.settings import MAX_NEW_TOKENS
from ..knowledge.resources import Resources
from ..models.caller import Lease
from ..models.protocol import Ask, Reply, Speaker
from ..tools.code import entry_points
from ..tools.declarations import Watch
from ..tools.outcome import Outcome
from ..tools.tool import Tool
from ..tools.unkept import unkept
from ..util.digest import digest
from ..util.work import Steps, recorded
from .conversation import Conversation
from .episode import Episode
from .run import Run
from .steps import Barred
from .waiting import Paused, Waiting


@dataclass(frozen=True, kw_only=True)
class Turn:
    """What one call of a chat model came to."""

    result: Result
    # Rejected ones too, and none for a replay.
    replies: Sequence[Reply]
    # False once the conversation holds a result that must not be kept.
    keep: bool = True

    @property
    def prompt_tokens(self) -> int:
        return sum(reply.prompt_tokens for reply in self.replies)

    @property
    def cached_tokens(self) -> int:
        """Those of the prompts' tokens that were not computed."""
        return sum(max(reply.prompt_tokens - reply.usage.prefilled_tokens, 0) for reply in self.replies)

    @property
    def generated_tokens(self) -> int:
        return sum(reply.usage.generated_tokens for reply in self.replies)


def take_turn(
    waiting: Waiting,
    episode: Episode,
    conversation: Conversation,
    failed: Collection[str],
    known: Mapping[str, Outcome],
    run_of: Callable[[Episode], Run],
) -> Steps[Turn]:
    """`episode` is a new one for this conversation. One that waits for its last tool call takes its place."""
    task = episode.request.key, digest(episode.request.stamps)
    _, work = split_work(conversation.turns)
    calls = calls_in(work)
    paused = waiting.take((*task, calls[-1]["id"])) if calls else None
    outcomes = {call_id: Outcome(failed=True) for call_id in failed}
    if paused:
        episode = paused.episode
        conversation.note_in(episode)
        outcomes |= _overheard(paused, failed)
    elif calls and _may_be_unkept(calls, conversation.tools):
        episode.note(Barred, Why.NOT_KEPT())

    run = run_of(episode)
    result = yield from run.step(conversation.turns, {**outcomes, **known})
    if run.awaited:
        waiting.put((*task, run.awaited[-1]), Paused(episode=episode, watches=_watches(episode, conversation.tools)))
    return Turn(result=result, replies=run.replies, keep=run.keep)


def inner_turn(resources: Resources, ask: Ask, model: Speaker | None, lease: Lease) -> Steps[Turn]:
    """Under another adapter, which has the episode, the model is only asked."""
    shown: list[str] = []
    if model is not None:
        reply = yield from model.speak(ask)
    else:
        ask = _within(lease.ask, ask) if lease.ask else ask
        session = resources.model.session(resources.store, ask.request, "The task cannot be replayed", ask.messages)
        reply = yield from recorded(session.speak(ask), shown)
        lease.reply = reply
        resources.model.park(session, ask.request, reply.calls[0].id if reply.calls else None)
    if ask.is_live:
        yield reply.text[sum(map(len, shown)) :]
    result = Result(
        text=reply.text,
        route=reply.origin.route,
        causes=(Why.INNER_ADAPTER(),),
        logits_sha256=reply.origin.logits_sha256,
        usage=reply.usage,
        tool_calls=reply.tool_calls,
    )
    return Turn(result=result, replies=[reply])


def _within(outer: Ask, ask: Ask) -> Ask:
    """The outer adapter has put its example among the messages. It is taken out again, so that it can be grafted."""
    ask = replace(ask, request=replace(ask.request, namespace=outer.request.namespace), seed=outer.seed)
    if outer.max_new_tokens != MAX_NEW_TOKENS:
        ask = replace(ask, max_new_tokens=outer.max_new_tokens)
    start, shown = last_turn_at(outer.messages), outer.shown
    end = start + len(shown)
    if shown and checked_messages(ask.messages[start:end]) == checked_messages(shown):
        ask = replace(ask, example=outer.example, messages=[*ask.messages[:start], *ask.messages[end:]])
    return ask


def _may_be_unkept(calls: Sequence[Json], tools: Sequence[Tool]) -> bool:
    """For calls that another process has issued, so that nobody here awaited them."""
    names = {call["function"]["name"] for call in calls}
    functions = [function for tool in tools if tool.name in names for function in tool.functions]
    return unkept.has_reported(entry_points(functions))


def _watches(episode: Episode, tools: Sequence[Tool]) -> dict[str, Watch]:
    declarations = {tool.name: tool.declaration for tool in tools if tool.declaration}
    return {
        call.id: Watch(declarations[call.name], call.arguments)
        for call in episode.awaited
        if call.name in declarations and not isinstance(call.arguments, str)
    }


def _overheard(paused: Paused, failed: Collection[str]) -> dict[str, Outcome]:
    outcomes = {}
    for call in paused.episode.awaited:
        watch = paused.watches.get(call.id)
        reading = watch.close() if watch else None
        was_refused = not call.is_known or bool(watch and not watch.heard and call.id in failed)
        outcomes[call.id] = Outcome(failed=call.id in failed, ran=not was_refused, reading=reading)
    return outcomes
