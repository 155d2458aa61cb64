"""Starts the server and its peers on loopback, each in a process of its own."""

import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Self

import psutil

KEY = secrets.token_urlsafe()


class Process:
    """`python -m MODULE ARGUMENTS... PORT`, which can be killed and started again on its port."""

    def __init__(self, *arguments: object) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self._command = [sys.executable, "-m", *map(str, arguments), str(self.port)]

    def start(self) -> None:
        own = {name: value for name, value in os.environ.items() if name not in ("KVMEMORY_API_KEY", "KVMEMORY_BLOCKS")}
        self._process = psutil.Popen(
            self._command,
            cwd=Path(__file__).parent.parent,
            env=own | {"KVMEMORY_SERVER_KEY": KEY},
            stdout=subprocess.DEVNULL,
        )
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            if self._process.poll() is not None:
                sys.exit(f"{self._command[2]} did not start.")
            time.sleep(0.05)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def cpu_seconds(self) -> float:
        return sum(self._process.cpu_times()[:2])

    def megabytes(self) -> float:
        return self._process.memory_info().rss / 1e6

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.wait()


def server(store: object, upstream: Process, *flags: object) -> Process:
    return Process(
        "kvmemory", "serve", "--store", store, "--model", "mock", "--base-url", upstream.url, *flags, "--port"
    )
