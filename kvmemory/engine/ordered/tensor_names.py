"""Which tensors a checkpoint has for a spec, and what transformers calls them."""

import math
from dataclasses import dataclass

from ..weights import Weights
from .spec import Spec

Shapes = dict[str, tuple[int, ...]]

# The tensors that make up each matrix of a layer, in the order in which a pass reads them.
MATRIX_PARTS = {
    "query_key_value": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "output": ("self_attn.o_proj",),
    "gate_up": ("mlp.gate_proj", "mlp.up_proj"),
    "down": ("mlp.down_proj",),
}
_VISION = tuple(root + part for root in ("", "model.") for part in ("vision_tower.", "multi_modal_projector."))


def gain_names(spec: Spec) -> dict[str, str]:
    names = {"attention_gain": "input_layernorm", "mlp_gain": "post_attention_layernorm"}
    if spec.head_norms:
        names |= {"query_gain": "self_attn.q_norm", "key_gain": "self_attn.k_norm"}
    if spec.gemma:
        names |= {
            "attended_gain": "post_attention_layernorm",
            "mlp_gain": "pre_feedforward_layernorm",
            "mlp_output_gain": "post_feedforward_layernorm",
        }
    return names


def parameters(spec: Spec) -> int:
    """Known from the config alone, and so before the weights are downloaded."""
    layer = sum(math.prod(shape) for shape in _layer_shapes(spec).values())
    return spec.layers * layer + (1 if spec.tied else 2) * spec.vocabulary * spec.hidden


@dataclass(frozen=True)
class TensorNames:
    body: str
    embedding: str
    head: str
    shapes: Shapes


def find_names(spec: Spec, weights: Weights) -> TensorNames:
    """Raises unless the checkpoint has exactly the tensors that the spec needs."""
    body, head = "model", "lm_head"
    if spec.multimodal and "model.language_model.norm.weight" in weights:
        body = "model.language_model"
    elif spec.multimodal:
        body, head = "language_model.model", "language_model.lm_head"
    embedding = f"{body}.embed_tokens"
    # As in transformers, either of two tied tensors may be left out, and if both are there each is used.
    if spec.tied and f"{head}.weight" not in weights:
        head = embedding
    elif spec.tied and f"{embedding}.weight" not in weights:
        embedding = head
    layer = _layer_shapes(spec)
    shapes: Shapes = {}
    for index in range(spec.layers):
        shapes |= {f"{body}.layers.{index}.{name}": shape for name, shape in layer.items()}
    shapes[f"{body}.norm.weight"] = (spec.hidden,)
    shapes[f"{embedding}.weight"] = shapes[f"{head}.weight"] = (spec.vocabulary, spec.hidden)
    weights.expect(shapes, _VISION if spec.multimodal else ())
    return TensorNames(body, embedding, head, shapes)


def _layer_shapes(spec: Spec) -> Shapes:
    queries = spec.heads * spec.head_size
    keys = spec.groups * spec.head_size
    input_bias = spec.attention_bias or spec.input_bias
    matrices = {
        "self_attn.q_proj": (queries, spec.hidden, input_bias),
        "self_attn.k_proj": (keys, spec.hidden, input_bias),
        "self_attn.v_proj": (keys, spec.hidden, input_bias),
        "self_attn.o_proj": (spec.hidden, queries, spec.attention_bias),
        "mlp.gate_proj": (spec.intermediate, spec.hidden, spec.mlp_bias),
        "mlp.up_proj": (spec.intermediate, spec.hidden, spec.mlp_bias),
        "mlp.down_proj": (spec.hidden, spec.intermediate, spec.mlp_bias),
    }
    shapes: Shapes = {
        f"{name}.weight": (spec.head_size if name.startswith("self_attn") else spec.hidden,)
        for name in gain_names(spec).values()
    }
    for name, (outputs, inputs, biased) in matrices.items():
        shapes[f"{name}.weight"] = (outputs, inputs)
        if biased:
            shapes[f"{name}.bias"] = (outputs,)
    return shapes
