"""What a Gemma 4's config.json describes beyond a Gemma 3."""

from dataclasses import dataclass

from .options import VECTOR_GRAIN, Options


@dataclass(frozen=True)
class Gemma4:
    """Its values are normed, and each layer scales the residual by a number of its own."""

    # The groups and the head size of the layers that have a window.
    local_heads: tuple[int, int]
    # So many of the last layers read the keys and values of the last layer of their kind before them.
    shared_layers: int
    # Those have twice the MLP.
    wide_shared_layers: bool
    # In the layers that see everything, values are made by the keys' matrix.
    keys_as_values: bool
    # The width of the embedding that each layer has of its own, or 0, and how many tokens have one.
    layer_input: int
    layer_vocabulary: int
    # Logits are pressed below this by a tanh, unless it is 0.
    soft_cap: float

    def has_sources(self, windows: tuple[int, ...]) -> bool:
        """Whether each shared layer has one of its kind to read."""
        return set(windows[: max(len(windows) - self.shared_layers, 0)]) == set(windows)


def read_gemma4(config: Options, windows: tuple[int, ...]) -> tuple[Gemma4, tuple[int, int]]:
    """Also the groups and the head size of the layers that see everything."""
    if not windows or windows[-1]:  # transformers would quietly change the last one's kind.
        raise config.unsupported("layer_types", config.get("layer_types"))
    config.choice("enable_moe_block", [False], False)
    config.pass_over("num_experts", "top_k_experts", "moe_intermediate_size", "expert_intermediate_size")
    config.choice("use_bidirectional_attention", ["vision", None], None)
    gemma = Gemma4(
        local_heads=(config.whole("num_key_value_heads"), config.whole("head_dim")),
        shared_layers=config.whole("num_kv_shared_layers", 0, least=0),
        wide_shared_layers=config.flag("use_double_wide_mlp"),
        keys_as_values=config.flag("attention_k_eq_v"),
        layer_input=config.whole("hidden_size_per_layer_input", 0, least=0),
        layer_vocabulary=config.whole("vocab_size_per_layer_input", 0, least=0),
        soft_cap=0.0 if config.get("final_logit_softcapping") is None else config.number("final_logit_softcapping"),
    )
    if not gemma.has_sources(windows):
        raise config.invalid("num_kv_shared_layers")
    if gemma.layer_input % VECTOR_GRAIN:
        raise config.unsupported("hidden_size_per_layer_input", gemma.layer_input)
    if gemma.layer_input and gemma.layer_vocabulary < config.whole("vocab_size"):
        raise config.unsupported("vocab_size_per_layer_input", gemma.layer_vocabulary)
    return gemma, _global_heads(config, gemma, windows)


def _global_heads(config: Options, gemma: Gemma4, windows: tuple[int, ...]) -> tuple[int, int]:
    """Published configs have two options for them. transformers writes what differs for each layer instead."""
    groups, size = gemma.local_heads
    named = config.whole("num_global_key_value_heads", groups), config.whole("global_head_dim", 512)
    if config.get("per_layer_config") is None:
        return named if gemma.keys_as_values else (groups, named[1])
    by_layer = config.table("per_layer_config")
    if not all(number.isdecimal() and isinstance(changes, dict) for number, changes in by_layer.items()):
        raise config.invalid("per_layer_config")
    heads = [gemma.local_heads] * len(windows)
    for number, changes in by_layer.items():
        if int(number) >= len(windows):
            raise config.invalid("per_layer_config")
        layer = config.within(changes)
        heads[int(number)] = layer.whole("num_key_value_heads", groups), layer.whole("head_dim", size)
        layer.refuse_unread()
    if heads != [gemma.local_heads if window else heads[-1] for window in windows]:
        raise config.unsupported("per_layer_config", by_layer)
    return heads[-1]
