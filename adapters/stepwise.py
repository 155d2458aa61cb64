"""The loop behind a chat model, which is called once a step and does not see the tools being run."""

import threading
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kvmemory import InputError, Memory
from kvmemory.domain.messages import checked_messages, split_work
from kvmemory.domain.results import Result
from kvmemory.domain.settings import Settings
from kvmemory.loop.episode import Journal
from kvmemory.models.protocol import Ask, Reply, Speaker
from kvmemory.tools.calls import Outcome
from kvmemory.tools.code import entry_points
from kvmemory.tools.declarations import NOT_KEPT, Watch
from kvmemory.tools.scopes import Inherited
from kvmemory.tools.unkept import unkept
from kvmemory.util.digest import digest
from kvmemory.util.work import recorded

from .shell import Conversation, Lease, begin, current_lease

# Episodes that wait for their tools. One that is dropped goes on, but what its tools reported is lost.
_MOST_WAITING = 1024
_MOST_LENT = 20_000


@dataclass(frozen=True)
class Step:
    result: Result
    # Rejected ones too, and none for a replay.
    replies: Sequence[Reply]
    # False once the conversation holds a result that must not be kept.
    keep: bool = True

    @property
    def tokens(self) -> tuple[int, int, int]:
        """In the prompts, of those the ones that were not computed, and generated."""
        prompt = sum(each.prompt_tokens for each in self.replies)
        spared = sum(max(each.prompt_tokens - each.usage.prefilled_tokens, 0) for each in self.replies)
        return prompt, spared, sum(each.usage.generated_tokens for each in self.replies)


@dataclass
class _Waiting:
    journal: Journal
    watches: dict[str, Watch] = field(default_factory=dict)


_waiting: dict[tuple[object, ...], _Waiting] = {}
# The choices of the episodes whose tools a framework runs, by what tells that framework's runs or calls apart.
_lent: dict[object, Inherited] = {}
_lock = threading.Lock()


def lend(key: object, memory: Memory, settings: Settings) -> None:
    with _lock:
        _lent.pop(key, None)
        _lent[key] = Inherited({**vars(settings), "namespace": settings.namespace or memory._namespace})
        if len(_lent) > _MOST_LENT:
            del _lent[next(iter(_lent))]


def lent(key: object) -> list[Mapping[str, Any]]:
    choices = _lent.get(key)
    return [] if choices is None else [choices]


def take_step(
    memory: Memory,
    settings: Settings,
    conversation: Conversation,
    *,
    failed: Collection[str] = (),
    speaker: Speaker | None = None,
    tool_choice: str = "auto",
    live: bool = False,
    is_action: Callable[[str], bool] | None = None,
) -> Generator[Any, Any, Step]:
    """`failed` holds the ids of the calls that the framework marked as errors."""
    if conversation.unkeyed and speaker is None:
        raise InputError(f"The memory's model reads only text, but {conversation.unkeyed}. Leave that out.")
    turns, journal = conversation.turns, begin(memory, settings, conversation)
    if (lease := current_lease()) is not None:
        ask = Ask(journal.request, turns, None, None, settings.max_new_tokens, None, tool_choice, live)
        return (yield from _only_speak(memory, ask, speaker, lease))

    episode = memory._store, journal.request.key, digest(journal.request.stamps)
    last_call = next(
        (each["tool_calls"][-1]["id"] for each in reversed(split_work(turns)[1]) if each.get("tool_calls")), None
    )
    with _lock:
        waiting = _waiting.pop((*episode, last_call), None) or _Waiting(journal)
    if waiting.journal is journal and last_call is not None:  # Another process has asked for its calls.
        called = {call["function"]["name"] for turn in split_work(turns)[1] for call in turn.get("tool_calls", ())}
        functions = [function for tool in conversation.tools if tool.name in called for function in tool.functions]
        journal.bar(NOT_KEPT if unkept.has_reported(entry_points(functions)) else "")
    outcomes = {call_id: Outcome(failed=True) for call_id in failed}
    for call in waiting.journal.issued:
        reading = watch.close() if (watch := waiting.watches.get(call.id)) else None
        was_refused = not call.is_known or bool(watch and not watch.heard and call.id in failed)
        outcomes[call.id] = Outcome(call.id in failed, reading, ran=not was_refused)

    waiting.journal.bar(conversation.barred)
    run = memory._run(
        settings,
        waiting.journal,
        conversation.tools,
        speaker=speaker,
        tool_choice=tool_choice,
        live=live,
        is_action=is_action,
    )
    result = yield from run.step(turns, outcomes)
    if issued := run.journal.issued:
        declared = {each.name: each.declaration for each in conversation.tools if each.declaration}
        watches = {
            call.id: Watch(declared[call.name], call.arguments)
            for call in issued
            if call.name in declared and not isinstance(call.arguments, str)
        }
        with _lock:
            if (key := (*episode, issued[-1].id)) in _waiting:
                # Either episode may now be given the other's journal, and the second gets none.
                run.journal.bar("another episode of this task awaits a tool call with the same id")
            _waiting[key] = _Waiting(run.journal, watches)
            if len(_waiting) > _MOST_WAITING:
                del _waiting[next(iter(_waiting))]
    return Step(result, run.replies, keep=not run.journal.is_unkept)


def _only_speak(memory: Memory, ask: Ask, speaker: Speaker | None, lease: Lease) -> Generator[Any, Any, Step]:
    """The outer adapter has put its example among the messages. It is taken out again, so that it can be grafted."""
    shown_text: list[str] = []
    if speaker is not None:
        reply = yield from speaker(ask)
    else:
        if outer := lease.ask:
            ask = replace(ask, request=replace(ask.request, namespace=outer.request.namespace), seed=outer.seed)
            if outer.max_new_tokens != Settings.max_new_tokens:
                ask = replace(ask, max_new_tokens=outer.max_new_tokens)
            shown = outer.example.turns if outer.example else ()
            if shown and checked_messages(ask.messages[: len(shown)]) == checked_messages(shown):
                ask = replace(ask, example=outer.example, messages=ask.messages[len(shown) :])
        voice = memory._model.voice(memory._store, ask.request, "The task cannot be replayed", ask.messages)
        reply = lease.reply = yield from recorded(voice.speak(ask), shown_text)
        memory._model.park(voice, ask.request, reply.call_ids[0] if reply.calls else None)
    yield reply.text[sum(map(len, shown_text)) :] if ask.is_live else ""
    reason = "an adapter further out has the memory"
    result = Result(
        reply.text, None, reply.route, None, None, reason, reply.logits_sha256, reply.usage, reply.tool_calls
    )
    return Step(result, [reply])
