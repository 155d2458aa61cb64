"""The caller's own model, such as a framework's. It may be another adapter, with the memory's model behind it."""

import inspect
import reprlib
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from ..domain.errors import InputError
from ..util.work import Steps, Wait
from .protocol import Ask, Reply


@dataclass
class Lease:
    """An adapter that is further out has recalled already. One inside only asks its model, and reports back."""

    ask: Ask | None = None
    reply: Reply | None = None


_lease: ContextVar[Lease | None] = ContextVar("lease", default=None)


@dataclass(frozen=True)
class CallerModel:
    """`call` sends `ask.as_text()` to a model, and returns `Reply.of(ask, ...)`.

    An asynchronous caller awaits `call_async`, or without one makes the plain call in a thread.
    """

    call: Callable[[Ask], Reply]
    call_async: Callable[[Ask], Awaitable[Reply]] | None = None

    def __post_init__(self) -> None:
        if inspect.iscoroutinefunction(self.call):
            raise InputError("A CallerModel's first function must be a plain one. Give the async one as the second.")

    def speak(self, ask: Ask) -> Steps[Reply]:
        lease = Lease(ask)

        def call() -> Reply:
            with leased(lease):
                return self.call(ask)

        async def call_async() -> Reply:
            assert self.call_async
            with leased(lease):
                return await self.call_async(ask)

        began = time.perf_counter()
        reply: Reply = yield Wait(call, call_async if self.call_async else None)
        if not isinstance(reply, Reply):
            raise InputError(f"The model's function returned {reprlib.repr(reply)}. Return Reply.of(ask, text).")
        if lease.reply:
            return _with_inner(reply, lease.reply)
        return replace(reply, usage=replace(reply.usage, seconds=time.perf_counter() - began))


def current_lease() -> Lease | None:
    return _lease.get()


@contextmanager
def leased(lease: Lease) -> Iterator[None]:
    token = _lease.set(lease)
    try:
        yield
    finally:
        _lease.reset(token)


def _with_inner(reply: Reply, inner: Reply) -> Reply:
    """What the framework made of a reply, with what the memory's model knows of how it came to be."""
    return replace(
        inner,
        text=reply.text,
        calls=reply.calls,
        native=reply.native,
        provider_fields=reply.provider_fields,
        flaw=inner.flaw or reply.flaw,
        unsafe=inner.unsafe or reply.unsafe,
    )
