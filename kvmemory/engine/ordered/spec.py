"""The model that config.json describes, with the defaults of its class in transformers."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from ..checkpoint import Checkpoint
from .delta_spec import Delta, read_delta
from .gemma4_spec import Gemma4, read_gemma4
from .options import Options, Unsupported
from .rotary import Scaling, read_rotary

__all__ = ["Spec", "Unsupported", "read_spec"]

_FULL, _SLIDING = "full_attention", "sliding_attention"
MOST_LAYERS = 10_000
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu", "gelu_new": "gelu"}

_LLAMA = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
}
_QWEN = _LLAMA | {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_GEMMA = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
}
_GEMMA_4 = _GEMMA | {"vocab_size": 262144, "num_hidden_layers": 30}
_GEMMA_4_ROTARY = {_FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25}}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": _LLAMA,
    "mistral": _LLAMA
    | {"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "qwen3_5_text": {
        "vocab_size": 248320,
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_hidden_layers": 32,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-6,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
    },
    "gemma3_text": _GEMMA
    | {"vocab_size": 262208, "num_hidden_layers": 26, "query_pre_attn_scalar": 256, "sliding_window": 4096},
    "gemma4_text": _GEMMA_4
    | {"sliding_window": 512, "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144},
    "gemma4_unified_text": _GEMMA_4 | {"sliding_window": 1024, "max_position_embeddings": 262144},
}
_MULTIMODAL = ("gemma3", "gemma4", "gemma4_unified", "qwen3_5")
# What those say of their encoders for images and sound, which a prompt of text never reaches.
_OTHER_SENSES = (
    *("vision_config", "mm_tokens_per_image", "vision_soft_tokens_per_image", "audio_config"),
    *("boi_token_index", "eoi_token_index", "image_token_index", "eoa_token_index"),
)
# Which part of a head Qwen 3.5 turns, and how it divides that among an image's axes. In a text, all three are one.
_PARTS = ("partial_rotary_factor", "mrope_section", "mrope_interleaved")


@dataclass(frozen=True)
class Spec:
    vocabulary: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    groups: int
    head_size: int
    context: int
    epsilon: float
    theta: float
    tied: bool
    attention_bias: bool
    mlp_bias: bool
    # From here on, each default is what a plain Llama does.
    scaling: Scaling | None = None
    activation: str = "silu"
    # Queries, keys and values have a bias even if the attention's output has none.
    input_bias: bool = False
    # Each head's query and key is normed.
    head_norms: bool = False
    # For each layer, how many tokens it sees, its own included. 0 is all of them.
    windows: tuple[int, ...] = ()
    # The rotary settings of the layers that have a window, if they have their own.
    local_rotary: tuple[float, Scaling | None] | None = None
    # Scores are divided by the root of this, in place of the head size.
    score_divisor: float | None = None
    # Embeddings are scaled by the root of their width, gains are stored less one, and each update is normed.
    gemma: bool = False
    # The checkpoint also holds an image encoder.
    multimodal: bool = False
    # Gemma's and Qwen 3.5's gains already have their one added, as in a GGUF.
    whole_gains: bool = False
    # Only so many of a head's first numbers are turned to their position.
    turned: int | None = None
    # Qwen 3.5's recurrent layers. Its gains are stored less one.
    delta: Delta | None = None
    # With it, `groups` and `head_size` are those of the layers that see everything.
    gemma4: Gemma4 | None = None

    @property
    def layer_input(self) -> int:
        return self.gemma4.layer_input if self.gemma4 else 0

    @property
    def has_sound_heads(self) -> bool:
        kinds = [(self.groups, self.head_size), *([self.gemma4.local_heads] if self.gemma4 else [])]
        return not any(self.heads % groups or size % 2 for groups, size in kinds)

    def identity(self) -> dict[str, Any]:
        """Leaves out defaults, so that a new field does not outdate the stored state of models that do without it."""
        values = asdict(self)
        return {field.name: values[field.name] for field in fields(self) if values[field.name] != field.default}


def read_spec(checkpoint: Checkpoint) -> Spec:
    """Raises `Unsupported`, with the option's name, for anything in config.json that the engine does not implement."""
    config = Options(checkpoint, checkpoint.settings("config.json"))
    family = config.choice("model_type", [*_DEFAULTS, *_MULTIMODAL], "llama")
    if multimodal := family in _MULTIMODAL:
        family += "_text"
        config = _text_model(config, family)
    config.default(_DEFAULTS[family])
    gemma, hybrid = family.startswith("gemma"), family == "qwen3_5_text"

    hidden, heads = config.whole("hidden_size"), config.whole("num_attention_heads")
    layers, context = config.whole("num_hidden_layers"), config.whole("max_position_embeddings")
    if layers > MOST_LAYERS:
        raise config.invalid("num_hidden_layers")
    if gemma:
        activation = config.choice("hidden_activation", _ACTIVATIONS, "gelu_pytorch_tanh")
        config.choice("hidden_act", [activation], activation)
        (theta, scaling), local_rotary = _gemma_rotary(config, family, context)
    else:
        activation = config.choice("hidden_act", _ACTIVATIONS, "silu")
        # transformers 4 wrote rope_theta and rope_scaling; transformers 5 writes rope_parameters.
        old, new = config.table("rope_scaling"), config.table("rope_parameters")
        rope = config.within({name: value for name, value in (old or new).items() if not (hybrid and name in _PARTS)})
        (theta, scaling), local_rotary = read_rotary(rope, config.number("rope_theta", 10_000), context), None
    if family == "qwen2":
        config.flag("attention_bias")  # Some conversions record it. The biases are always there.
    if not hybrid:
        config.choice("partial_rotary_factor", [1], 1)
    config.choice("is_causal", [True], True)

    spec = Spec(
        vocabulary=config.whole("vocab_size"),
        hidden=hidden,
        intermediate=config.whole("intermediate_size"),
        layers=layers,
        heads=heads,
        groups=config.whole("num_key_value_heads", heads),
        head_size=config.whole("head_dim", hidden // heads),
        context=context,
        epsilon=config.number("rms_norm_eps"),
        theta=theta,
        tied=config.flag("tie_word_embeddings"),
        attention_bias=family not in ("mistral", "qwen2") and config.flag("attention_bias"),
        mlp_bias=family == "llama" and config.flag("mlp_bias"),
        scaling=scaling,
        activation=_ACTIVATIONS[activation],
        input_bias=family == "qwen2",
        head_norms=gemma or hybrid or family == "qwen3",
        windows=() if hybrid else _windows(config, family, layers),
        local_rotary=local_rotary,
        score_divisor=config.number("query_pre_attn_scalar") if family == "gemma3_text" else None,
        gemma=gemma,
        multimodal=multimodal,
    )
    if hybrid:
        spec = replace(spec, delta=read_delta(config, layers), turned=_turned(config, spec.head_size))
    elif family.startswith("gemma4"):
        gemma4, (groups, head_size) = read_gemma4(config, spec.windows)
        spec = replace(spec, gemma4=gemma4, groups=groups, head_size=head_size, score_divisor=1.0, whole_gains=True)
    config.refuse_unread()
    if not spec.has_sound_heads:
        raise checkpoint.damaged("config.json", "the heads must have an even size and divide into equal groups")
    return spec


def _text_model(config: Options, family: str) -> Options:
    values = config.table("text_config")
    # transformers ties the whole Qwen by the outer option, and its text side alone by the inner one.
    if family == "qwen3_5_text" and config.flag("tie_word_embeddings"):
        values = values | {"tie_word_embeddings": True}
    text = config.within(values)
    text.choice("model_type", [family], family)
    config.default({"tie_word_embeddings": family.startswith("gemma")})
    text.default({"tie_word_embeddings": config.flag("tie_word_embeddings")})
    config.pass_over(*_OTHER_SENSES)
    config.refuse_unread()
    return text


def _turned(config: Options, head_size: int) -> int:
    rope = config.within(config.table("rope_scaling") or config.table("rope_parameters"))
    share = rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 0.25))
    turned = int(head_size * min(share, 2))
    if turned % 2 or not 0 < turned <= head_size:
        raise config.unsupported("partial_rotary_factor", share)
    return turned


