"""The model that a GGUF's metadata describes, with llama.cpp's defaults."""

from dataclasses import replace

import numpy as np

from ..ordered.layers import layers_of
from ..ordered.rotary import DividedScaling, ProportionalScaling, Scaling, yarn_amplitude
from ..ordered.spec import MOST_LAYERS, Spec
from .gemma4 import as_gemma4, for_each_layer
from .metadata import Metadata
from .model import GgufModel
from .qwen35 import as_qwen35
from .weights import ROTARY_DIVISORS, GgufWeights

_ARCHITECTURES = ("llama", "qwen2", "qwen3", "qwen35", "gemma3", "gemma4")
# The encoders for images and sound, which Ollama keeps in the same file, are never reached by a prompt of text.
_HARMLESS = r"vocab_size | rope\.scaling\.finetuned | (vision|audio|mm)\..* | .*_token_id"
# Its files do not say which Gemma 3 they hold, so llama.cpp and Ollama tell by the number of layers.
_GEMMA_1B, _GEMMA_4B, _GEMMA_12B, _GEMMA_27B = 26, 34, 48, 62
# Gemma 4's files stop a frequency by dividing it by 1e30.
_STOPPED = 1e29


def read_spec(model: GgufModel) -> Spec:
    """Raises `Unsupported`, with the key's name, for anything in the metadata that the engine does not implement."""
    general = Metadata(model, "general.")
    general.choice("type", ["model"], "model")
    family = general.choice("architecture", _ARCHITECTURES, None)
    Metadata(model, "prism.").refuse_unread()  # It says that the weights were rotated.
    keys = Metadata(model, f"{family}.", _HARMLESS)
    gemma = family == "gemma3"

    hidden, heads = keys.whole("embedding_length"), keys.whole("attention.head_count")
    layers, context = keys.whole("block_count"), keys.whole("context_length")
    if layers > MOST_LAYERS:
        raise keys.invalid("block_count")
    head_size = keys.whole("attention.key_length", hidden // heads)
    keys.choice("attention.value_length", [head_size], head_size)
    if family != "qwen35":
        keys.choice("rope.dimension_count", [head_size], head_size)
    # Ollama gives a delta layer none.
    groups = for_each_layer(keys, "attention.head_count_kv", layers, heads, least=0)
    widths = for_each_layer(keys, "feed_forward_length", layers)
    keys.choice("attention.causal", [True], True)
    if "token_embd.weight" not in model.tensors:
        raise model.damaged("the weights", "token_embd.weight is missing")

    theta = keys.number("rope.freq_base", keys.number("rope.global.freq_base", 1e6) if gemma else 1e4)
    spec = Spec(
        vocabulary=model.tensors["token_embd.weight"].shape[0],
        hidden=hidden,
        intermediate=widths[0],
        layers=layers,
        heads=heads,
        groups=groups[-1] or max(1, *groups),
        head_size=head_size,
        context=context,
        epsilon=keys.number("attention.layer_norm_rms_epsilon", 1e-6 if gemma else None),
        theta=theta,
        tied="output.weight" not in model.tensors,
        attention_bias=any(name.endswith(".attn_output.bias") for name in model.tensors),
        mlp_bias=model.has(0, "ffn_down.bias"),
        scaling=_scaling(keys, theta, context),
        input_bias=model.has(0, "attn_q.bias", "attn_qkv.bias"),
        head_norms=gemma or family == "qwen3",
    )
    if gemma:
        spec = _as_gemma(spec, keys, model)
    elif family == "gemma4":
        spec = as_gemma4(spec, keys, model, groups, widths)
    elif family == "qwen35":
        spec = as_qwen35(spec, keys)
    elif 0 < keys.whole("attention.sliding_window", 0, least=0) < context:
        raise keys.unsupported("attention.sliding_window", keys.get("attention.sliding_window"))
    keys.refuse_unread()
    for layer, group_count, width in zip(layers_of(spec), groups, widths, strict=False):
        if not layer.is_delta and (not group_count or layer.groups != group_count):
            raise keys.unsupported("attention.head_count_kv", groups)
        if layer.intermediate != width:
            raise keys.unsupported("feed_forward_length", widths)
    if not spec.has_sound_heads:
        raise model.damaged("the metadata", "the heads must have an even size and divide into equal groups")
    if not spec.vocabulary:
        raise model.damaged("the weights", "token_embd.weight is empty")
    return _with_divisors(spec, model) if ROTARY_DIVISORS in model.tensors else spec


def _scaling(keys: Metadata, theta: float, context: int) -> Scaling | None:
    kind = keys.choice("rope.scaling.type", ["none", "linear", "yarn"], "linear")
    trained = keys.whole("rope.scaling.original_context_length", 0, least=0) or context
    keys.choice("rope.scaling.attn_factor", [1], 1)
    # Older files have the second name, and a factor of 0 means none.
    named = [name for name in ("rope.scaling.factor", "rope.scale_linear") if keys.get(name)]
    factor = keys.number(named[0]) if named else 1
    if kind == "none" or factor == 1:
        return None
    if kind == "linear":
        return Scaling(kind, factor)
    if theta <= 1:
        raise keys.invalid("rope.freq_base")
    # llama.cpp does not read these for the architectures here, so any other value would mean two things.
    keys.choice("rope.scaling.yarn_beta_slow", [1], 1)
    keys.choice("rope.scaling.yarn_beta_fast", [32], 32)
    keys.choice("rope.scaling.yarn_ext_factor", [1], 1)
    keys.choice("rope.scaling.yarn_truncate", [True], True)
    return Scaling(kind, factor, trained, slow=1, fast=32, amplitude=yarn_amplitude(factor))


def _with_divisors(spec: Spec, model: GgufModel) -> Spec:
    """The scaling of Llama 3 and of Gemma 4 is stored as a tensor, with a divisor for each frequency."""
    stored = model.tensors[ROTARY_DIVISORS]
    shape = ((spec.turned or spec.head_size) // 2,)
    if (spec.gemma and not spec.gemma4) or stored.type != "F32" or stored.shape != shape:
        raise model.damaged("the weights", f"the metadata has no place for {ROTARY_DIVISORS} as it is stored")
    divisors = GgufWeights(model, spec).read(ROTARY_DIVISORS)
    if not (np.isfinite(divisors) & (divisors > 0)).all():
        raise model.damaged("the weights", f"{ROTARY_DIVISORS} holds a number that is not positive")
    turning = divisors[divisors < _STOPPED]
    if not spec.scaling and len(turning) < len(divisors) and (divisors[: len(turning)] == 1).all():
        # Half a frequency more, so that rounding down gives this count.
        return replace(spec, scaling=ProportionalScaling("proportional", 1, share=(len(turning) + 0.5) / len(divisors)))
    scaling = spec.scaling or Scaling("linear", 1)
    return replace(spec, scaling=DividedScaling(**vars(scaling), divisors=tuple(divisors.tolist())))


def _as_gemma(spec: Spec, keys: Metadata, model: GgufModel) -> Spec:
    window = keys.whole("attention.sliding_window", 0, least=0)
    slides = keys.get("attention.sliding_window_pattern", 6)
    if not isinstance(slides, list):
        period = keys.whole("attention.sliding_window_pattern", 6, least=0)
        slides = [not period or (index + 1) % period > 0 for index in range(spec.layers)]
    if len(slides) != spec.layers:
        raise keys.invalid("attention.sliding_window_pattern")
    windows = tuple(window if layer_slides else 0 for layer_slides in slides)

    scaling = spec.scaling
    # Ollama's own conversions have two mistakes, which it corrects on loading.
    if any(key.startswith(("gemma3.rope.local.", "gemma3.vision.")) for key in model.metadata):
        if spec.layers == _GEMMA_1B:
            keys.pass_over("final_logit_softcapping")
        if spec.layers in (_GEMMA_4B, _GEMMA_12B, _GEMMA_27B):
            scaling = scaling or Scaling("linear", 8.0)
    return replace(
        spec,
        scaling=scaling,
        activation="gelu",
        windows=windows if any(windows) else (),
        local_rotary=(keys.number("rope.freq_base_swa", keys.number("rope.local.freq_base", 1e4)), None),
        score_divisor=float(spec.hidden // spec.heads if spec.layers == _GEMMA_27B else spec.head_size),
        gemma=True,
        whole_gains=True,
    )
