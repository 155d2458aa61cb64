"""Which tensors a checkpoint has for a spec, and what transformers calls them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..weights import Weights
from .layers import Layer, layers_of
from .spec import Spec

Shapes = dict[str, tuple[int, ...]]

# Gemma 4's embedding for each layer, the matrix that makes another of the main embedding, and the latter's norm.
LAYER_EMBEDDING, LAYER_PROJECTION = "embed_tokens_per_layer", "per_layer_model_projection"
LAYER_PROJECTION_NORM = "per_layer_projection_norm"
# What a prompt of text never reaches.
_ENCODERS = ("vision_tower", "multi_modal_projector", "visual", "audio_tower", "embed_vision", "embed_audio")
_OTHER_SENSES = tuple(f"{root}{part}." for root in ("", "model.") for part in (*_ENCODERS, "vision_embedder"))
# Qwen 3.5's layers for guessing ahead.
_GUESSING = ("mtp.", "model.mtp.")


class Part(NamedTuple):
    name: str
    # Qwen 3.5 has each head's queries and then its gates in one tensor. A part takes the first halves, or the second.
    half: int | None = None


def matrix_parts(spec: Spec, layer: Layer) -> dict[str, list[Part]]:
    """The tensors that make up each matrix of a layer, in the order in which a pass reads them."""
    query, key, value, output = (Part(f"self_attn.{letter}_proj") for letter in "qkvo")
    if layer.is_delta:
        inputs = [Part(f"linear_attn.in_proj_{name}") for name in ("qkv", "z", "b", "a")]
        output = Part("linear_attn.out_proj")
    elif spec.delta:
        inputs = [Part(query.name, 0), key, value, Part(query.name, 1)]
    elif layer.is_shared:
        inputs = [query]
    else:
        inputs = [query, key, key if spec.gemma4 and spec.gemma4.keys_as_values and not layer.window else value]
    parts = {
        "query_key_value": inputs,
        "output": [output],
        "gate_up": [Part("mlp.gate_proj"), Part("mlp.up_proj")],
        "down": [Part("mlp.down_proj")],
    }
    if spec.layer_input:
        parts |= {"input_gate": [Part("per_layer_input_gate")], "input_output": [Part("per_layer_projection")]}
    return parts


def gain_names(spec: Spec, layer: Layer) -> dict[str, str]:
    names = {"attention_gain": "input_layernorm", "mlp_gain": "post_attention_layernorm"}
    if spec.head_norms and not layer.is_delta:
        names["query_gain"] = "self_attn.q_norm"
        if not layer.is_shared:
            names["key_gain"] = "self_attn.k_norm"
    if spec.gemma:
        names |= {
            "attended_gain": "post_attention_layernorm",
            "mlp_gain": "pre_feedforward_layernorm",
            "mlp_output_gain": "post_feedforward_layernorm",
        }
    if spec.layer_input:
        names["input_output_gain"] = "post_per_layer_input_norm"
    return names


def parameters(spec: Spec) -> int:
    """Known from the config alone, and so before the weights are downloaded."""
    body = sum(math.prod(shape) for shape in _body_shapes(spec).values())
    return body + (1 if spec.tied else 2) * spec.vocabulary * spec.hidden


@dataclass(frozen=True)
class TensorNames:
    body: str
    embedding: str
    head: str
    shapes: Shapes


def find_names(spec: Spec, weights: Weights) -> TensorNames:
    """Raises unless the checkpoint has exactly the tensors that the spec needs."""
    body, head = "model", "lm_head"
    if (spec.multimodal or spec.delta) and "model.language_model.norm.weight" in weights:
        body = "model.language_model"
    elif spec.multimodal and "model.norm.weight" not in weights:
        body, head = "language_model.model", "language_model.lm_head"
    embedding = f"{body}.embed_tokens"
    # As in transformers, either of two tied tensors may be left out, and if both are there each is used.
    if spec.tied and f"{head}.weight" not in weights:
        head = embedding
    elif spec.tied and f"{embedding}.weight" not in weights:
        embedding = head
    shapes = {f"{body}.{name}": shape for name, shape in _body_shapes(spec).items()}
    shapes[f"{embedding}.weight"] = shapes[f"{head}.weight"] = (spec.vocabulary, spec.hidden)
    # Some checkpoints have matrices for the keys and values of the layers that share another's.
    shared = (number for number, layer in enumerate(layers_of(spec)) if layer.is_shared)
    unused = tuple(f"{body}.layers.{number}.self_attn.{letter}_" for number in shared for letter in "kv")
    weights.expect(shapes, unused + _OTHER_SENSES * spec.multimodal + _GUESSING * bool(spec.delta))
    return TensorNames(body, embedding, head, shapes)


def _body_shapes(spec: Spec) -> Shapes:
    shapes: Shapes = {"norm.weight": (spec.hidden,)}
    for number, layer in enumerate(layers_of(spec)):
        shapes |= {f"layers.{number}.{name}": shape for name, shape in _layer_shapes(spec, layer).items()}
    if spec.gemma4 and spec.layer_input:
        shapes[f"{LAYER_EMBEDDING}.weight"] = (spec.gemma4.layer_vocabulary, spec.layers * spec.layer_input)
        shapes[f"{LAYER_PROJECTION}.weight"] = (spec.layers * spec.layer_input, spec.hidden)
        shapes[f"{LAYER_PROJECTION_NORM}.weight"] = (spec.layer_input,)
    return shapes


def _layer_shapes(spec: Spec, layer: Layer) -> Shapes:
    queries = spec.heads * layer.head_size
    keys = layer.groups * layer.head_size
    input_bias = spec.attention_bias or spec.input_bias
    matrices = {
        "self_attn.q_proj": (2 * queries if spec.delta else queries, spec.hidden, input_bias),
        "self_attn.k_proj": (keys, spec.hidden, input_bias),
        "self_attn.v_proj": (keys, spec.hidden, input_bias),
        "self_attn.o_proj": (spec.hidden, queries, spec.attention_bias),
        "mlp.gate_proj": (layer.intermediate, spec.hidden, spec.mlp_bias),
        "mlp.up_proj": (layer.intermediate, spec.hidden, spec.mlp_bias),
        "mlp.down_proj": (spec.hidden, layer.intermediate, spec.mlp_bias),
        "per_layer_input_gate": (spec.layer_input, spec.hidden, False),
        "per_layer_projection": (spec.hidden, spec.layer_input, False),
    }
    shapes: Shapes = {
        f"{name}.weight": (layer.head_size if name.startswith("self_attn") else spec.hidden,)
        for name in gain_names(spec, layer).values()
    }
    if spec.delta and layer.is_delta:
        delta = spec.delta
        matrices |= {
            "linear_attn.in_proj_qkv": (delta.channels, spec.hidden, False),
            "linear_attn.in_proj_z": (delta.values, spec.hidden, False),
            "linear_attn.in_proj_b": (delta.value_heads, spec.hidden, False),
            "linear_attn.in_proj_a": (delta.value_heads, spec.hidden, False),
            "linear_attn.out_proj": (spec.hidden, delta.values, False),
        }
        shapes |= {
            "linear_attn.conv1d.weight": (delta.channels, 1, delta.taps),
            "linear_attn.A_log": (delta.value_heads,),
            "linear_attn.dt_bias": (delta.value_heads,),
            "linear_attn.norm.weight": (delta.value_size,),
        }
    if spec.gemma4:
        shapes["layer_scalar"] = (1,)
    for name in {part.name for parts in matrix_parts(spec, layer).values() for part in parts}:
        outputs, inputs, biased = matrices[name]
        shapes[f"{name}.weight"] = (outputs, inputs)
        if biased:
            shapes[f"{name}.bias"] = (outputs,)
    return shapes
