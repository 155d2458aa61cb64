"""The guest's image: CPython, started and compiled for this processor. It is built on first need, and kept."""

import atexit
import itertools
import json
import math
import os
import platform
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from ...util.digest import digest
from ...util.files import remove_tree
from ...util.progress import working
from ..workers import Unfinished, Workers

if TYPE_CHECKING:
    from wasmtime import Engine

COMPILED, LIBRARY = "python.cwasm", "library"
STACK_BYTES = 2**24

_GUEST = Path(__file__).with_name("guest")
_WORLD = """
package kvmemory:sandbox;
world guest {
    import send: func(line: string);
    import receive: func() -> string;
    import lacks: func(what: string);
    import end: func(status: u8);
    export run: func(order: string);
}
"""
_APP = """
import wit_world
from _kvmemory_guest import start

class WitWorld(wit_world.WitWorld):
    def run(self, order):
        start.run(wit_world, order)

start.prepare(wit_world)
"""
# pytest and what it imports, which are all plain Python.
_PACKAGES = "pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"
_BUILD_SECONDS = 1800
_UNUSED_SECONDS = 30 * 86400

_builders = Workers("kvmemory.sandbox.portable.image:build")
# A build takes too long to be tried again for each check.
_failures: dict[Path, str] = {}
_built_here: set[Path] = set()


def built() -> Path:
    """Its folder."""
    folder = _shelf() / _name()
    if not (folder / COMPILED).exists():
        from filelock import FileLock

        with working("Building the portable sandbox, once"), FileLock(_shelf() / "lock"):
            if not (folder / COMPILED).exists():
                _build_in_worker(folder)
    return folder


def rebuilt() -> Path:
    """For an image that cannot be loaded. One that this process has built would only come out the same."""
    folder = _shelf() / _name()
    if folder not in _built_here:
        with suppress(OSError):
            (folder / COMPILED).unlink()
    return built()


def _build_in_worker(folder: Path) -> None:
    if folder not in _failures:
        try:
            _remove_unused()
            _builders.call(_BUILD_SECONDS, str(folder))
            _built_here.add(folder)
        except Unfinished as error:
            _failures[folder] = f"could not be built in {folder}, as the build {error}"
        finally:
            _builders.close()
    if folder in _failures:
        raise Unfinished(_failures[folder])


@cache
def _shelf() -> Path:
    shelf = user_cache_path("kvmemory") / "portable"
    with suppress(OSError):
        shelf.mkdir(0o700, parents=True, exist_ok=True)
        if os.access(shelf, os.W_OK) or (shelf / _name() / COMPILED).exists():
            return shelf
    shelf, owner = Path(tempfile.mkdtemp(prefix="kvmemory-image-")), os.getpid()
    atexit.register(lambda: remove_tree(shelf) if os.getpid() == owner else None)
    return shelf


@cache
def _name() -> str:
    try:
        versions = [metadata.version(package) for package in ("componentize-py", "wasmtime", "pytest")]
    except metadata.PackageNotFoundError as error:
        raise Unfinished(f"needs the package {error.name}, which is not installed") from None
    sources = [path.read_text("utf-8") for path in (Path(__file__), *sorted(_GUEST.glob("*.py")))]
    return digest([versions, sources, sys.platform, platform.machine(), sys.version_info[:2]])[:16]


def _remove_unused() -> None:
    for folder in _shelf().iterdir():
        if folder.is_dir() and time.time() - folder.stat().st_mtime > _UNUSED_SECONDS:
            remove_tree(folder)


def engine() -> "Engine":
    import wasmtime
    from wasmtime import _ffi

    config = wasmtime.Config()
    config.max_wasm_stack = STACK_BYTES
    # It may not be less than that, and the bindings have no property for it.
    _ffi.wasmtime_config_async_stack_size_set(config.ptr(), 2 * STACK_BYTES)
    return wasmtime.Engine(config)


def build(place: str) -> None:
    """Runs in a worker, whose environment has no secret that could get into the image."""
    from wasmtime.component import Component

    folder = Path(place)
    remove_tree(folder)
    library = folder / LIBRARY
    library.mkdir(parents=True)
    for name in _PACKAGES:
        spec = util.find_spec(name)
        assert spec and spec.origin, f"{name} is not installed"
        if spec.submodule_search_locations:
            shutil.copytree(Path(spec.origin).parent, library / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(spec.origin, library)
    started = _start_python(folder)
    unfinished = folder / "unfinished"
    with unfinished.open("wb") as file:
        file.write(Component.from_file(engine(), started).serialize())
        file.flush()
        os.fsync(file.fileno())
    started.unlink()
    unfinished.replace(folder / COMPILED)


def _start_python(folder: Path) -> Path:
    """componentize-py holds CPython. It runs the guest's imports, and saves the memory as it is then."""
    import componentize_py  # type: ignore[import-untyped]

    shutil.copytree(_GUEST, folder / "_kvmemory_guest", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "_kvmemory_app.py").write_text(_APP)
    (folder / "guest.wit").write_text(_WORLD)
    names = {module.__name__: dir(module) for module in (itertools, math)}
    users_python = {"version": sys.version_info[:2], "maxsize": sys.maxsize, "names": names}
    (folder / "users_python.json").write_text(json.dumps(users_python))
    # Without one, it would start other programs to look for installed packages.
    (folder / "environment" / "lib" / "site-packages").mkdir(parents=True)
    os.environ["VIRTUAL_ENV"] = str(folder / "environment")
    os.environ.update(dict.fromkeys(("TMPDIR", "TMP"), str(folder.parent)))
    started = folder / "python.wasm"
    world = "-d", str(folder / "guest.wit"), "-w", "guest"
    sys.argv[1:] = ["-q", *world, "componentize", "_kvmemory_app", "-p", str(folder), "-o", str(started)]
    componentize_py.script()
    return started
