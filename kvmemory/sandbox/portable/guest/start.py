"""The guest's entry points. `prepare` is called once, and the image keeps the memory as it leaves it."""

import atexit
import gc
import importlib
import io
import json
import os
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from . import gaps, stand_ins

# componentize-py shows the standard library only during the build, and calls the image's folder /0. A run finds the
# library's copy in the same place, for reading.
_STANDARD, _LIBRARY = "/python", "/0/library"
# Any other module is compiled from its source by each run that imports it.
_PRELOADED = """
    array asyncio base64 bisect calendar cmath collections contextlib copy csv dataclasses datetime decimal enum
    fractions functools hashlib heapq itertools logging math numbers operator pathlib pprint queue random re statistics
    string struct textwrap threading time typing unicodedata unittest unittest.mock warnings encodings.utf_8_sig
"""


class _Line:
    """Both directions of the line to the run's other job. Latin-1 carries any bytes."""

    def __init__(self, host: ModuleType) -> None:
        self._host = host

    def readline(self) -> bytes:
        text: str = self._host.receive()
        return text.encode("latin-1")

    def write(self, data: bytes) -> None:
        self._host.send(data.decode("latin-1"))

    def flush(self) -> None:
        pass


def run(host: ModuleType, order: str) -> None:
    job = json.loads(order)
    os.chdir(job["folder"])
    os.environ.clear()
    os.environ.update(job["environment"])
    sys.argv[:] = job["arguments"]
    sys.modules["random"].seed()
    streams = {"stdin": _stream(0, "r"), "stdout": _stream(1, "w"), "stderr": _stream(2, "w", "backslashreplace")}
    for name, stream in streams.items():
        vars(sys).update({name: stream, f"__{name}__": stream})
    gaps.watch(host.lacks, job["own_folders"], job["is_on_windows"])
    status = _run_script(sys.argv[0])
    atexit._run_exitfuncs()  # noqa: SLF001 (the interpreter is dropped, and never shut down)
    sys.modules.pop("__main__", None)
    gc.collect()  # So that files which the code left open are flushed.
    for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
        if stream:
            with suppress(AttributeError, ValueError):  # The code has replaced or closed it.
                stream.flush()
    os._exit(status)


def _stream(number: int, mode: str, errors: str = "surrogateescape") -> Any:
    raw = io.FileIO(number, mode, closefd=False)
    buffer: Any = io.BufferedReader(raw) if mode == "r" else io.BufferedWriter(raw)
    return io.TextIOWrapper(buffer, "utf-8", errors, newline="\n", line_buffering=number == 2)


def _run_script(path: str) -> int:
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = path
    try:
        with io.FileIO(path) as file:
            code = compile(file.read().decode("utf-8-sig"), path, "exec", dont_inherit=True)
        exec(code, vars(main))
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException as error:
        traceback.print_exception(error)
        return 1
    return 0


def prepare(host: ModuleType) -> None:
    for source in Path(_STANDARD).rglob("*.py"):
        copy = _LIBRARY / source.relative_to(_STANDARD)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source.read_bytes())
    sys.path[:] = [_LIBRARY]
    sys.dont_write_bytecode = True
    for module in list(sys.modules.values()):
        if isinstance(getattr(module, "__path__", None), list):
            module.__path__ = [place.replace(_STANDARD, _LIBRARY, 1) for place in module.__path__]
    with io.FileIO("/0/users_python.json") as file:
        users_python = json.loads(file.read())
    for name in *_PRELOADED.split(), "pytest":
        importlib.import_module(name)
    for plugin in importlib.import_module("_pytest.config").default_plugins:
        importlib.import_module(f"_pytest.{plugin}")
    stand_ins.install(users_python)
    line = sys.modules["_kvmemory_line"] = ModuleType("_kvmemory_line")
    vars(line).update(incoming=_Line(host), outgoing=_Line(host))
    vars(os).update(_exit=lambda status: host.end(status % 256))  # WASI's own knows only success and failure.
    tempfile.tempdir = None
    sys.path_importer_cache.clear()
    sys.set_int_max_str_digits(0)
    gc.collect()
    gc.freeze()
