"""What the ordered engine needs from config.json. An option that it does not implement is refused by name."""

import math
from dataclasses import dataclass
from typing import Any

from ...errors import ModelError
from ..checkpoint import Checkpoint


class Unsupported(ModelError):
    """A sound model that the ordered engine does not implement."""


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


def read_spec(checkpoint: Checkpoint) -> Spec:
    config = checkpoint.settings("config.json")
    # transformers 4 wrote rope_theta and rope_scaling; transformers 5 writes rope_parameters.
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise checkpoint.damaged("config.json", f"its rotary settings are {rope!r}")
    config |= {"rope_type": rope.get("type", "default")} | rope

    only = {
        "model_type": "llama",
        "hidden_act": "silu",
        "rope_type": "default",
        "rope_interleaved": False,
        "partial_rotary_factor": 1.0,
        "is_causal": True,
        "sliding_window": None,
        "quantization_config": None,
    }
    for option, supported in only.items():
        if config.get(option) not in (supported, None):
            raise Unsupported(
                f"The model {checkpoint.name!r} has {option}={config[option]!r}, which the ordered engine does not "
                "implement. Use an unquantised Llama checkpoint, such as HuggingFaceTB/SmolLM2-360M-Instruct."
            )

    def positive(option: str, default: float | None = None, kind: Any = int) -> Any:
        value = default if config.get(option) is None else config[option]
        if not isinstance(value, kind) or not 0 < value < math.inf:
            raise checkpoint.damaged("config.json", f"{option} is {value!r}")
        return value

    hidden, heads = positive("hidden_size"), positive("num_attention_heads")
    spec = Spec(
        vocabulary=positive("vocab_size"),
        hidden=hidden,
        intermediate=positive("intermediate_size"),
        layers=positive("num_hidden_layers"),
        heads=heads,
        groups=positive("num_key_value_heads", heads),
        head_size=positive("head_dim", hidden // heads),
        context=positive("max_position_embeddings", 2048),
        epsilon=float(positive("rms_norm_eps", 1e-6, int | float)),
        theta=float(positive("rope_theta", 10000, int | float)),
        tied=bool(config.get("tie_word_embeddings")),
        attention_bias=bool(config.get("attention_bias")),
        mlp_bias=bool(config.get("mlp_bias")),
    )
    if spec.heads % spec.groups or spec.head_size % 2:
        raise checkpoint.damaged("config.json", "the heads must have an even size and divide into equal groups")
    return spec
