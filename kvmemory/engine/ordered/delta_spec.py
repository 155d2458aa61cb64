"""The gated delta layers that a Qwen 3.5's config.json describes."""

from dataclasses import dataclass

from .options import VECTOR_GRAIN, Options

_LINEAR, _FULL = "linear_attention", "full_attention"


@dataclass(frozen=True)
class Delta:
    # For each layer of the model, whether it is one. The others are attention, with a gate on its output.
    layers: tuple[bool, ...]
    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    # How many tokens the convolution sees.
    taps: int
    # As in a GGUF: the value heads take the key heads in turn, and each rate of decay is stored as -exp(A_log).
    tiled: bool = False

    @property
    def values(self) -> int:
        return self.value_heads * self.value_size

    @property
    def channels(self) -> int:
        """The numbers of a token's queries, keys and values."""
        return 2 * self.key_heads * self.key_size + self.values


def read_delta(config: Options, layers: int) -> Delta:
    period = config.whole("full_attention_interval", 4)
    kinds = config.get("layer_types", [_LINEAR if (index + 1) % period else _FULL for index in range(layers)])
    if not isinstance(kinds, list) or len(kinds) != layers:
        raise config.invalid("layer_types")
    if others := [kind for kind in kinds if kind not in (_LINEAR, _FULL)]:
        raise config.unsupported("layer_types", others[0])
    if _LINEAR not in kinds or _FULL not in kinds:
        raise config.unsupported("layer_types", kinds)
    for name in "linear_key_head_dim", "linear_value_head_dim":
        if config.whole(name) % VECTOR_GRAIN:
            raise config.unsupported(name, config.get(name))
    # Published checkpoints record these. transformers has no other way, and leaves out the layers that guess ahead.
    config.choice("attn_output_gate", [True], True)
    config.choice("mamba_ssm_dtype", ["float32"], "float32")
    config.choice("output_gate_type", ["silu", "swish"], "silu")
    config.pass_over("mtp_num_hidden_layers", "mtp_use_dedicated_embeddings")
    config.choice("hidden_act", ["silu", "swish"], "silu")
    delta = Delta(
        layers=tuple(kind == _LINEAR for kind in kinds),
        key_heads=config.whole("linear_num_key_heads"),
        value_heads=config.whole("linear_num_value_heads"),
        key_size=config.whole("linear_key_head_dim"),
        value_size=config.whole("linear_value_head_dim"),
        taps=config.whole("linear_conv_kernel_dim"),
    )
    if delta.value_heads % delta.key_heads:
        raise config.invalid("linear_num_value_heads")
    return delta
