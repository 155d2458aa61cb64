"""Runs an awaitable from synchronous code."""

from collections.abc import Awaitable
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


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
