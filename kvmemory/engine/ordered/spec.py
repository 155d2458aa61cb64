"""The model that config.json describes, with the defaults of its class in transformers."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from ..checkpoint import Checkpoint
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
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": _LLAMA,
    "mistral": _LLAMA
    | {"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "gemma3_text": {
        "vocab_size": 262208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": True,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
    },
}
# What Gemma 3 says of its image encoder, which a prompt of text never reaches.
_VISION = ("vision_config", "mm_tokens_per_image", "boi_token_index", "eoi_token_index", "image_token_index")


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
    # Gemma's gains already have their one added, as in a GGUF.
    whole_gains: bool = False

    def identity(self) -> dict[str, Any]:
        """Leaves out defaults, so that a new field does not outdate the stored state of models that do without it."""
        values = asdict(self)
        return {field.name: values[field.name] for field in fields(self) if values[field.name] != field.default}


def read_spec(checkpoint: Checkpoint) -> Spec:
    """Raises `Unsupported`, with the option's name, for anything in config.json that the engine does not implement."""
    config = Options(checkpoint, checkpoint.settings("config.json"))
    family = config.choice("model_type", [*_DEFAULTS, "gemma3"], "llama")
    if multimodal := family == "gemma3":
        config, family = _text_model(config), "gemma3_text"
    config.default(_DEFAULTS[family])
    gemma = family == "gemma3_text"

    hidden, heads = config.whole("hidden_size"), config.whole("num_attention_heads")
    layers, context = config.whole("num_hidden_layers"), config.whole("max_position_embeddings")
    if layers > MOST_LAYERS:
        raise config.invalid("num_hidden_layers")
    if gemma:
        activation = config.choice("hidden_activation", _ACTIVATIONS, "gelu_pytorch_tanh")
        config.choice("hidden_act", [activation], activation)
        (theta, scaling), local_rotary = _gemma_rotary(config, context)
    else:
        activation = config.choice("hidden_act", _ACTIVATIONS, "silu")
        # transformers 4 wrote rope_theta and rope_scaling; transformers 5 writes rope_parameters.
        old, new = config.table("rope_scaling"), config.table("rope_parameters")
        rope = config.within(old or new)
        (theta, scaling), local_rotary = read_rotary(rope, config.number("rope_theta", 10_000), context), None
    if family == "qwen2":
        config.flag("attention_bias")  # Some conversions record it. The biases are always there.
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
        attention_bias=family in ("llama", "qwen3", "gemma3_text") and config.flag("attention_bias"),
        mlp_bias=family == "llama" and config.flag("mlp_bias"),
        scaling=scaling,
        activation=_ACTIVATIONS[activation],
        input_bias=family == "qwen2",
        head_norms=gemma or family == "qwen3",
        windows=_windows(config, family, layers),
        local_rotary=local_rotary,
        score_divisor=config.number("query_pre_attn_scalar") if gemma else None,
        gemma=gemma,
        multimodal=multimodal,
    )
    config.refuse_unread()
    if spec.heads % spec.groups or spec.head_size % 2:
        raise checkpoint.damaged("config.json", "the heads must have an even size and divide into equal groups")
    return spec


def _text_model(config: Options) -> Options:
    text = config.within(config.table("text_config"))
    text.choice("model_type", ["gemma3_text"], "gemma3_text")
    config.default({"tie_word_embeddings": True})
    text.default({"tie_word_embeddings": config.flag("tie_word_embeddings")})
    config.pass_over(*_VISION)
    config.refuse_unread()
    return text


def _gemma_rotary(config: Options, context: int) -> list[tuple[float, Scaling | None]]:
    """For the layers that see everything, then for those with a window."""
    both = config.within(config.table("rope_parameters"))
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
