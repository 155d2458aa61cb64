"""The choices of the episodes whose tools a framework runs, for the tasks that are set inside those tools."""

import threading
from collections.abc import Mapping
from typing import Any

from kvmemory.loop import Inherited

_MOST_LENT = 20_000

# By what tells that framework's runs or calls apart.
_lent: dict[object, Inherited] = {}
_lock = threading.Lock()


def lend(key: object, choices: Inherited) -> None:
    with _lock:
        _lent.pop(key, None)
        _lent[key] = choices
        if len(_lent) > _MOST_LENT:
            del _lent[next(iter(_lent))]


def lent(key: object) -> list[Mapping[str, Any]]:
    choices = _lent.get(key)
    return [] if choices is None else [choices]
