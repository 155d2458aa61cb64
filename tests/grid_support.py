"""Tiny random models of many families, and the checks that the grid engine must pass on every device."""

from contextlib import contextmanager

import numpy as np
import safetensors.numpy
import torch
import transformers
from support import STOP, cold_hash, random_tokens, save_model

from kvmemory.engine.base import BLOCK_TOKENS, logits_sha256

WINDOW = 100
_ALL = {"vocab_size": 259, "initializer_range": 0.1, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": STOP}
_HEADS = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_DENSE = _HEADS | {"intermediate_size": 96, "max_position_embeddings": 1024}
_GROUPED = _DENSE | {"num_key_value_heads": 2, "head_dim": 16}
_SLIDING = _GROUPED | {"sliding_window": WINDOW}
_MIXED = _SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def _rotary(kind, **options):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 10000.0, **options}}


# A name's first word is the model_type.
EXACT = {
    "llama": _GROUPED,
    "llama with a window that it ignores": _SLIDING,
    "llama with yarn": _GROUPED | _rotary("yarn", factor=4.0, original_max_position_embeddings=256),
    "mistral": _SLIDING,
    "gemma2": _MIXED,
    "gemma3_text": _MIXED,
    "gemma4_text": _SLIDING
    | {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2, "num_kv_shared_layers": 2}
    | {"global_head_dim": 32, "vocab_size_per_layer_input": 259, "hidden_size_per_layer_input": 8},
    "qwen2": _GROUPED,
    "qwen3": _GROUPED,
    "phi": _DENSE,
    "phi3": _SLIDING,
    "gpt2": _HEADS,
    "gpt_neo": _HEADS | {"attention_types": [[["global", "local"], 1]], "window_size": WINDOW},
    "gpt_neox": _DENSE,
    "opt": _HEADS | {"ffn_dim": 96, "word_embed_proj_dim": 32, "init_std": 0.1},
    "bloom": _HEADS,
    "falcon": _HEADS | {"alibi": True},
    "mpt": _HEADS,
    "mixtral": _GROUPED | {"num_local_experts": 4},
    "gpt_oss": _MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2} | _rotary("default"),
    "llama4_text": _GROUPED
    | {"attention_chunk_size": WINDOW, "intermediate_size_mlp": 96, "num_local_experts": 2, "floor_scale": 32}
    | {"no_rope_layers": [1, 0]},
    "deepseek_v3": _DENSE
    | {"num_key_value_heads": 4, "kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8}
    | {"v_head_dim": 24, "n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    | {"n_group": 1, "topk_group": 1, "first_k_dense_replace": 1},
    "gemma3": {"text_config": _ALL | _MIXED, "vision_config": _VISION | {"image_size": 32}, "mm_tokens_per_image": 4},
    "mistral3": {"text_config": _ALL | _SLIDING | {"model_type": "mistral"}, "vision_config": _VISION},
}
_DELTA = {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 16, "linear_value_head_dim": 16}
_DELTA |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
_SSD = {"mamba_n_heads": 4, "mamba_d_head": 32, "mamba_d_state": 8, "mamba_chunk_size": 16}
RECURRENT = {
    "mamba": {"hidden_size": 64, "num_hidden_layers": 2},
    "mamba2": {"hidden_size": 64, "num_hidden_layers": 2, "num_heads": 4, "head_dim": 32, "n_groups": 1}
    | {"state_size": 8, "chunk_size": 16},
    "jamba": _GROUPED | {"num_experts": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"]},
    "qwen3_next": _GROUPED | _EXPERTS | _DELTA | {"shared_expert_intermediate_size": 32},
    "bamba": _GROUPED | _SSD | {"attn_layer_indices": [1]},
    "falcon_h1": _GROUPED | _SSD | {"mamba_d_ssm": 128},
}
# Each with what its refusal must name.
INEXACT = {
    "recurrent_gemma": (_GROUPED | {"block_types": ["recurrent", "attention"], "lru_width": 64}, "no cache"),
    "openai-gpt": (_HEADS, "no cache"),
    "llama with dynamic scaling": (
        _GROUPED | {"max_position_embeddings": 128} | _rotary("dynamic", factor=4.0),
        "dynamic rotary",
    ),
    "phi3 with longrope": (
        _GROUPED
        | {"original_max_position_embeddings": 153}
        | _rotary("longrope", short_factor=[1.0] * 8, long_factor=[4.0] * 8, original_max_position_embeddings=153),
        "longrope rotary",
    ),
}
# Dense families that only the GPU treats in a way of their own.
CAPTURED = {
    **dict.fromkeys(["cohere", "gemma", "glm4", "granite", "olmo2", "smollm3"], _GROUPED),
    **dict.fromkeys(["exaone4", "ministral", "olmo3"], _MIXED),
    "starcoder2": _SLIDING,
}
_OPTIONS = EXACT | RECURRENT | CAPTURED | {name: options for name, (options, _) in INEXACT.items()}


def _loader(config):
    causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    return transformers.AutoModelForCausalLM if causal else transformers.AutoModelForImageTextToText


def save_family(folder, name, *, dtype="float32", seed=0, shard_size="1GB", **changes):
    """With the byte tokenizer of `save_model`."""
    folder = save_model(folder)
    (folder / "model.safetensors").unlink()
    config = transformers.AutoConfig.for_model(name.split()[0], **_ALL | _OPTIONS.get(name, _HEADS) | changes)
    torch.manual_seed(seed)
    _loader(config).from_config(config).to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)
    return folder


def stock_model(folder):
    return _loader(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(folder, dtype=torch.float32)


@torch.no_grad()
def stock_logits(model, tokens):
    return model(input_ids=torch.tensor([tokens], device=model.device)).logits[0].float().cpu().numpy()


@contextmanager
def cublas_settings(**changes):
    matmul = torch.backends.cuda.matmul
    before = {name: getattr(matmul, name) for name in changes}
    try:
        for name, value in changes.items():
            setattr(matmul, name, value)
        yield matmul
    finally:
        for name, value in before.items():
            setattr(matmul, name, value)


def distance(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def stored_blocks(state):
    """Each block, after a trip through the stored format."""
    count = -(-len(state) // BLOCK_TOKENS)
    return [_through_a_file(state.export_block(index)) for index in range(count)]


def _through_a_file(tensors):
    return safetensors.numpy.load(safetensors.numpy.save(dict(tensors)))


def restored(engine, tokens, blocks):
    state = engine.new_state()
    for start, block in zip(range(0, len(tokens), BLOCK_TOKENS), blocks, strict=True):
        state.append_block(tokens[start : start + BLOCK_TOKENS], block)
    return state


def prefilled(engine, tokens):
    state = engine.new_state()
    engine.forward(tokens, state)
    return state


def check_grafts(engine, lengths):
    """Grafts prefixes of each length, with a control: another prefix's state must give another hash."""
    for length in lengths:
        tokens = random_tokens(length + 9, seed=length)
        prefix, cold = tokens[:length], cold_hash(engine, tokens)
        state = restored(engine, prefix, stored_blocks(prefilled(engine, prefix)))
        engine.rewind(state, length)
        assert len(state) == length - length % engine.grain
        assert logits_sha256(engine.forward(tokens[len(state) :], state)) == cold, length
    wrong = restored(engine, prefix, stored_blocks(prefilled(engine, random_tokens(length))))
    assert logits_sha256(engine.forward(tokens[length:], wrong)) != cold


def check_snapshots(engine, chunks=2):
    """Grafts at a snapshot, with a control: the same blocks with another text's snapshot give another hash."""
    length = chunks * engine.grain
    tokens = random_tokens(length + 9)
    made, other = prefilled(engine, tokens[:length]), prefilled(engine, random_tokens(length, seed=1))
    hashes = []
    for source in made, other:
        state = restored(engine, tokens[:length], stored_blocks(made))
        state.append_snapshot([], _through_a_file(source.export_snapshot(length)))
        engine.rewind(state, length)
        hashes.append(logits_sha256(engine.forward(tokens[length:], state)))
    assert hashes[0] == cold_hash(engine, tokens) != hashes[1]


def check_decoding(engine, model, tolerance, *, length=150, count=6):
    """Each decoded token must be the best, to within rounding, under one stock pass over all before it."""
    tokens, state = random_tokens(length), engine.new_state()
    for (token,) in engine.generate(engine.forward(tokens, state), state, count):
        logits = stock_logits(model, tokens)[-1]
        assert logits[token] >= logits.max() - tolerance * logits.std()
        assert state.tokens == tokens
        tokens = [*tokens, token]
    assert len(tokens) == length + count or tokens[-1] == STOP
    assert logits_sha256(engine.forward(tokens[-1:], state)) == cold_hash(engine, tokens)
