"""Tokens in, logits and state out. Knows nothing of verifiers or stores."""

import os
import re
from typing import TYPE_CHECKING

from ..domain.errors import InputError, ModelError
from .gguf.names import is_gguf

if TYPE_CHECKING:
    from .base import Engine
    from .checkpoint import Checkpoint
    from .ordered.engine import OrderedEngine

_DTYPES = ("float32", "bfloat16", "float16")


def load_engine(
    model: str | os.PathLike[str],
    *,
    numerics: str = "auto",
    threads: int | None = None,
    device: str | None = None,
    dtype: str | None = None,
) -> "Engine":
    """Loads a checkpoint from a hub name or a folder. HF_HUB_OFFLINE=1 stops the check for a newer revision.

    `model` may also be a GGUF, which runs on the ordered engine: a file's path, "owner/repo:Q4_K_M" on the hub, or
    "ollama:NAME" for a model that Ollama has pulled.

    numerics: "ordered", "grid" or "auto". "auto" takes the ordered engine if it implements the model and the processor,
        and neither a GPU nor a `dtype` is asked for. "ordered" refuses by name any option of the model that it does not
        implement, before the weights are downloaded.
    threads: The default is the lower of the CPU affinity and a cgroup's CPU quota, rounded down.
    device: "cpu", which is the default, "cuda", or a numbered GPU such as "cuda:1". A model runs whole on one device.
    dtype: "float32", "bfloat16" or "float16". The grid engine's default is the type in config.json where the device has
        instructions for it, and otherwise float32, which takes twice the memory of a 16-bit checkpoint.

    ModelError is raised before a weight is read if the model does not fit in memory, or if its files are truncated or
    do not match its config. A model without a chat template gets a plain one.
    """
    if numerics not in ("auto", "ordered", "grid"):
        raise InputError(f"numerics is {numerics!r}. Use 'auto', 'ordered' or 'grid'.")
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 1024):
        raise InputError(f"threads is {threads!r}. Give a whole number from 1 to 1,024, or leave it out.")
    # Through str, torch's own objects for these two serve as well.
    device = "cpu" if device is None else str(device)
    dtype = None if dtype is None else str(dtype).removeprefix("torch.")
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,3})?", device):
        raise InputError(f"device is {device!r}. Use 'cpu', 'cuda', or a numbered GPU such as 'cuda:1'.")
    if dtype not in (None, *_DTYPES):
        raise InputError(f"dtype is {dtype!r}. Use 'float32', 'bfloat16' or 'float16', or leave it out.")
    option = f"device={device!r}" if device != "cpu" else f"dtype={dtype!r}" if dtype else ""
    if is_gguf(model):
        if option or numerics == "grid":
            raise InputError(
                f"The model {os.fspath(model)!r} is a GGUF, which only the ordered engine runs, on a CPU and in the "
                f"file's own types. Leave out {option or 'numerics=' + repr(numerics)}, or use the model's safetensors."
            )
        return _from_gguf(os.fspath(model), threads)
    if option and numerics == "ordered":
        raise InputError(f"The ordered engine does not implement {option}. Leave that out, or use numerics='grid'.")

    # Imported here so that a process which only replays never pays for the compiler, nor either engine for the other.
    from .checkpoint import Checkpoint

    checkpoint = Checkpoint.find(model)
    need = f"{option or 'numerics=' + repr(numerics)} needs the grid engine"
    if not option and numerics != "grid":
        from .ordered.options import Unsupported

        try:
            return _ordered(checkpoint, threads)
        except Unsupported as refusal:
            if numerics == "ordered":
                raise
            need = f"{str(refusal).partition('. ')[0].rstrip('.')}. It needs the grid engine"
    try:
        from .grid.engine import GridEngine
    except ImportError as error:
        raise ModelError(
            f"{need}, which runs on torch and transformers ({error}). "
            'Install them with `pip install -e ".[grid]"` in the clone of kvmemory.'
        ) from error
    return GridEngine(checkpoint, threads, device, dtype)


def _ordered(checkpoint: "Checkpoint", threads: int | None) -> "Engine":
    from .chat import read_chat
    from .limits import require_memory
    from .ordered.spec import read_spec
    from .ordered.tensor_names import parameters
    from .weights import open_safetensors

    spec, engine = read_spec(checkpoint), _ordered_engine()
    # No type is narrower than two bytes, and this check needs no download.
    require_memory(2 * parameters(spec), f"The model {checkpoint.name!r}", "Use a smaller model, or free memory.")
    return engine(checkpoint.name, spec, read_chat(checkpoint), open_safetensors(checkpoint), threads)


def _from_gguf(name: str, threads: int | None) -> "Engine":
    from .gguf.chat import read_chat
    from .gguf.locating import locate
    from .gguf.model import GgufModel
    from .gguf.spec import read_spec
    from .gguf.weights import GgufWeights

    model = GgufModel.open(name, locate(name))
    spec, chat = read_spec(model), read_chat(model)
    return _ordered_engine()(name, spec, chat, GgufWeights(model, spec), threads)


def _ordered_engine() -> "type[OrderedEngine]":
    from .ordered.engine import OrderedEngine
    from .ordered.options import Unsupported
    from .ordered.processors import missing_instructions

    if missing := missing_instructions():
        raise Unsupported(f"This processor lacks {' and '.join(missing)}. The ordered engine needs one with AVX2.")
    return OrderedEngine
