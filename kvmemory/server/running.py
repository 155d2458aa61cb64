"""Listens, and serves until it is told to stop."""

import socket

import uvicorn
from fastapi import FastAPI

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
        http="h11",  # httptools is quicker, but takes headers of any size, and before any key is seen.
        h11_max_incomplete_event_size=_LONGEST_HEAD,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=limits.shutdown_seconds,
    )
    return uvicorn.Server(config)
