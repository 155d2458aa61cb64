"""Runs the loop for a caller that is synchronous or asynchronous. The loop is a generator, and is written once."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_MOST_THREADS = 256


@dataclass(frozen=True)
class Wait:
    """Yielded for work that is not ours, such as a framework's model. Its value is sent back."""

    call: Callable[[], Any]
    # Without one, an asynchronous caller makes the plain call in a thread.
    call_async: Callable[[], Awaitable[Any]] | None = None


@dataclass(frozen=True)
class Done(Generic[T]):
    value: T


def stream(work: Generator[Any, Any, T]) -> Iterator[Any]:
    """What the work yields, and last a `Done` with what it returns."""
    with closing(work):
        event = _advance(work.send, None)
        while not isinstance(event, Done):
            if isinstance(event, Wait):
                event = _served(work, event)
            else:
                if event != "":
                    yield event
                event = _advance(work.send, None)
        yield event


async def stream_async(work: Generator[Any, Any, T]) -> AsyncIterator[Any]:
    """As `stream`. Each stretch runs in a thread, so a cancelled call stops after the model's pass in hand."""
    event = await to_thread(_advance, work.send, None)
    while not isinstance(event, Done):
        if not isinstance(event, Wait):
            if event != "":
                yield event
            event = await to_thread(_advance, work.send, None)
        elif event.call_async is None:
            event = await to_thread(_served, work, event)
        else:
            try:
                value = await event.call_async()
            except Exception as error:
                event = await to_thread(_advance, work.throw, error)
            else:
                event = await to_thread(_advance, work.send, value)
    yield event


async def to_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Not in the loop's own few threads, which slow model calls would take from the rest of the program."""
    from asyncio import get_running_loop

    return await get_running_loop().run_in_executor(_threads(os.getpid()), copy_context().run, function, *arguments)


@cache
def _threads(process: int) -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MOST_THREADS, "kvmemory")


def finish(work: Generator[Any, Any, T]) -> T:
    *_, done = stream(work)
    value: T = done.value
    return value


async def finish_async(work: Generator[Any, Any, T]) -> T:
    value: T = [event async for event in stream_async(work)][-1].value
    return value


def recorded(work: Generator[Any, Any, T], texts: list[str]) -> Generator[Any, Any, T]:
    """The same work, with the text that it yields also put in `texts`."""
    with closing(work):
        event = _advance(work.send, None)
        while not isinstance(event, Done):
            if isinstance(event, str):
                texts.append(event)
            try:
                value = yield event
            except Exception as error:
                event = _advance(work.throw, error)
            else:
                event = _advance(work.send, value)
        result: T = event.value
        return result


def _served(work: Generator[Any, Any, T], wait: Wait) -> Any:
    try:
        value = wait.call()
    except Exception as error:
        return _advance(work.throw, error)
    return _advance(work.send, value)


def _advance(resume: Callable[[Any], Any], value: Any) -> Any:
    try:
        return resume(value)
    except StopIteration as stop:
        return Done(stop.value)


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
