"""The loop behind a chat model, which is called once a step and does not see the tools being run."""

import threading
from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kvmemory import InputError, Memory
from kvmemory.asking import Ask, Reply, Speaker
from kvmemory.driving import recorded
from kvmemory.journal import Journal, Outcome, split_work
from kvmemory.request import checked_messages
from kvmemory.results import Result
from kvmemory.settings import Settings
from kvmemory.tools.declaring import Watch

from .choosing import mark_waiting
from .shell import Conversation, Lease, begin, current_lease

# Episodes that wait for their tools. One that is dropped goes on, but what its tools reported is lost.
_MOST_WAITING = 1024


@dataclass(frozen=True)
class Step:
    result: Result
    # Rejected ones too, and none for a replay.
    replies: Sequence[Reply]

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
_lock = threading.Lock()


def take_step(
    adapter: object,
    memory: Memory,
    settings: Settings,
    conversation: Conversation,
    *,
    failed: Collection[str] = (),
    speaker: Speaker | None = None,
    tool_choice: str = "auto",
    live: bool = False,
) -> Generator[Any, Any, Step]:
    """`failed` holds the ids of the calls that the framework marked as errors."""
    if conversation.unkeyed and speaker is None:
        raise InputError(f"The memory's model reads only text, but {conversation.unkeyed}. Leave that out.")
    turns, journal = conversation.turns, begin(memory, settings, conversation)
    if (lease := current_lease()) is not None:
        ask = Ask(journal.request, turns, None, None, settings.max_new_tokens, None, tool_choice, live)
        return (yield from _only_speak(memory, ask, speaker, lease))

    episode = memory._store, journal.request.key
    calls = [call for message in split_work(turns)[1] for call in message.get("tool_calls", ())]
    with _lock:
        waiting = (_waiting.pop((*episode, calls[-1]["id"]), None) if calls else None) or _Waiting(journal)
    tools = {each.name: each for each in conversation.tools}
    outcomes = {}
    for call_id, name in ((call["id"], call["function"]["name"]) for call in calls):
        reading = watch.close() if (watch := waiting.watches.get(call_id)) else None
        was_refused = name not in tools or bool(watch and not watch.heard and call_id in failed)
        outcomes[call_id] = Outcome(call_id in failed, reading, ran=not was_refused)

    run = memory._run(
        settings, waiting.journal, conversation.tools, speaker=speaker, tool_choice=tool_choice, live=live
    )
    mark_waiting(adapter, False)
    result = yield from run.step(turns, outcomes)
    if result.tool_calls:
        mark_waiting(adapter, True)
        watches = {
            call["id"]: Watch(tool.declaration, call["function"]["arguments"])
            for call in result.tool_calls
            if (tool := tools.get(call["function"]["name"])) and tool.declaration
        }
        with _lock:
            _waiting[*episode, result.tool_calls[-1]["id"]] = _Waiting(run.journal, watches)
            if len(_waiting) > _MOST_WAITING:
                del _waiting[next(iter(_waiting))]
    return Step(result, run.replies)


def _only_speak(memory: Memory, ask: Ask, speaker: Speaker | None, lease: Lease) -> Generator[Any, Any, Step]:
    """The outer adapter has put its example among the messages. It is taken out again, so that it can be grafted."""
    shown_text: list[str] = []
    if speaker is not None:
        reply = yield from speaker(ask)
    else:
        if outer := lease.ask:
            ask = replace(ask, request=replace(ask.request, namespace=outer.request.namespace), seed=outer.seed)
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
