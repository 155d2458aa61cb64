"""Prefill and decode beside stock transformers in float32, interleaved in one run. Also how close the logits are."""

import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
from common import parser, print_setting
from transformers import AutoModelForCausalLM

from kvmemory import load_engine
from kvmemory.demo.tasks import KINDS

PREFILL, DECODE = 512, 32
# Feeds tokens to one sequence, and returns the last position's logits.
Step = Callable[[list[int]], np.ndarray]


def rates(step: Step, prompt: list[int]) -> tuple[float, float]:
    """Tokens a second for the prompt, then for greedy decoding after it, one token a pass."""
    time.sleep(0.5)  # torch's threads spin for a while after their work, which would slow whoever runs next.
    began = time.perf_counter()
    logits = step(prompt)
    prefilled = time.perf_counter()
    for _ in range(DECODE):
        logits = step([int(logits.argmax())])
    return len(prompt) / (prefilled - began), DECODE / (time.perf_counter() - prefilled)


@torch.inference_mode()
def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=7)
    options = arguments.parse_args()
    torch.set_num_threads(options.threads)
    engine = load_engine(options.model, threads=options.threads)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    text = "\n\n".join(f"{kind.instances[0].task}\n{kind.solution}" for kind in KINDS)
    prompt = engine.chat.encode([{"role": "user", "content": text * 2}])[:PREFILL]

    def ordered() -> Step:
        state = engine.new_state()
        return lambda tokens: engine.forward(tokens, state)

    def stock() -> Step:
        cache, length = None, 0

        def step(tokens: list[int]) -> np.ndarray:
            nonlocal cache, length
            output = model(torch.tensor([tokens]), cache=cache, use_cache=True, logits_to_keep=1)
            cache, length = output.cache, length + len(tokens)
            assert cache.get_seq_length() == length, "the cache was ignored"
            return output.logits[0, -1].numpy()

        return step

    rounds = [(rates(ordered(), prompt), rates(stock(), prompt)) for _ in range(1 + options.rounds)][1:]
    print_setting(options)
    print(
        "| tokens a second | ordered | stock float32 | ratio | ratio, lowest to highest round |\n|---|---|---|---|---|"
    )
    for index, label in enumerate([f"prefill of {len(prompt)}", f"decode of {DECODE}, no guessing"]):
        ours, theirs = (median(each[side][index] for each in rounds) for side in (0, 1))
        ratios = [mine[index] / other[index] for mine, other in rounds]
        print(f"| {label} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {min(ratios):.2f} to {max(ratios):.2f} |")

    expected = model(torch.tensor([prompt])).logits[0].double().log_softmax(-1)
    found = torch.from_numpy(engine.score(prompt, engine.new_state(), len(prompt))).double().log_softmax(-1)
    divergence = (expected.exp() * (expected - found)).sum(-1).mean()
    agreed = (expected.argmax(-1) == found.argmax(-1)).sum()
    print(f"\nMean KL from stock: {divergence:.1e}. Same top token at {agreed} of {len(prompt)} positions.")


if __name__ == "__main__":
    main()
