"""A GGUF's tensors under the names, and with the order of rows, that transformers gives them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ordered.layers import Layer, layers_of
from ..ordered.spec import Spec
from ..weights import FLOAT_TYPES, Stored, Weights
from .model import GgufModel

ROTARY_DIVISORS = "rope_freqs.weight"
_TYPES = (*FLOAT_TYPES, "Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K")
TYPE_ADVICE = f"Use a file whose types are among {', '.join(_TYPES)}, such as a Q4_K_M or a Q8_0."
# Ollama keeps the encoders for images and sound, and the layers that guess ahead, in the same file.
_UNUSED = ("v.", "mm.", "a.", "model.vision_tower.", "mtp.")

_OUTSIDE_LAYERS = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "per_layer_token_embd": "model.embed_tokens_per_layer",
    "per_layer_model_proj": "model.per_layer_model_projection",
    "per_layer_proj_norm": "model.per_layer_projection_norm",
}
_IN_LAYERS = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_IN_GEMMAS_LAYERS = _IN_LAYERS | {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
}
_IN_HYBRID_LAYERS = _IN_LAYERS | {
    "post_attention_norm": "post_attention_layernorm",
    "attn_qkv": "linear_attn.in_proj_qkv",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_norm": "linear_attn.norm",
    "ssm_out": "linear_attn.out_proj",
}
# Those that transformers calls neither a weight nor a bias.
_BARE = {
    "ssm_a": "linear_attn.A_log",
    "ssm_dt.bias": "linear_attn.dt_bias",
    "layer_output_scale.weight": "layer_scalar",
}


class GgufWeights(Weights):
    _DESCRIPTION = "the metadata"
    _MATRIX_TYPES = _TYPES
    _TYPE_ADVICE = TYPE_ADVICE

    def __init__(self, model: GgufModel, spec: Spec) -> None:
        self._file_names = {ROTARY_DIVISORS: ROTARY_DIVISORS} | _file_names(spec)
        names = {file_name: name for name, file_name in self._file_names.items()}
        tensors = {}
        for file_name, stored in _parted(_hybrids_tensors(model, spec) if spec.delta else model.tensors, spec).items():
            if file_name in names:
                tensors[names[file_name]] = stored
            elif not ((spec.gemma or spec.delta) and file_name.startswith(_UNUSED)):
                raise model.damaged("the weights", f"the metadata has no place for {file_name}")
        super().__init__(model, model.versions, tensors)
        self._head_size = spec.head_size
        self._is_llama = model.metadata["general.architecture"] == "llama"

    def expect(self, shapes: dict[str, tuple[int, ...]], unused: tuple[str, ...] = ()) -> None:
        super().expect(shapes, (*unused, ROTARY_DIVISORS))

    def read(self, name: str) -> NDArray[Any]:
        values = super().read(name)
        return self._in_halves(values) if self._is_paired(name) else values

    def rows(self, name: str, count: int) -> Iterator[NDArray[np.uint8]]:
        if not self._is_paired(name):
            yield from super().rows(name, count)
            return
        # Rows move within a head, so whole heads are read, and those beyond a piece wait for the next.
        waiting = None
        for heads in super().rows(name, -(-count // self._head_size) * self._head_size):
            ordered = self._in_halves(heads)
            waiting = ordered if waiting is None else np.concatenate([waiting, ordered])
            while len(waiting) >= count:
                yield waiting[:count]
                waiting = waiting[count:]
        if waiting is not None and len(waiting):
            yield waiting

    def _shown(self, name: str) -> str:
        return self._file_names.get(name, name)

    def _is_paired(self, name: str) -> bool:
        return self._is_llama and re.search(r"\.[qk]_proj\.", name) is not None

    def _in_halves(self, rows: NDArray[Any]) -> NDArray[Any]:
        """A Llama's file puts the two rows that turn together side by side, and transformers half a head apart."""
        pairs = rows.reshape(-1, self._head_size // 2, 2, *rows.shape[1:])
        return pairs.swapaxes(1, 2).copy().reshape(rows.shape)


def _hybrids_tensors(model: GgufModel, spec: Spec) -> dict[str, Stored]:
    """Without the layers that guess ahead."""
    guessing = tuple(f"blk.{index}." for index in range(spec.layers, model.metadata["qwen35.block_count"]))
    tensors = {}
    for name, stored in model.tensors.items():
        if name.startswith(guessing):
            continue
        if name.endswith(".ssm_conv1d.weight") and len(stored.shape) == 2:
            tensors[name] = replace(stored, shape=(stored.shape[0], 1, stored.shape[1]))
        elif name.endswith(".ssm_dt"):  # Ollama's name for it.
            tensors[f"{name}.bias"] = stored
        else:
            tensors[name] = stored
    return tensors


def _parted(tensors: dict[str, Stored], spec: Spec) -> dict[str, Stored]:
    """A file may join matrices that have the same input, and their biases."""
    tensors = dict(tensors)
    for number, layer in enumerate(layers_of(spec)):
        for (joined, parts), end in product(_joinable(spec, layer).items(), ("weight", "bias")):
            name, outputs = f"blk.{number}.{joined}.{end}", sum(parts.values())
            if name not in tensors or tensors[name].shape[0] != outputs:
                continue
            stored = tensors.pop(name)
            start, row_bytes = stored.start, (stored.end - stored.start) // outputs
            for part, rows in parts.items():
                shape, cut = (rows, *stored.shape[1:]), start + rows * row_bytes
                tensors[f"blk.{number}.{part}.{end}"] = replace(stored, shape=shape, start=start, end=cut)
                start = cut
    return tensors


def _joinable(spec: Spec, layer: Layer) -> dict[str, dict[str, int]]:
    """For each name of a joined tensor, the rows of each of its parts."""
    delta = spec.delta
    if delta and layer.is_delta:
        return {
            "attn_qkv_gate": {"attn_qkv": delta.channels, "attn_gate": delta.values},
            "ssm_beta_alpha": {"ssm_beta": delta.value_heads, "ssm_alpha": delta.value_heads},
        }
    queries, keys = spec.heads * layer.head_size, layer.groups * layer.head_size
    return {"attn_qkv": {"attn_q": 2 * queries if delta else queries, "attn_k": keys, "attn_v": keys}}


def _file_names(spec: Spec) -> dict[str, str]:
    """llama.cpp's name for each of transformers'."""
    modules = {module: short for short, module in _OUTSIDE_LAYERS.items()}
    in_layers = _IN_GEMMAS_LAYERS if spec.gemma else _IN_HYBRID_LAYERS if spec.delta else _IN_LAYERS
    bare: dict[str, str] = {}
    for index in range(spec.layers):
        modules |= {f"model.layers.{index}.{module}": f"blk.{index}.{short}" for short, module in in_layers.items()}
        bare |= {f"model.layers.{index}.{name}": f"blk.{index}.{short}" for short, name in _BARE.items()}
    return bare | {
        f"{module}.{end}": f"{short}.{end}" for module, short in modules.items() for end in ("weight", "bias")
    }
