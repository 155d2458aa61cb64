"""Listens, and serves until it is told to stop."""

import asyncio
import socket

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from ..domain.errors import InputError
from .config import Limits

# Longer than the SDKs and the usual load balancers keep an idle connection, so that none is closed as it is reused.
_KEEP_ALIVE_SECONDS = 75
_LONGEST_HEAD = 2**16


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host} port {port}: {error.strerror}. Give another --port.") from None
    # Connections inherit it. Without it, each reply's body waits some 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: FastAPI, limits: Limits) -> uvicorn.Server:
    """Its `run([listener])` stops on SIGTERM or Ctrl-C, once what is in flight has finished."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,  # A path or a query may hold what a client should not have put there, such as its key.
        server_header=False,
        ws="none",
        # httptools is quicker than h11, but takes headers of any size, and before any key is seen.
        http=_timed_protocol(limits.head_seconds),
        h11_max_incomplete_event_size=_LONGEST_HEAD,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=limits.shutdown_seconds,
    )
    return uvicorn.Server(config)


def _timed_protocol(seconds: float) -> type[H11Protocol]:
    class Timed(H11Protocol):
        """uvicorn's own timer runs only from a reply to the next byte, so a trickle would hold a connection for good.

        This one runs while bytes come that no route awaits: a head, or the rest of a body that has been refused.
        """

        _timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._time(is_waiting=True)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            self._time(is_waiting=self.cycle is None or self.cycle.response_complete)

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self._time(is_waiting=False)

        def _time(self, *, is_waiting: bool) -> None:
            if is_waiting and self._timer is None:
                self._timer = self.loop.call_later(seconds, self.transport.close)
            elif self._timer and not is_waiting:
                self._timer.cancel()
                self._timer = None

    return Timed
