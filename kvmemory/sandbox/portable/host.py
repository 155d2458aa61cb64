"""Runs in a worker process. Each job is a new instance of the image, with a memory and folders of its own."""

import json
import os
import shutil
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from queue import SimpleQueue

import psutil
from wasmtime import Store, WasiConfig, WasmtimeError
from wasmtime.component import Component, Linker

from ..gauges import POLL_SECONDS, Gauges, Outcome, Plan
from ..workers import LastResult
from . import image
from .versions import as_the_users_python_reads

_ENDING_SECONDS = 0.2
_MOST_MEMORY_BYTES = 2**32


def run(plan: Plan) -> Outcome:
    try:
        runtime = _runtime(plan["image"])
    except WasmtimeError as error:  # It is damaged, or from another processor.
        return {"obstacle": f"its image could not be loaded ({_last_line(error)})", "is_stale": True}
    guests = [_Guest(runtime, job, plan, number) for number, job in enumerate(plan["jobs"])]
    for guest, other in zip(guests, reversed(guests), strict=True):
        guest.other = other
    # This also counts what a guest makes the host hold for it.
    process = psutil.Process()
    most = process.memory_info().rss + plan["memory_bytes"]
    gauges = Gauges(plan, [plan["root"]], lambda: "memory" if process.memory_info().rss > most else None)
    with gauges:
        for guest in guests:
            guest.start()
        exceeded = None
        while not exceeded and not guests[0].has_ended.wait(POLL_SECONDS):
            exceeded = gauges.passed()
        have_ended = not exceeded and guests[-1].has_ended.wait(_ENDING_SECONDS)
        outcome: Outcome = {"exit_code": guests[0].exit_code, "exceeded": exceeded or gauges.passed_at_the_end()}
    for guest in guests:
        outcome |= guest.trouble
    if not have_ended:
        raise LastResult(outcome)  # Only the end of the process stops a guest that sleeps.
    return outcome


class _Runtime:
    def __init__(self, folder: str) -> None:
        self.library = Path(folder, image.LIBRARY)
        self.engine = image.engine()
        compiled = Path(folder, image.COMPILED)
        if sys.platform == "win32":  # There a mapped file could not be replaced, and instances share no pages of it.
            self.component = Component.deserialize(self.engine, compiled.read_bytes())
        else:
            self.component = Component.deserialize_file(self.engine, str(compiled))
        self.linker = Linker(self.engine)
        self.linker.add_wasip2()  # A store that is granted no address can reach none.
        with self.linker.root() as imports:
            imports.add_func("send", lambda _, line: _calling().other.lines.put(line))
            imports.add_func("receive", lambda _: _calling().lines.get())
            imports.add_func("lacks", lambda _, what: _calling().stop_for_lack(what))
            imports.add_func("end", lambda _, status: _calling().stop(status))
        with suppress(OSError):
            os.utime(folder)  # An image that goes unused is removed.
        threading.stack_size(2 * image.STACK_BYTES)


_runtime = cache(_Runtime)


def _calling() -> "_Guest":
    guest = threading.current_thread()
    assert isinstance(guest, _Guest)
    return guest


class _Guest(threading.Thread):
    def __init__(self, runtime: _Runtime, job: Plan, plan: Plan, number: int) -> None:
        super().__init__(daemon=True)
        self._runtime = runtime
        self._job = job
        self._plan = plan
        self._own = Path(plan["root"], f"{number}.guest")
        self._has_stopped = False
        self.other = self
        self.lines: SimpleQueue[str] = SimpleQueue()
        self.has_ended = threading.Event()
        self.exit_code = 1
        self.trouble: Outcome = {}
        if job["code"]:
            code = Path(job["code"])
            code.write_bytes(as_the_users_python_reads(code.read_bytes().decode("utf-8-sig")).encode())
        self._wasi = self._system()

    def run(self) -> None:
        store = Store(self._runtime.engine)
        try:
            store.set_limits(memory_size=min(self._plan["memory_bytes"], _MOST_MEMORY_BYTES))
            store.set_wasi(self._wasi)
            start = self._runtime.linker.instantiate(store, self._runtime.component).get_func(store, "run")
            assert start
            start(store, json.dumps(self._order()))
        except Exception as error:
            if not self._has_stopped:
                self.trouble = _trouble(error)
        finally:
            store.close()  # Windows removes no folder that is open.
            self.other.lines.put("")
            self.has_ended.set()

    def stop(self, status: int) -> None:
        self._has_stopped, self.exit_code = True, status
        raise WasmtimeError("the guest has ended")

    def stop_for_lack(self, what: str) -> None:
        self.trouble = {"lacked": "".join(filter(str.isprintable, what[:200]))}
        self.stop(1)

    def _order(self) -> Plan:
        root = self._plan["root"]
        arguments = [_inside(text) if PurePath(text).is_absolute() else text for text in self._job["arguments"]]
        home = _inside(self._plan["folders"][1])
        return {
            "arguments": arguments,
            "folder": _inside(self._plan["folders"][0]),
            "environment": self._job["environment"] | {"HOME": home, "TMPDIR": home},
            "own_folders": [_inside(path) for path in (root, *self._job["readable"])],
            "is_on_windows": sys.platform == "win32",
        }

    def _system(self) -> WasiConfig:
        wasi = WasiConfig()
        wasi.stdout_file, wasi.stderr_file = self._job["streams"]
        wasi.preopen_dir(str(self._runtime.library), f"/0/{image.LIBRARY}", fs_mutable=False)
        for folder in *self._plan["folders"], *self._job["writable"]:
            wasi.preopen_dir(folder, _inside(folder))
        devices = self._own / "dev"
        devices.mkdir(parents=True)
        (devices / "null").touch()
        wasi.preopen_dir(str(devices), "/dev")
        for folder, place in self._readable_folders().items():
            wasi.preopen_dir(str(place), _inside(str(folder)), fs_mutable=False)
        return wasi

    def _readable_folders(self) -> dict[Path, Path]:
        """WASI grants only folders, so single files are copied into one that stands in for their own."""
        readable = [Path(path) for path in self._job["readable"]]
        places = {path: path for path in readable if path.is_dir()}
        for file in [path for path in readable if path.is_file() and places.keys().isdisjoint(path.parents)]:
            place = places.setdefault(file.parent, self._own / str(len(places)))
            place.mkdir(exist_ok=True)
            shutil.copyfile(file, place / file.name)
        return places


def _inside(path: str) -> str:
    """The same, except on Windows, where C:\\data is /C:/data."""
    return "/" + PurePath(path).as_posix().lstrip("/")


def _trouble(error: Exception) -> Outcome:
    if "call stack exhausted" in str(error):
        return {"lacked": "a deeper stack"}
    return {"lacked": f"something whose absence stopped Python ({_last_line(error)})"}


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2].strip()[:200]
