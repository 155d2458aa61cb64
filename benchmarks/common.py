"""What the benchmarks share."""

import argparse
import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from kvmemory.util.cgroups import usable_cores


def parser(
    description: str | None, model: str | None = "HuggingFaceTB/SmolLM2-360M-Instruct"
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=model, required=model is None)
    parser.add_argument("--threads", type=int, default=usable_cores())
    return parser


def machine(*libraries: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    width = " with AVX-512" if any("avx512f" in line for line in lines) else ""
    return ", ".join([name + width, *(f"{each} {version(each)}" for each in libraries)])


def print_setting(options: argparse.Namespace) -> None:
    print(f"{options.model}, {options.threads} threads, {machine('numba', 'torch', 'transformers')}\n")


def timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    began = time.perf_counter()
    result = work(*arguments, **options)
    seconds = time.perf_counter() - began
    del result  # Freeing it is no part of the wait.
    return seconds
