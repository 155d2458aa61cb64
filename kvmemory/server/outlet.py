"""The way back to a client: a reply that is sent as it comes, and work that stops when the client hangs up."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .events import Event

EVENT_STREAM = "text/event-stream"


class Outlet:
    def __init__(self, send: Send) -> None:
        self._send = send
        # None until the head has gone.
        self.status: int | None = None
        self.has_ended = False

    async def begin(self, headers: Mapping[str, str], kind: str = EVENT_STREAM, status: int = 200) -> None:
        # The last asks nginx not to hold a stream back.
        headers = {**headers, "content-type": kind, "cache-control": "no-store", "x-accel-buffering": "no"}
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def write(self, pieces: Iterable[Event | bytes], *, last: bool = False) -> None:
        body = b"".join(map(bytes, pieces))
        self.has_ended = last
        if body or last:
            await self._send({"type": "http.response.body", "body": body, "more_body": not last})

    async def whole(self, body: bytes, headers: Mapping[str, str], status: int = 200) -> None:
        await self.begin({**headers, "content-length": str(len(body))}, "application/json", status)
        await self.write([body], last=True)


class Attended(Response):
    """Does its work while it is being sent, and cancels that if the client hangs up."""

    def __init__(self, work: Callable[[Outlet], Awaitable[None]]) -> None:
        self._work = work
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        outlet, deadline = Outlet(send), asyncio.timeout(None)

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            if not outlet.has_ended:
                deadline.reschedule(0)

        with suppress(TimeoutError):
            async with deadline:
                watcher = asyncio.create_task(watch())
                try:
                    await self._work(outlet)
                finally:
                    watcher.cancel()
