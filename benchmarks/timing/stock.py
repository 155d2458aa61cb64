"""Stock transformers, used in the quickest way that it offers."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, DynamicCache
from transformers.utils import logging


class Stock:
    def __init__(self, model: str, dtype: str, threads: int) -> None:
        logging.disable_progress_bar()
        torch.set_num_threads(threads)
        self.dtype, self._model = dtype, AutoModelForCausalLM.from_pretrained(model, dtype=getattr(torch, dtype))
        self.forward([1] * 8, self.new_cache())

    def new_cache(self) -> DynamicCache:
        return DynamicCache(config=self._model.config)

    @torch.inference_mode()
    def forward(self, tokens: list[int], cache: DynamicCache, last: int = 1) -> np.ndarray:
        length = cache.get_seq_length() + len(tokens)
        output = self._model(torch.tensor([tokens]), cache=cache, use_cache=True, logits_to_keep=last)
        assert cache.get_seq_length() == length, "the cache was ignored"
        return output.logits[0].float().numpy()

    @torch.inference_mode()
    def generate(self, tokens: list[int], max_new_tokens: int) -> list[int]:
        prompt = torch.tensor([tokens])
        options = {"attention_mask": torch.ones_like(prompt), "max_new_tokens": max_new_tokens, "do_sample": False}
        return self._model.generate(prompt, **options)[0, len(tokens) :].tolist()

    @torch.inference_mode()
    def save_cache(self, tokens: list[int], length: int, path: Path) -> None:
        """The state of `tokens`, repeated to `length`: restoring takes as long whatever the values are."""
        self.forward(tokens, cache := self.new_cache())
        tensors = {
            f"{part}.{index}": getattr(layer, part)[:, :, torch.arange(length) % len(tokens)].contiguous()
            for index, layer in enumerate(cache.layers)
            for part in ("keys", "values")
        }
        save_file(tensors, path)

    def restore_cache(self, path: Path) -> DynamicCache:
        """Maps the file. Nothing is copied or checked."""
        tensors, cache = load_file(path), self.new_cache()
        for index, layer in enumerate(cache.layers):
            keys, values = tensors[f"keys.{index}"], tensors[f"values.{index}"]
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
            if layer.is_sliding:
                layer.cumulative_length = keys.shape[2]
                layer.keys, layer.values = (each[:, :, 1 - layer.sliding_window :] for each in (keys, values))
        return cache