def _gemma_rotary(config: Options, family: str, context: int) -> list[tuple[float, Scaling | None]]:
    """For the layers that see everything, then for those with a window."""
    both = config.within(config.table("rope_parameters") or ({} if family == "gemma3_text" else _GEMMA_4_ROTARY))
    full, sliding = both.table(_FULL) | config.table("rope_scaling"), both.table(_SLIDING)
    both.refuse_unread()
    return [
        read_rotary(config.within(full), config.number("rope_theta", 1_000_000), context),
        read_rotary(config.within(sliding), config.number("rope_local_base_freq", 10_000), context),
    ]


def _windows(config: Options, family: str, layers: int) -> tuple[int, ...]:
    window = 0 if family == "llama" else config.whole("sliding_window", 0, least=0)
    if family == "gemma3_text":
        period = config.whole("sliding_window_pattern", 6)
        slides = [(index + 1) % period > 0 for index in range(layers)]
    elif family.startswith("gemma4"):
        slides = [(index + 1) % 6 > 0 and index < layers - 1 for index in range(layers)]
    elif family in ("qwen2", "qwen3"):
        window, first = window * config.flag("use_sliding_window"), config.whole("max_window_layers", layers, least=0)
        slides = [window > 0 and index >= first for index in range(layers)]
    else:
        slides = [window > 0] * layers
    if (kinds := config.get("layer_types")) is not None:
        if not isinstance(kinds, list) or len(kinds) != layers:
            raise config.invalid("layer_types")
        if others := [kind for kind in kinds if kind != _FULL and (kind != _SLIDING or family == "llama")]:
            raise config.unsupported("layer_types", others[0])
        slides = [kind == _SLIDING for kind in kinds]
    if any(slides) and not window:
        raise config.invalid("sliding_window")
    return tuple(window * each for each in slides) if any(slides) else ()
