"""Long work says how far it has come. Nothing is shown unless a caller, such as the command, is watching."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], None]
Watcher = Callable[[str, int | None], AbstractContextManager[Advance]]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def working(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Brackets a piece of work, and gives the function that counts its steps."""
    watcher = _watcher.get()
    return watcher(label, total) if watcher else nullcontext(lambda steps: None)


@contextmanager
def watching(watcher: Watcher | None) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
