"""torch's process-wide settings that move bits. They are held at fixed values for one job, and then given back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import _C

from ...domain.errors import ModelError
from .torch_thread import in_turn

T = TypeVar("T")
_TRIES = 3


@dataclass(frozen=True)
class _Setting:
    read: Callable[[], Any]
    write: Callable[[Any], Any]
    wanted: Any


def _flag(name: str, wanted: Any, setter: str = "") -> _Setting:
    # The public spellings wrap these, but some have no getter and one imports the compiler.
    read, write = getattr(_C, f"_get_{name}"), getattr(_C, f"_set_{setter or name}")
    return _Setting(read, (lambda values: write(*values)) if isinstance(wanted, tuple) else write, wanted)


def _full_precision(backend: str, *operations: str) -> list[_Setting]:
    """A level that is unset reads as the one above it, so the upper ones come first."""
    return [
        _Setting(
            partial(_C._get_fp32_precision_getter, backend, operation),  # noqa: SLF001 (torch's accessor by name)
            partial(_C._set_fp32_precision_setter, backend, operation),  # noqa: SLF001 (torch's accessor by name)
            "ieee",
        )
        for operation in ("all", *operations)
    ]


def _everywhere() -> list[_Setting]:
    return [
        _Setting(torch.get_default_dtype, torch.set_default_dtype, torch.float32),
        *_full_precision("generic"),
        _flag("flash_sdp_enabled", True, "sdp_use_flash"),
        _flag("math_sdp_enabled", True, "sdp_use_math"),
        _flag("math_sdp_allow_fp16_bf16_reduction", False),
    ]


def _on_cpu() -> list[_Setting]:
    return [
        *_full_precision("mkldnn", "matmul", "conv"),
        _flag("mkldnn_enabled", True),
        _flag("mkldnn_deterministic", False),
        _flag("cpu_allow_fp16_reduced_precision_reduction", False),
        _deterministic(False),
    ]


def _on_cuda() -> list[_Setting]:
    return [
        *_full_precision("cuda", "matmul", "conv"),
        _deterministic(True),
        _flag("deterministic_fill_uninitialized_memory", False),
        _flag("cublas_allow_bf16_reduced_precision_reduction", (True, True)),
        _flag("cublas_allow_fp16_reduced_precision_reduction", (True, True)),
        _flag("cublas_allow_fp16_accumulation", False),
        _flag("blas_preferred_backend", _C._BlasBackend.Cublas),  # noqa: SLF001 (torch's enum has no public name)
        _flag("cudnn_enabled", True),
        _flag("cudnn_benchmark", False),
        _flag("mem_efficient_sdp_enabled", True, "sdp_use_mem_efficient"),
        # cuDNN's attention builds a plan for each new length, which takes far longer than the pass.
        _flag("cudnn_sdp_enabled", False, "sdp_use_cudnn"),
        _flag("sdp_priority_order", [1, 2, 0, 3, 4]),
    ]


def _deterministic(wanted: bool) -> _Setting:
    """An operation without a deterministic kernel warns. A recurrent model that needs one is not grafted."""
    return _Setting(
        lambda: (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        lambda mode: _C._set_deterministic_algorithms(mode[0], warn_only=mode[1]),  # noqa: SLF001 (torch's flag)
        (wanted, wanted),
    )


@contextmanager
def refusing_chance() -> Iterator[None]:
    """Within a job, turns that warning into an error."""
    setting = _deterministic(True)
    enabled, warns = setting.read()
    setting.write((enabled, False))
    try:
        yield
    finally:
        setting.write((enabled, warns))


class Settings:
    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._threads = device, threads
        self._settings = _everywhere() + (_on_cuda() if device.type == "cuda" else _on_cpu())

    def run(self, work: Callable[[], T], *, repeatable: bool = False) -> T:
        """Work that is `repeatable` is done again if another thread moved a setting meanwhile."""
        callers_threads = torch.get_num_threads()
        for _ in range(_TRIES):
            result, undisturbed = in_turn(self._device, lambda: self._held(work, callers_threads))
            if undisturbed or not repeatable:
                return result
        raise ModelError(
            "Another thread keeps changing torch's global settings while the model runs, so its state would not be "
            "exact. Change them between calls."
        )

    def _held(self, work: Callable[[], T], callers_threads: int) -> tuple[T, bool]:
        changed = []
        try:
            for setting in self._settings:
                if (found := setting.read()) != setting.wanted:
                    changed.append((setting, found))
                    setting.write(setting.wanted)
            # Even to the same number: until a count is set, MKL chooses its own for each product.
            torch.set_num_threads(self._threads)
            if self._device.type == "cuda":
                torch.cuda.set_device(self._device)
            return work(), all(setting.read() == setting.wanted for setting in self._settings)
        finally:
            if callers_threads != self._threads:  # The last count that was set is the one that new threads start with.
                torch.set_num_threads(callers_threads)
            for setting, found in reversed(changed):
                if setting.read() == setting.wanted:
                    setting.write(found)
