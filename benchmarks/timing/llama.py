"""llama.cpp through llama-cpp-python, which must have been built for this processor."""

import numpy as np
from llama_cpp import Llama


class LlamaCpp:
    def __init__(self, path: str, threads: int, flash_attention: bool, all_logits: bool = False) -> None:
        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash_attention}
        self._model = Llama(path, n_ctx=2048, logits_all=all_logits, verbose=False, **options)
        self.forward([1] * 8)

    def forward(self, tokens: list[int], start: int = 0) -> np.ndarray:
        """The last logits, after the first `start` tokens that it holds and these."""
        self._model.n_tokens = start
        self._model.eval(tokens)
        return np.ctypeslib.as_array(self._model._ctx.get_logits_ith(-1), (self._model.n_vocab(),))  # noqa: SLF001

    def score(self, tokens: list[int]) -> np.ndarray:
        self.forward(tokens)
        return self._model.scores[: len(tokens)].copy()

    def generate(self, prompt: list[int], cached: int, count: int) -> list[int]:
        """Greedy, with no sampler to pay for. It holds the first `cached` tokens of the prompt already."""
        reply = [int(self.forward(prompt[cached:], cached).argmax())]
        while len(reply) < count:
            reply.append(int(self.forward(reply[-1:], len(prompt) + len(reply) - 1).argmax()))
        return reply
