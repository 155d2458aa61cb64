"""What only a new process can show: its start, its peak memory and its first graft.

At the second start, the kernels and the hash of the weights are cached, and neither side asks the hub. Peak memory is
the resident size of a process that reads 4,096 tokens and generates, less its state.
A first graft goes into fresh memory, which is slow and unsteady on a virtual machine whose host
supplies pages on demand.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from .rig import Rig, Row, faster, medians, target

_OURS = """
import json, sys, kvmemory
model, threads, *rest = json.load(sys.stdin)
engine = kvmemory.load_engine(model, threads=threads)
state = engine.new_state()
"""
_START = """
print(engine.forward(engine.chat.encode(rest[0]), state).argmax(), flush=True)
"""
_STOCK_START = """
import json, sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
name, threads, messages, dtype = json.load(sys.stdin)
torch.set_num_threads(threads)
prompt = AutoTokenizer.from_pretrained(name).apply_chat_template(
    messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
)
model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
with torch.inference_mode():
    print(int(model(**prompt, logits_to_keep=1).logits.argmax()), flush=True)
"""
# getrusage would not do: its peak starts from the parent's.
_PEAK = """
list(engine.generate(engine.forward(rest[0], state), state, 32))
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(1024 * int(peak.split()[1]) - engine.new_state().growth(len(state)))
"""
_FIRST_GRAFT = """
import time
from kvmemory.models.graft import StoredStates
from kvmemory.store import Store
folder, tokens = rest
shelf = StoredStates(Store(folder, None), engine, "default")
began = time.perf_counter()
state = shelf.restore(tokens).state
engine.forward(tokens[-1:], state)
assert len(state) == len(tokens) + 1
print(time.perf_counter() - began)
"""


def start(rig: Rig) -> Iterator[Row]:
    """Neither side asks the hub. Ours has been started before, as the rig's engine."""
    messages = [{"role": "user", "content": "Name a bird."}]

    def seconds(code: str, *rest: str) -> float:
        return _run(rig, code, messages, *rest)[0]

    sides = {"ours": partial(seconds, _OURS + _START)}
    found = medians(rig.options.rounds, sides | {dtype: partial(seconds, _STOCK_START, dtype) for dtype in rig.dtypes})
    yield faster("second start, from launch to the first token, against stock", found, 1, 3)


def memory(rig: Rig) -> Iterator[Row]:
    if sys.platform != "linux":
        return
    peak, weights = _run(rig, _OURS + _PEAK, rig.tokens(4096))[1] / 1e6, rig.weight_bytes / 1e6
    row = Row("peak memory beyond the state, against the weights file", f"{peak:,.0f} MB", f"{weights:,.0f} MB")
    yield replace(
        row,
        result=f"{peak - weights:,.0f} MB more",
        must=target("400 MB more", peak <= weights + 400),
        goal=target("250 MB more", peak <= weights + 250),
    )


def first_graft(rig: Rig, store: Path, tokens: list[int]) -> float:
    return _run(rig, _OURS + _FIRST_GRAFT, str(store), tokens)[1]


def _run(rig: Rig, code: str, *values: object) -> tuple[float, float]:
    """The seconds from launch until the process prints a number, and that number."""
    quiet = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    began = time.perf_counter()
    command, pipes = [sys.executable, "-c", code], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=quiet, text=True, **pipes) as process:
        with process.stdin:
            json.dump([rig.options.model, rig.options.threads, *values], process.stdin)
        line = process.stdout.readline()
        seconds = time.perf_counter() - began
    if process.returncode:
        raise SystemExit("A measured process failed. Its error is above.")
    return seconds, float(line)
