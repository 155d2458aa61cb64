"""Finds the entries that have a task's very words, and that an agent with another setup may well replay."""

from ..domain.causes import Cause, Why
from ..domain.entry import Entry
from ..domain.request import Request
from ..store import Store
from ..text.normalising import normalise

_MOST_NAMESAKES = 3


def find_namesakes(store: Store, request: Request) -> list[Cause]:
    causes = []
    spellings = {request.task, normalise(request.task)}
    for entry_id in store.entries.ids_with_task(request.namespace, spellings, _MOST_NAMESAKES):
        entry = store.entries.get(request.namespace, entry_id)
        if entry and entry.key != request.key:
            causes.append(Why.OTHER_SETUP(entry=entry.id, differences=_differences(entry, request)))
    return causes


def _differences(entry: Entry, request: Request) -> str:
    contents = [normalise(message["content"]) for message in entry.messages]
    differences = {
        "another system prompt": entry.system != request.system,
        "other tools": entry.tools != request.tools,
        "a form of reply": bool(entry.form),
        "other messages": contents != [normalise(request.task)],
    }
    return " and ".join(name for name, differs in differences.items() if differs) or "another setup"
