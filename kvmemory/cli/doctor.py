"""The command that says what works on this machine."""

import os
import platform
import shutil
from dataclasses import dataclass, replace
from importlib.util import find_spec

import click

from ..domain.errors import KVMemoryError
from ..sandbox import Limits, Unavailable, run_python
from ..sandbox.kernel import landlock
from ..sandbox.limits import CHOICE, obstacle
from ..store.location import folder_at, is_fleet
from ..util.cgroups import usable_cores
from . import display, options

_EXTRAS = {
    "embeddings": "onnxruntime",
    "fleet": "psycopg",
    "grid": "torch",
    "langchain": "langchain",
    "llamaindex": "llama_index",
    "openai": "openai",
}


@dataclass(frozen=True)
class Diagnosis:
    system: str
    sandbox: str
    why: str
    # Where the verifier Command runs, or "refuses".
    command: str
    kernels: str
    lacks: list[str]


@click.command()
@click.option("--store", default="agent-memory", envvar="KVMEMORY_STORE", help="The folder that must be writable.")
@options.json_flag
def doctor(store: str, json: bool) -> None:
    """Say which sandbox is in use and why, which kernels the processor gets, and what this machine lacks.

    It runs a tiny program in that sandbox, which builds the portable one if need be. It does not open the store.
    """
    limits = Limits.of({})
    try:
        command: str = Limits.of({}, needs_processes=True).sandbox
        refusals = []
    except KVMemoryError as error:
        command, refusals = "refuses", [f"A sandbox for Command. {error}"]
    lacks = [*_sandbox_lacks(limits), *refusals, *_other_lacks(store)]
    system = f"{platform.system()} {platform.release()} on {platform.machine()}, Python {platform.python_version()}"
    found = Diagnosis(system, limits.sandbox, _why(limits), command, _kernels(), lacks)
    if json:
        display.as_json(found)
    else:
        display.facts((vars(found) | {"lacks": "\n".join(lacks) or "nothing"}).items())


def _why(limits: Limits) -> str:
    if limits.chosen:
        return f"{CHOICE} says so"
    if obstacle():
        return f"the kernel cannot isolate: {obstacle()}"
    if limits.sandbox == "portable":
        return "on macOS only Command uses the system's sandbox, which can leave processes behind"
    return f"a trial program started under Landlock version {landlock.version()} and seccomp, and was confined"


def _sandbox_lacks(limits: Limits) -> list[str]:
    lacks = []
    try:
        run = run_python("print(6 * 7)", replace(limits, fallback=None))
        if run.output != "42\n":
            lacks.append(f"A working sandbox: a trial program failed ({run.exceeded or run.last_error}).")
    except Unavailable as error:
        lacks.append(f"A working sandbox: {error}.")
    if limits.sandbox == "portable":
        lacks.append("Installed packages, threads and processes in the sandbox. Code that needs them is undecided.")
    elif landlock.version() == 1:
        lacks.append("Renaming or linking a file into another folder in the sandbox, which takes Linux 5.19.")
    if not limits.isolated:
        lacks.append("Isolation of what the portable sandbox cannot run, since you have opted out of that.")
    return lacks


def _other_lacks(store: str) -> list[str]:
    lacks = [] if shutil.which("git") else ["git, with which Command applies patches."]
    extras = [extra for extra, module in _EXTRAS.items() if not find_spec(module)]
    if extras:
        lacks.append(f"The optional extras {', '.join(extras)}.")
    if not is_fleet(store):
        folder = folder_at(store)
        nearest = next(place for place in (folder, *folder.parents) if os.access(place, os.F_OK))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            lacks.append(f"A writable folder for the store {folder}.")
    return lacks


def _kernels() -> str:
    from numba import config
    from numba.core.codegen import get_host_cpu_features

    from ..engine.ordered.processors import missing_instructions

    missing = missing_instructions()
    if missing:
        return f"none: this processor lacks {' and '.join(missing)}, so a local model needs the extra grid"
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    is_arm = platform.machine().lower() in ("arm64", "aarch64")
    width = "NEON" if is_arm else "AVX-512" if "+avx512f" in features else "AVX2"
    return f"{width}, on {usable_cores()} cores"
