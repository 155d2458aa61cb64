"""Work that is written once, as a generator, and is run for a synchronous or an asynchronous caller."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")

# Yields events for its caller, or a `Wait`, and returns its result. An empty string is no event, only a place to stop.
Steps = Generator[Any, Any, T]

_MOST_THREADS = 256


@dataclass(frozen=True)
class Wait:
    """Yielded for a call that is not ours, such as that of a framework's model. Its value is sent back."""

    call: Callable[[], Any]
    # Without one, an asynchronous caller makes the plain call in a thread.
    call_async: Callable[[], Awaitable[Any]] | None = None


class Work(Generic[T]):
    """Work that has not begun. Run it in one of four ways, or with `yield from` inside other work."""

    def __init__(self, steps: Steps[T]) -> None:
        self._steps = steps

    def __iter__(self) -> Steps[T]:
        return self._steps

    def finish(self) -> T:
        *_, result = self.stream()
        return cast(T, result)

    async def finish_async(self) -> T:
        *_, result = [event async for event in self.stream_async()]
        return cast(T, result)

    def stream(self) -> Iterator[Any]:
        """The events, such as pieces of text, and last the result."""
        steps = self._steps
        with closing(steps):
            event = _advance(steps.send, None)
            while not isinstance(event, _Done):
                if isinstance(event, Wait):
                    event = _serve(steps, event)
                    continue
                if event != "":
                    yield event
                event = _advance(steps.send, None)
        yield event.value

    async def stream_async(self) -> AsyncIterator[Any]:
        """As `stream`. Each stretch runs in one of up to 256 threads. A cancelled call stops after the pass in hand."""
        steps = self._steps
        event = await to_thread(_advance, steps.send, None)
        while not isinstance(event, _Done):
            if isinstance(event, Wait):
                event = await _serve_async(steps, event)
                continue
            if event != "":
                yield event
            event = await to_thread(_advance, steps.send, None)
        yield event.value


def recorded(steps: Steps[T], texts: list[str]) -> Steps[T]:
    """The same work, with the text that it yields also put in `texts`."""
    with closing(steps):
        event = _advance(steps.send, None)
        while not isinstance(event, _Done):
            if isinstance(event, str):
                texts.append(event)
            try:
                value = yield event
            except Exception as error:
                event = _advance(steps.throw, error)
            else:
                event = _advance(steps.send, value)
        return cast(T, event.value)


async def to_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Not in the loop's own few threads, which slow model calls would take from the rest of the program."""
    from asyncio import get_running_loop

    return await get_running_loop().run_in_executor(_threads(os.getpid()), copy_context().run, function, *arguments)


@cache
def _threads(process: int) -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MOST_THREADS, "kvmemory")


def wait_for(awaitable: Awaitable[T]) -> T:
    """On a loop of its own, in a thread of its own, since this thread may be running one already."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def awaited() -> T:
        return await awaitable

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(copy_context().run, asyncio.run, awaited()).result()
        except asyncio.CancelledError as error:
            raise RuntimeError("it was cancelled") from error


@dataclass(frozen=True)
class _Done:
    value: Any


def _serve(steps: Steps[T], wait: Wait) -> Any:
    try:
        value = wait.call()
    except Exception as error:
        return _advance(steps.throw, error)
    return _advance(steps.send, value)


async def _serve_async(steps: Steps[T], wait: Wait) -> Any:
    if wait.call_async is None:
        return await to_thread(_serve, steps, wait)
    try:
        value = await wait.call_async()
    except Exception as error:
        return await to_thread(_advance, steps.throw, error)
    return await to_thread(_advance, steps.send, value)


def _advance(resume: Callable[[Any], Any], value: Any) -> Any:
    try:
        return resume(value)
    except StopIteration as stop:
        return _Done(stop.value)
