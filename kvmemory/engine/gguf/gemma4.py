"""What a GGUF's metadata says of a Gemma 4 beyond a plain model."""

from dataclasses import replace

from ..ordered.gemma4_spec import Gemma4
from ..ordered.options import VECTOR_GRAIN
from ..ordered.spec import Spec
from .metadata import Metadata
from .model import GgufModel


def for_each_layer(keys: Metadata, name: str, layers: int, if_absent: int | None = None, least: int = 1) -> list[int]:
    """A file gives one number for all the layers, or one for each."""
    values = keys.get(name)
    if not isinstance(values, list):
        return [keys.whole(name, if_absent)] * layers
    if len(values) != layers or not all(type(value) is int and least <= value < 2**40 for value in values):
        raise keys.invalid(name)
    return values


def as_gemma4(spec: Spec, keys: Metadata, model: GgufModel, groups: list[int], widths: list[int]) -> Spec:
    """`groups` and `widths` are each layer's. `spec` has the last layer's groups, and the first one's MLP."""
    keys.choice("expert_count", [0], 0)
    slides = keys.get("attention.sliding_window_pattern")
    if not isinstance(slides, list) or len(slides) != spec.layers:
        raise keys.invalid("attention.sliding_window_pattern")
    if slides[-1] or not any(slides):
        raise keys.unsupported("attention.sliding_window_pattern", slides)
    windows = tuple(keys.whole("attention.sliding_window") if layer_slides else 0 for layer_slides in slides)
    size = keys.whole("attention.key_length_swa")
    keys.choice("attention.value_length_swa", [size], size)
    keys.choice("rope.dimension_count_swa", [size], size)
    gemma = Gemma4(
        local_heads=(groups[windows.index(max(windows))], size),
        shared_layers=keys.whole("attention.shared_kv_layers", 0, least=0),
        wide_shared_layers=widths[-1] != widths[0],
        keys_as_values=not model.has(windows.index(0), "attn_v.weight", "attn_qkv.weight"),
        layer_input=keys.whole("embedding_length_per_layer_input", 0, least=0),
        layer_vocabulary=spec.vocabulary,
        soft_cap=keys.number("final_logit_softcapping") if keys.get("final_logit_softcapping") else 0.0,
    )
    if not gemma.has_sources(windows):
        raise keys.invalid("attention.shared_kv_layers")
    if gemma.layer_input % VECTOR_GRAIN:
        raise keys.unsupported("embedding_length_per_layer_input", gemma.layer_input)
    return replace(
        spec,
        activation="gelu",
        head_norms=True,
        windows=windows,
        local_rotary=(keys.number("rope.freq_base_swa", 1e4), None),
        score_divisor=1.0,
        gemma=True,
        whole_gains=True,
        gemma4=gemma,
    )
