"""Where a model runs and in which type, whether it fits there, and what about that place moves bits."""

import os
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch
from numpy.typing import NDArray

from ...domain.errors import ModelError
from ..limits import free_memory

# numpy has no bfloat16, so blocks carry every type as integers of its size.
BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
# transformers calls these in place of its own code, where they are installed.
_KERNEL_PACKAGES = ("causal-conv1d", "deep-gemm", "fla-core", "mamba-ssm", "triton")
_CPU_VARIABLES = ("MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "OMP_DYNAMIC", "OMP_THREAD_LIMIT", "TORCH_MKLDNN_MATMUL_MIN")
_ONEDNN_VARIABLES = ("MAX_CPU_ISA", "CPU_ISA_HINTS", "DEFAULT_FPMATH_MODE")
_GPU_VARIABLES = ("CUBLAS", "NVIDIA_TF32_OVERRIDE", "DISABLE_ADDMM_CUDA_LT", "PYTORCH_TUNABLEOP_ENABLED")
_VARIABLES = (
    *_CPU_VARIABLES,
    *(f"{library}_{name}" for library in ("ONEDNN", "DNNL") for name in _ONEDNN_VARIABLES),
    *_GPU_VARIABLES,
    "TRANSFORMERS_SDPA_FORCE_GQA",
)


def find_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    if not torch.cuda.is_available():
        raise ModelError(
            f"device is {name!r}, but torch {torch.__version__} finds no GPU. "
            "Use a machine with one and a CUDA build of torch, or leave device out."
        )
    index, count = int(name.partition(":")[2] or torch.cuda.current_device()), torch.cuda.device_count()
    if index >= count:
        raise ModelError(f"device is {name!r}, but the last GPU here is 'cuda:{count - 1}'. Choose one that exists.")
    return torch.device("cuda", index)


def choose_dtype(asked: str | None, saved: object, device: torch.device) -> torch.dtype:
    """The checkpoint's own type where the device has instructions for it. float32 holds either 16-bit type exactly."""
    if asked:
        dtype: torch.dtype = getattr(torch, asked)
        return dtype
    if saved == torch.bfloat16 and _has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if saved == torch.float16 and device.type == "cuda" else torch.float32


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    return free_memory()


def send(part: NDArray[Any] | torch.Tensor, device: torch.device) -> torch.Tensor:
    """A tensor of a block, on the device. One that is there already is not copied."""
    if isinstance(part, torch.Tensor):
        return part.to(device)
    # From pinned memory the copy runs while the next one is staged. torch reuses the page once it is done.
    staged = torch.empty(part.shape, dtype=BITS[part.itemsize], pin_memory=device.type == "cuda")
    staged.numpy()[...] = part
    return staged.to(device, non_blocking=True)


def fetch(tensor: torch.Tensor) -> NDArray[Any]:
    """A copy for a block."""
    return tensor.view(BITS[tensor.itemsize]).cpu().numpy().copy()


def tuned_kernels(device: torch.device) -> str:
    """An installed package whose kernels for recurrent layers are chosen by timing them in each process, or ""."""
    return next((name for name in ("fla-core", "mamba-ssm") if device.type == "cuda" and _version(name)), "")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error)


def describe(device: torch.device, threads: int) -> dict[str, object]:
    """The device's part of the fingerprint. The processor counts on a GPU too: it computes the rotary frequencies."""
    processor = {name: value for name, value in torch.cpu.get_capabilities().items() if not name.startswith("num_")}
    description: dict[str, object] = {
        "processor": [processor, torch.backends.cpu.get_cpu_capability()],
        "build": torch.__config__.show(),
        "versions": {name: _version(name) for name in ("torch", "transformers", *_KERNEL_PACKAGES)},
        "variables": {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)},
    }
    if device.type == "cpu":
        return description | {"threads": threads}
    card = torch.cuda.get_device_properties(device)
    cublas = [_version(f"nvidia-cublas{suffix}") for suffix in ("", "-cu12")]
    return description | {"gpu": [card.name, card.major, card.minor, card.multi_processor_count, cublas]}


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
