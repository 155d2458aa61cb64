"""Attention kernels. With grouped heads, they do not copy the keys and values once for each head of a group."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from .buffers import Stack

FOLDED = "kvmemory_folded_sdpa"


def folded(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor | None, scale: float | None
) -> torch.Tensor:
    """A group's heads become more rows of one head. Takes [1, heads, rows, size], and gives [1, rows, heads, size]."""
    _, heads, rows, size = query.shape
    group = heads // keys.shape[1]
    if mask is not None and rows > 1 and group > 1:
        mask = mask.repeat(1, 1, group, 1)
    query = query.reshape(1, -1, group * rows, size)
    mixed = torch.nn.functional.scaled_dot_product_attention(query, keys, values, mask, scale=scale)
    return mixed.reshape(1, heads, rows, -1).transpose(1, 2).contiguous()


def masked(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, window: int | None, scale: float | None
) -> torch.Tensor:
    """Causal attention for the last tokens of those that have keys. All four tensors are [1, tokens, heads, size]."""
    rows, length, mask = query.shape[1], keys.shape[1], None
    if rows > 1:
        mask = torch.ones(1, 1, rows, length, dtype=torch.bool, device=keys.device).tril(length - rows)
        mask = mask.triu(length - rows - window + 1) if window else mask
    return folded(query.transpose(1, 2), keys.transpose(1, 2), values.transpose(1, 2), mask, scale)


def flash(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, window: int | None, scale: float | None
) -> torch.Tensor:
    """As `masked`. torch's public function has no window, and aligns its causal mask with the first key."""
    rows, length = query.shape[1], keys.shape[1]
    reach = {"window_size_left": window - 1, "window_size_right": 0} if window and length > window else {}
    kernel = torch.ops.aten._flash_attention_forward.default  # noqa: SLF001 (the docstring says why)
    mixed: torch.Tensor = kernel(
        query, keys, values, None, None, rows, length, 0.0, rows > 1, False, scale=scale, **reach
    )[0]
    return mixed


def has_flash(stack: Stack, device: torch.device) -> bool:
    """Tries the kernel: it exists only for some builds, cards, types and head sizes, and torch keeps it private."""
    noise = torch.Generator().manual_seed(0)
    query, keys, values = (
        torch.randn(1, tokens, heads, stack.size, generator=noise).to(device, stack.dtype)
        for tokens, heads in ((3, 4), (7, 2), (7, 2))
    )
    cases = [(query, keys, values, None), (query, keys, values, 5), (query[:, 2:], keys, values, None)]
    try:
        return all(torch.allclose(flash(*case, 0.05), masked(*case, 0.05), atol=0.03) for case in cases)
    except RuntimeError:
        return False


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    rows, mask = query.shape[2], attention_mask
    # Without a mask, several rows are causal by a flag, which folding would defeat.
    alike = rows == 1 if mask is None else mask.shape[:3] == (1, 1, rows)
    plain = all(options.get(name) is None for name in ("position_bias", "softcap"))
    if alike and plain and len(query) == 1 and key.shape[1] == value.shape[1] < query.shape[1]:
        return folded(query, key, value, mask, options.get("scaling")), None
    return sdpa_attention_forward(module, query, key, value, mask, **options)


def fold_attention(model: Any) -> None:
    """Leaves alone a model that needs, or is written for, another kernel."""
    if kernel_name(model.config) == "sdpa" and model.is_backend_compatible():
        model.set_attn_implementation(FOLDED)


AttentionInterface.register(FOLDED, _attend)
AttentionMaskInterface.register(FOLDED, sdpa_mask)


def kernel_name(config: Any) -> str:
    """The attention kernel that a loaded model uses."""
    name: str = config._attn_implementation  # noqa: SLF001 (transformers has a public setter, and no getter)
    return name
