"""Sends float32 matrix products on x86 to oneDNN. torch's own choice, MKL, is slow on few rows and on AMD's chips."""

import platform
from functools import partial
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

# Below this many weights, calling oneDNN costs more than it saves.
_SMALLEST = 2**16


def use_onednn(model: Any) -> None:
    if platform.machine().lower() not in ("x86_64", "amd64") or not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return
    for module in model.modules():
        if type(module) not in (torch.nn.Linear, Conv1D):
            continue
        weight = module.weight
        if weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _SMALLEST:
            if type(module) is Conv1D:  # GPT-2's layers keep their weights transposed.
                weight = weight.data.T.contiguous()
                module.weight.data = weight.T
            module.forward = partial(_linear, weight, module.bias)


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, rows: torch.Tensor) -> torch.Tensor:
    if not rows.numel():  # An expert that no token chose.
        return torch.nn.functional.linear(rows, weight, bias)
    linear = torch.ops.mkldnn._linear_pointwise.default  # noqa: SLF001 (torch's only way to it for dense tensors)
    product: torch.Tensor = linear(rows, weight, bias, "none", [], "")
    return product
