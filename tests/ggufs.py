"""Tiny random GGUF files, written as llama.cpp's converter writes them, and the same models in safetensors."""

import json
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType, TokenType
from safetensors.numpy import save_file
from support import CONTROLS, STOP, TEMPLATE
from tokenizers import pre_tokenizers

BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
TYPES = ("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K")
# Where a block's float16 scales lie, and a size for each that leaves the weights centred, with a spread near 1.
_SCALES = {"Q4_K": {0: 1 / 260, 2: 7.5 / 260}, "Q5_K": {0: 1 / 530, 2: 15.5 / 530}, "Q6_K": {208: 1 / 1370}}
_MODEL_TYPES = {"gemma3": "gemma3_text"}


@dataclass
class Tiny:
    """`tensors` has each one's type and stored form, by transformers' names and in its order of rows."""

    architecture: str
    config: dict
    metadata: dict
    tensors: dict

    def values(self, name):
        kind, stored = self.tensors[name]
        return gguf.dequantize(stored, GGMLQuantizationType[kind])

    def save(self, path, *, parts=1, metadata=None, tensors=None):
        """Returns the first file. `metadata` and `tensors` change the file's own, and None drops one."""
        keys = self.metadata | (metadata or {})
        found = self.file_tensors() | (tensors or {})
        return write_gguf(path, self.architecture, keys, found, parts)

    def file_tensors(self):
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[self.architecture.upper()], self.config["num_hidden_layers"])
        found = {}
        for name, (kind, stored) in self.tensors.items():
            if self.architecture == "llama" and ("q_proj" in name or "k_proj" in name):
                half = self.config["head_dim"] // 2
                heads = range(0, len(stored), 2 * half)
                stored = stored[[head + row + side for head in heads for row in range(half) for side in (0, half)]]
            if self.architecture == "gemma3" and name.endswith("norm.weight"):
                stored = stored + np.float32(1)
            found[names.get_name(name, try_suffixes=(".weight", ".bias"))] = kind, stored
        return found

    def save_twin(self, folder, **config):
        """The same weights in safetensors, as float32, without a tokenizer."""
        Path(folder).mkdir(exist_ok=True)
        save_file({name: self.values(name) for name in self.tensors}, Path(folder, "model.safetensors"))
        Path(folder, "config.json").write_text(json.dumps(self.config | config))
        return Path(folder)


def tiny_gguf(
    architecture="llama",
    types="F16",
    *,
    seed=0,
    hidden=256,
    intermediate=512,
    layers=2,
    heads=4,
    groups=2,
    head_size=64,
    tied=False,
    biases=False,
    window=40,
    tokens=None,
):
    """With a token for each byte, as in `save_model`. `types` is one type for every matrix, or a function from a
    matrix's name in transformers to its type. K-quants need widths that are multiples of 256, and other blocks of 32.
    """
    random, tokens = np.random.default_rng(seed), tokens or CONTROLS + BYTES
    gemma, queries, keys = architecture == "gemma3", heads * head_size, groups * head_size
    layer = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "mlp.gate_proj": (intermediate, hidden),
        "mlp.up_proj": (intermediate, hidden),
        "mlp.down_proj": (hidden, intermediate),
    }
    if gemma or architecture == "qwen3":
        layer |= {"self_attn.q_norm": (head_size,), "self_attn.k_norm": (head_size,)}
    if gemma:
        layer |= {"pre_feedforward_layernorm": (hidden,), "post_feedforward_layernorm": (hidden,)}
    shapes = {"model.embed_tokens": (len(tokens), hidden), "model.norm": (hidden,)}
    shapes |= {} if tied else {"lm_head": (len(tokens), hidden)}
    shapes |= {f"model.layers.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}

    tensors = {}
    for name, shape in shapes.items():
        if len(shape) == 1:
            tensors[f"{name}.weight"] = "F32", _floats(random, shape, 0.2) + np.float32(not gemma)
            continue
        kind = types if isinstance(types, str) else types(f"{name}.weight")
        tensors[f"{name}.weight"] = kind, random_matrix(random, kind, shape)
        if name.endswith("proj") and (biases or (architecture == "qwen2" and name[-7:-5] in (".q", ".k", ".v"))):
            tensors[f"{name}.bias"] = "F32", _floats(random, shape[:1], 0.2)

    config = {
        "model_type": _MODEL_TYPES.get(architecture, architecture),
        "vocab_size": len(tokens),
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": groups,
        "head_dim": head_size,
        "max_position_embeddings": 1024,
        "rms_norm_eps": 1e-5,
        "rope_theta": 50_000.0,
        "tie_word_embeddings": tied,
    }
    sizes = {
        "context_length": 1024,
        "embedding_length": hidden,
        "feed_forward_length": intermediate,
        "block_count": layers,
        "attention.head_count": heads,
        "attention.head_count_kv": groups,
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 50_000.0,
    }
    if biases:
        config |= {"attention_bias": True, "mlp_bias": True}
    if gemma:
        config |= {"sliding_window": window, "query_pre_attn_scalar": head_size}
        sizes["attention.sliding_window"] = window
    metadata = {f"{architecture}.{key}": value for key, value in sizes.items()} | {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [int(TokenType.CONTROL if t in CONTROLS else TokenType.NORMAL) for t in tokens],
        "tokenizer.ggml.merges": ["\u0100 \u0100"],  # A file must have one. This one leads to no token.
        "tokenizer.ggml.eos_token_id": STOP,
        "tokenizer.chat_template": TEMPLATE,
    }
    return Tiny(architecture, config, metadata, tensors)


def random_matrix(random, kind, shape):
    """As it is stored. The library cannot quantise to a K-quant, but any bytes with sane scales are one."""
    spread = shape[1] ** -0.5
    if kind not in _SCALES:
        return gguf.quantize(_floats(random, shape, spread), GGMLQuantizationType[kind])
    values, size = gguf.GGML_QUANT_SIZES[GGMLQuantizationType[kind]]
    blocks = random.integers(0, 256, (shape[0], shape[1] // values, size), np.uint8)
    variation = random.uniform(0.5, 1.5, (*blocks.shape[:2], 1))
    for at, scale in _SCALES[kind].items():
        blocks[..., at : at + 2] = (variation * scale * spread).astype(np.float16).view(np.uint8)
    return blocks.reshape(shape[0], -1)


def write_gguf(path, architecture, metadata, tensors, parts=1):
    tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=-(-len(tensors) // parts) if parts > 1 else 0)
    for key, value in metadata.items():
        if value is not None:
            is_count = type(value) is int and value >= 0
            writer.add_key_value(
                key, value, gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
            )
    for name, (kind, stored) in tensors.items():
        writer.add_tensor(name, stored, raw_dtype=GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(Path(path))[0]


def _floats(random, shape, spread):
    return random.standard_normal(shape, np.float32) * np.float32(spread)
