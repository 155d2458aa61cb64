"""The grid engine beside stock transformers on a GPU: first token by prefix length, prefill, decode and hashes.

All sides take turns within each round, in the same type, and the figures are medians after a round of warming up.
The hashes are the distinct ones among the runs of one prompt: cold, restored, and split in two places.
A hot graft is of blocks that an earlier one left on the GPU, or on a CPU in RAM.
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from common import machine
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models
from transformers import AutoModelForCausalLM, DynamicCache, LlamaConfig, logging

from kvmemory import Memory, load_engine
from kvmemory.engine.base import Engine, logits_sha256
from kvmemory.engine.grid import probe
from kvmemory.models.graft import StoredStates
from kvmemory.store import Store

QUESTION, DECODE = 20, 64
# How many times sooner than stock's cold run the first token should come after a hot graft.
GOAL = 10
_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
# Those of SmolLM2-360M and of Llama 3 8B.
SHAPES = {
    "360m": dict(zip(_SIZES, (960, 2560, 32, 15, 5), strict=True), vocab_size=49152, tie_word_embeddings=True),
    "8b": dict(zip(_SIZES, (4096, 14336, 32, 32, 8), strict=True), vocab_size=128256),
}


def save_random_model(shape: str, folder: Path, device: str) -> str:
    """Seeded, in bfloat16, and without a stop token."""
    torch.manual_seed(0)
    config = LlamaConfig(**SHAPES[shape], max_position_embeddings=8192, eos_token_id=None)
    with torch.device(device):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder, max_shard_size="2GB")
    Tokenizer(models.BPE()).save(str(folder / "tokenizer.json"))
    return str(folder)


class Stock:
    def __init__(self, name: str, device: str, dtype: str) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, use_kernels=False).to(device)

    def forward(self, tokens: list[int], cache: Any = None) -> tuple[np.ndarray, Any]:
        before = 0 if cache is None else cache.get_seq_length()
        ids = torch.tensor([tokens], device=self.model.device)
        output = self.model(ids, cache=cache, use_cache=True, logits_to_keep=1)
        assert output.cache.get_seq_length() == before + len(tokens), "the cache was ignored"
        return output.logits[0, -1].float().cpu().numpy(), output.cache

    def save(self, tokens: list[int], path: Path) -> None:
        layers = self.forward(tokens)[1].layers
        save_file({str(i): torch.stack([layer.keys, layer.values]) for i, layer in enumerate(layers)}, path)

    def restore(self, path: Path, length: int) -> Any:
        cache, tensors = DynamicCache(config=self.model.config), load_file(path, device=str(self.model.device))
        for index, layer in enumerate(cache.layers):
            keys, values = tensors[str(index)]
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values, layer.cumulative_length = keys, values, length
        return cache


def milliseconds(sides: dict[Any, Callable[[], object]], rounds: int) -> dict[Any, float]:
    """Each side ends with logits on the host, so the clock waits for the GPU."""
    times: dict[Any, list[float]] = {name: [] for name in sides}
    for _, (name, side) in product(range(1 + rounds), sides.items()):
        began = time.perf_counter()
        side()
        times[name].append(time.perf_counter() - began)
    return {name: 1000 * median(seconds[1:]) for name, seconds in times.items()}


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def first_token(engine: Engine, stock: Stock, prompt: list[int], folder: Path, rounds: int) -> list[object]:
    """One row of the table, for a prompt of which all but the question was stored."""
    prefix = prompt[:-QUESTION]
    with Memory(folder) as memory:
        entry_id = memory.deposit("A task.", "Its solution.", verifier=lambda task, solution: True).entry_id
    store, state, stored = Store(folder, 2**40), engine.new_state(), engine.storable(prefix)
    shelf = StoredStates(store, engine, "default")
    engine.forward(prefix, state)
    engine.rewind(state, len(stored))
    assert entry_id and not shelf.save(entry_id, state, 0.0)
    stock.save(prefix, folder / "stock.safetensors")

    def graft(from_disk: bool = True) -> np.ndarray:
        restored = StoredStates(store, engine, "default").restore(stored, from_disk=from_disk).state
        assert len(restored) == len(stored)
        return engine.forward(prompt[len(stored) :], restored)

    def held() -> np.ndarray:
        engine.rewind(state, len(stored))
        return engine.forward(prompt[len(stored) :], state)

    sides = {
        "graft": graft,
        "hot": lambda: graft(from_disk=False),
        "held": held,
        "cold": lambda: engine.forward(prompt, engine.new_state()),
        "stock cold": lambda: stock.forward(prompt)[0],
        "stock restored": lambda: stock.forward(
            prompt[-QUESTION:], stock.restore(folder / "stock.safetensors", len(prefix))
        )[0],
    }
    times = milliseconds(sides, rounds)
    ours, theirs = [sides["cold"](), graft(), sides["hot"]()], [sides["stock cold"](), sides["stock restored"]()]
    for cut in len(prompt) // 3, len(prompt) - 1:
        state.truncate(0)
        engine.forward(prompt[:cut], state)
        ours.append(engine.forward(prompt[cut:], state))
        theirs.append(stock.forward(prompt[cut:], stock.forward(prompt[:cut])[1])[0])
    store.close()
    hashes = (len(set(map(logits_sha256, side))) for side in (ours, theirs))
    return [f"{len(prefix):,}", *times.values(), times["stock cold"] / times["hot"], *hashes]


def decoder(engine: Engine, prompt: list[int]) -> Callable[[], None]:
    state = engine.new_state()
    logits = engine.forward(prompt, state)

    def decode() -> None:
        state.truncate(len(prompt))
        with patch.object(engine.chat, "stop_tokens", frozenset()):
            assert len(list(engine.generate(logits, state, 1 + DECODE))) == 1 + DECODE

    return decode


def rates(engine: Engine, stock: Stock, prompt: list[int], rounds: int) -> None:
    first, cache = stock.forward(prompt)
    tensors = [dict(vars(layer)) for layer in cache.layers]

    def stock_decode() -> None:
        logits = first
        for layer, before in zip(cache.layers, tensors, strict=True):
            vars(layer).update(before)
        for _ in range(DECODE):
            logits, _ = stock.forward([int(logits.argmax())], cache)

    prefill = {"ours": lambda: engine.forward(prompt, engine.new_state()), "stock": lambda: stock.forward(prompt)}
    decode = {"ours": decoder(engine, prompt), "stock": stock_decode}
    for label, count, sides in ("prefill of", len(prompt), prefill), ("decode after", DECODE, decode):
        ours, theirs = (1000 * count / each for each in milliseconds(sides, rounds).values())
        row(f"{label} {len(prompt):,}", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}")


def chunk_size(load: Callable[[], Engine], size: int, graphs: bool, tokens: list[int], rounds: int) -> None:
    changes = {"GRAPH_GRAIN": size} if graphs else {"GPU_GRAIN": size, "can_capture": lambda model: False}
    with patch.multiple(probe, **changes):
        engine = load()
    sides = {count: lambda count=count: engine.forward(tokens[:count], engine.new_state()) for count in (20, 300, 4096)}
    *cold, decode = milliseconds(sides | {"decode": decoder(engine, tokens[:512])}, rounds).values()
    row(engine.grain, "yes" if graphs else "no", *cold, decode / DECODE)


@torch.inference_mode()
def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a hub name or a folder")
    arguments.add_argument("--shape", choices=SHAPES, help="random weights of this shape, in place of --model")
    arguments.add_argument("--device", default="cuda")
    arguments.add_argument("--dtype", default="bfloat16")
    arguments.add_argument("--prefixes", type=int, nargs="+", default=[256, 1024, 4096, 8000])
    arguments.add_argument("--chunks", type=int, nargs="+", default=[], help="also try these multiples of 64")
    arguments.add_argument("--rounds", type=int, default=7)
    options = arguments.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU, so nothing was measured. Run this on a machine with one, or add --device cpu.")
    logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        name = save_random_model(options.shape, Path(scratch), options.device) if options.shape else options.model

        def load() -> Engine:
            return load_engine(name, device=options.device, dtype=options.dtype)

        engine, stock = load(), Stock(name, options.device, options.dtype)
        if engine.inexact:
            sys.exit(f"There is no graft to measure: {engine.inexact}. Choose another model.")
        if engine.recurrent:
            sys.exit("Stock's side restores only keys and values. Choose a model without recurrent layers.")
        vocabulary = range(stock.model.get_input_embeddings().num_embeddings)
        tokens = random.Random(0).choices(vocabulary, k=engine.context_length)
        fitting = [length for length in options.prefixes if length + QUESTION + DECODE < engine.context_length]
        card = "" if options.device == "cpu" else f"{torch.cuda.get_device_name(options.device)}, "
        print(f"{options.shape or name} in {options.dtype}, chunks of {engine.grain}, {engine.threads} threads")
        print(card + machine("torch", "transformers"))

        ours = "graft from disk", "hot graft", "state in place", "our cold run"
        theirs = "stock cold", "stock restored", f"stock cold / hot graft (goal {GOAL})"
        header("prefix; ms to first token", *ours, *theirs, "our hashes", "stock's")
        for length in fitting:
            row(*first_token(engine, stock, tokens[: length + QUESTION], Path(scratch, str(length)), options.rounds))
        header("tokens a second", "ours", "stock", "ratio")
        for length in sorted({min(each, max(fitting)) for each in (512, 4096)}):
            rates(engine, stock, tokens[:length], options.rounds)
        if options.chunks:
            header("chunk", "graphs", "ms for 20 tokens", "for 300", "for 4,096", "for a decoded token")
            for graphs, size in product((True, False), options.chunks):
                chunk_size(load, size, graphs, tokens, min(options.rounds, 3))


if __name__ == "__main__":
    main()
