"""The time added to a miss, and replays a second. The client is a bare socket, so that it costs next to nothing."""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from statistics import median, quantiles

from .processes import KEY, Process

_MISSES, _WARM_UP = 300, 30
_CLIENTS, _ROUNDS, _ROUND_SECONDS = 16, 5, 2


def request(task: str) -> bytes:
    body = json.dumps({"model": "mock", "messages": [{"role": "user", "content": task}]})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {KEY}\r\n"
    return f"{head}content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


class Connection:
    async def open(self, process: Process) -> "Connection":
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", process.port)
        return self

    async def route_of(self, sent: bytes) -> str:
        self._writer.write(sent)
        head = (await self._reader.readuntil(b"\r\n\r\n")).decode().lower()
        body = await self._reader.readexactly(int(re.search(r"content-length: (\d+)", head)[1]))
        assert head.startswith("http/1.1 200"), body
        route = re.search(r"x-kvmemory-route: (\w+)", head)
        return route[1] if route else "bare"

    def close(self) -> None:
        self._writer.close()


async def misses(server: Process, upstream: Process, draw: Callable[[], str]) -> str:
    """Each new task goes to the upstream and through the server, one after the other."""
    connections = [await Connection().open(process) for process in (upstream, server)]
    for _ in range(_WARM_UP):
        await connections[1].route_of(request(draw()))
    bare, proxied, routes, cpu = [], [], Counter(), server.cpu_seconds()
    for _ in range(_MISSES):
        sent = request(draw())
        for connection, times in zip(connections, (bare, proxied), strict=True):
            began = time.perf_counter()
            route = await connection.route_of(sent)
            times.append((time.perf_counter() - began) * 1e3)
        routes[route] += 1
    cpu = (server.cpu_seconds() - cpu) / _MISSES * 1e3
    for connection in connections:
        connection.close()
    assert routes.keys() <= {"cold", "text"}, routes
    added = [through - direct for through, direct in zip(proxied, bare, strict=True)]
    return (
        f"{median(added):.1f} ms (99th percentile {quantiles(added, n=100)[-1]:.1f}, server's CPU {cpu:.1f}) "
        f"to the upstream's {median(bare):.2f}; {routes['text']} of {_MISSES} got an example"
    )


async def replays(server: Process, constant: Process, sent: Iterator[bytes]) -> str:
    rounds: dict[Process, list[tuple[float, float]]] = {constant: [], server: []}
    for _ in range(_ROUNDS + 1):
        for process, route in (constant, "bare"), (server, "replay"):
            rounds[process].append(await _round(process, route, sent))
    (bare, bare_cpu), (rate, cpu) = (map(median, zip(*measured[1:], strict=True)) for measured in rounds.values())
    return (
        f"{rate:,.0f} against {bare:,.0f}, which is {rate / bare:.2f}, with {_CLIENTS} clients "
        f"(CPU for each: {cpu:.2f} ms against {bare_cpu:.2f})"
    )


async def _round(process: Process, route: str, sent: Iterator[bytes]) -> tuple[float, float]:
    """Replies a second, and the milliseconds of the process's CPU for each."""

    async def client() -> int:
        connection, count = await Connection().open(process), 0
        while time.perf_counter() < began + _ROUND_SECONDS:
            assert await connection.route_of(next(sent)) == route
            count += 1
        connection.close()
        return count

    began, cpu = time.perf_counter(), process.cpu_seconds()
    count = sum(await asyncio.gather(*(client() for _ in range(_CLIENTS))))
    return count / (time.perf_counter() - began), (process.cpu_seconds() - cpu) / count * 1e3
