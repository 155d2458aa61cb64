"""Many clients on a server over PostgreSQL, while the upstream and then the database are killed and started again.

All clients ask the same tasks, each in its own namespace, in both protocols, streamed and not. The upstream writes into
each answer who asked, so one that crosses over shows. An answer is acknowledged if its reply names an entry.
"""

import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import aiohttp

from kvmemory import Memory

from .processes import KEY, Process, server

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts"))
import servers

_OUTAGE_SECONDS = 5
_SHARE_OF_NEW_TASKS = 0.2
_PARTS = 10
_PHASES = "up", "upstream down", "database down", "up again"


@dataclass
class Tally:
    # One of `_PHASES`. The second after a restart still counts as down.
    phase: str = "up"
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    seconds: dict[str, list[float]] = field(default_factory=lambda: {phase: [] for phase in _PHASES})
    crossed: int = 0
    # The answers, by namespace and entry.
    acknowledged: dict[tuple[str, str], str] = field(default_factory=dict)


def read_reply(raw: str, is_stream: bool) -> tuple[str, dict | None]:
    """Its text and its field `kvmemory`, in either protocol. A stream that has broken off has no such field."""
    lines = [line.removeprefix("data: ") for line in raw.splitlines() if line.startswith("data: {")]
    text, facts = "", None
    for value in map(json.loads, lines if is_stream else [raw]):
        for choice in value.get("choices", ()):
            text += choice.get("delta", choice.get("message")).get("content") or ""
        text += "".join(part.get("text", "") for part in [*value.get("content", ()), value.get("delta", {})])
        facts = value.get("kvmemory", facts)
    return text, facts


async def client(session: aiohttp.ClientSession, url: str, name: str, until: float, tally: Tally) -> None:
    rng, known = random.Random(name), 0
    while time.monotonic() < until:
        known += (is_new := not known or rng.random() < _SHARE_OF_NEW_TASKS)
        number = known if is_new else rng.randint(1, known)
        task, is_stream = f"What became of order {number}?", rng.random() < 0.5
        body = {"model": "mock", "max_tokens": 100, "stream": is_stream, "metadata": {"user_id": name}}
        body |= {"messages": [{"role": "user", "content": task}], "kvmemory": {"namespace": name}}
        phase, began = tally.phase, time.monotonic()
        async with session.post(url + rng.choice(["/chat/completions", "/messages"]), json=body) as response:
            raw = await response.text()
        phase = phase if phase.endswith("down") else tally.phase
        tally.seconds[phase].append(time.monotonic() - began)
        text, facts = read_reply(raw, is_stream) if response.status == 200 else ("", None)
        tally.outcomes[phase, facts["route"] if facts else f"error {response.status}"] += 1
        if facts is None:
            await asyncio.sleep(0.2)
            continue
        tally.crossed += not text.startswith(f"<{name}> [{task}] ")
        if facts["entry_id"]:
            tally.acknowledged[name, facts["entry_id"]] = text


async def restarts(tally: Tally, upstream: Process, database: servers.Server, pause: float) -> None:
    for name, stop, start in ("upstream", upstream.kill, upstream.start), ("database", database.stop, database.start):
        await asyncio.sleep(pause)
        tally.phase = f"{name} down"
        await asyncio.to_thread(stop)
        await asyncio.sleep(_OUTAGE_SECONDS)
        await asyncio.to_thread(start)
        await asyncio.sleep(1)
        tally.phase = "up" if name == "upstream" else "up again"


async def sizes_of(process: Process, seconds: float) -> list[float]:
    """Its median resident size in each tenth of the run."""
    sizes = []
    for _ in range(_PARTS * 10):
        await asyncio.sleep(seconds / _PARTS / 10)
        sizes.append(process.megabytes())
    return [median(sizes[start : start + 10]) for start in range(0, len(sizes), 10)]


async def drive(served: Process, upstream: Process, database: servers.Server, clients: int, seconds: float):
    tally, until = Tally(), time.monotonic() + seconds
    headers = {"x-api-key": KEY}
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        sizes, *_ = await asyncio.gather(
            sizes_of(served, seconds),
            restarts(tally, upstream, database, seconds / 5),
            *(client(session, served.url, f"client-{number}", until, tally) for number in range(clients)),
        )
    return tally, sizes


def count_lost(url: str, tally: Tally) -> int:
    with Memory(url) as memory:
        names = {name for name, _ in tally.acknowledged}
        stored = {(name, entry.id): entry for name in names for entry in memory.using(f"default/{name}").entries()}
    return sum(key not in stored or stored[key].solution != text for key, text in tally.acknowledged.items())


def soak(clients: int, seconds: float) -> bool:
    if "PostgreSQL" in servers.missing():
        sys.exit("The soak needs PostgreSQL: python3 scripts/servers.py --install")
    with tempfile.TemporaryDirectory(prefix="kvmemory-soak-") as folder:
        Path(folder).chmod(0o711)
        (config := Path(folder, "server.toml")).write_text('[verifier]\nname = "load.peers:verifier"\n')
        fleet = servers.Servers(Path(folder))
        try:
            fleet.database.start()
            with (
                Process("load.peers", "upstream") as upstream,
                server(fleet.url, upstream, "--config", config) as served,
            ):
                tally, sizes = asyncio.run(drive(served, upstream, fleet.database, clients, seconds))
            lost = count_lost(fleet.url, tally)
        finally:
            fleet.database.stop()
    print(f"| {clients} clients for {seconds:g} s | {tally.outcomes.total():,} requests |")
    for phase in _PHASES:
        counts = sorted((outcome, count) for (when, outcome), count in tally.outcomes.items() if when == phase)
        replies, waits = ", ".join(f"{count:,} {outcome}" for outcome, count in counts), tally.seconds[phase] or [0]
        print(f"| Replies, {phase} | {replies}; median {median(waits):.2f} s, longest {max(waits):.1f} s |")
    print(f"| Acknowledged answers that were lost | {lost} of {len(tally.acknowledged):,} |")
    print(f"| Replies that crossed over | {tally.crossed} |")
    print(f"| The server's MB in each tenth of the run | {', '.join(f'{size:.0f}' for size in sizes)} |")
    return bool(tally.acknowledged and tally.seconds["up again"]) and not lost and not tally.crossed
