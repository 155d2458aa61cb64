"""What every request passes before any route: Host and Origin, its key, the queue, and the size of its body."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .config import Limits
from .keys import Key
from .refusal import Refusal
from .responses import refused
from .service import Service

_LOOPBACK = "localhost", "127.0.0.1", "::1"
# Other paths are pages, which have their own way to sign in.
_KEYED = "/v1/", "/kvmemory/"
_OPEN = "/kvmemory/health", "/kvmemory/docs", "/kvmemory/openapi.json"
# The longest body that is read before a key has been seen, such as a form's.
_KEYLESS_BYTES = 2**22


class Gate:
    """Lets so many requests work at once, and so many more wait in the order in which they came."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._places = asyncio.Semaphore(limits.concurrency)
        self._present = 0

    @asynccontextmanager
    async def entered(self) -> AsyncIterator[None]:
        limits = self._limits
        if self._present >= limits.concurrency + limits.queue:
            full = f"The server is working on {limits.concurrency} requests, and {limits.queue} more are waiting."
            raise Refusal(429, f"{full} Try again shortly.", {"retry-after": "1"})
        self._present += 1
        try:
            async with self._places:
                yield
        finally:
            self._present -= 1


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._keys = service.keys
        self._limits = service.config.limits
        self._hosts = {*_LOOPBACK, *(_host_name(host) or host.lower() for host in service.config.requests.hosts)}
        # Apart, so that neither a busy model nor a caller without a key keeps anybody from withdrawing an answer.
        self._asking, self._managing, self._keyless = (Gate(self._limits) for _ in range(3))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, path = Request(scope, receive), scope["path"]
        try:
            self._require_own_site(request.headers)
            gate, most = self._keyless, min(self._limits.body_bytes, _KEYLESS_BYTES)
            if path.startswith(_KEYED) and path not in _OPEN:
                request.state.key = self._key_in(request.headers)
                gate, most = self._asking if path.startswith("/v1/") else self._managing, self._limits.body_bytes
            _require_room(int(request.headers.get("content-length", 0)), most)
            async with gate.entered():
                await self._app(scope, _from_the_start(await self._read(request, most), receive), send)
        except Refusal as refusal:
            await refused(request, refusal)(scope, receive, send)
        except ClientDisconnect:
            pass

    def _require_own_site(self, headers: Headers) -> None:
        """A page elsewhere sends its own Origin, or, if it has pointed its name at this machine, that name as Host."""
        host, origin = headers.get("host", ""), headers.get("origin")
        if _host_name(host) not in self._hosts:
            raise Refusal(403, f"The host {host[:200]!r} is not this server's. Add it to hosts under [requests].")
        if origin is not None and origin.lower() not in (f"http://{host.lower()}", f"https://{host.lower()}"):
            raise Refusal(403, f"A page at {origin[:200]!r} may not use this server. Call it from a program.")

    def _key_in(self, headers: Headers) -> Key:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        for secret in bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""):
            if secret and (key := self._keys.find(secret)):
                return key
        raise Refusal(
            401,
            "The request has no key of this server's. Send one as Authorization: Bearer KEY, or as x-api-key.",
            {"www-authenticate": "Bearer"},
        )

    async def _read(self, request: Request, most: int) -> bytes:
        body, seconds = bytearray(), self._limits.body_seconds
        try:
            async with asyncio.timeout(seconds):
                async for piece in request.stream():
                    body += piece
                    _require_room(len(body), most)
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {seconds:g} seconds. Send it again.") from None
        return bytes(body)


def _require_room(size: int, most: int) -> None:
    if size > most:
        raise Refusal(413, f"The body is larger than {most:,} bytes. Shorten it.")


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _from_the_start(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
