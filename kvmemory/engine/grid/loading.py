"""Loads a checkpoint with transformers, and refuses what transformers would only warn about."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from logging import ERROR
from typing import Any

import torch
from transformers.utils import logging

from ...domain.errors import ModelError
from ..checkpoint import Checkpoint, headline
from .config import Config
from .device import free_bytes, is_out_of_memory
from .onednn import use_onednn

# None means the class's default. A config.json could otherwise name kernels to fetch from the hub and run.
_OWN_KERNELS = {"attn_implementation": None, "experts_implementation": None, "trust_remote_code": False}


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' progress bars and reports: whatever matters in them becomes an error here."""
    verbosity = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda make, args, options: make(*args, **options | {"disable": True}))
    logging.set_verbosity(ERROR)
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def require_room(checkpoint: Checkpoint, config: Config, device: torch.device, dtype: torch.dtype) -> None:
    """Sizes the model from its config alone."""
    try:
        with torch.device("meta"):
            outline = config.loader.from_config(copy.deepcopy(config.whole), dtype=dtype, **_OWN_KERNELS)
    except Exception as error:  # Any constructor in transformers, on any options.
        raise checkpoint.damaged("config.json", headline(error)) from error
    needed = outline.num_parameters() * dtype.itemsize
    # On the way to a GPU, weights are converted in RAM. Otherwise they go straight from the file.
    for place in [device] if dtype == config.saved_dtype else [device, torch.device("cpu")]:
        if needed > (free := free_bytes(place)):
            memory = "RAM" if place.type == "cpu" else f"the memory of {place}"
            halve = ', or dtype="bfloat16"' if dtype == torch.float32 and needed < 2 * free else ""
            raise ModelError(
                f"The model {checkpoint.name!r} needs {needed / 1e6:,.0f} MB in {type_name(dtype)}, and "
                f"{free / 1e6:,.0f} MB of {memory} is free. Use a smaller model{halve}."
            )


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def load_model(checkpoint: Checkpoint, config: Config, device: torch.device, dtype: torch.dtype) -> Any:
    try:
        model, report = config.loader.from_pretrained(
            checkpoint.folder,
            config=config.whole,
            dtype=dtype,
            use_safetensors=True,
            use_kernels=False,
            local_files_only=True,
            ignore_mismatched_sizes=True,  # So that they are reported, and can be named.
            output_loading_info=True,
            **_OWN_KERNELS,
        )
    except Exception as error:  # As in require_room.
        if is_out_of_memory(error):
            raise MemoryError from error
        raise checkpoint.damaged("the weights", headline(error)) from error
    if fault := next(_faults(model, config, report), None):
        raise checkpoint.damaged("the weights", fault)
    if getattr(model, "_hf_peft_config_loaded", False):
        raise ModelError(f"The model {checkpoint.name!r} has an adapter beside its weights. Merge it into them first.")
    if device.type == "cpu":
        # These may be views of the file: they would change with it, and its layout would decide their alignment.
        for tensor in (*model.parameters(), *model.buffers()):
            tensor.data = tensor.data.clone()
        use_onednn(model)
    return model.to(device)


def _faults(model: Any, config: Config, report: dict[str, Any]) -> Iterator[str]:
    for name, found, wanted in sorted(report["mismatched_keys"]):
        yield f"{name} is {tuple(found)}, but config.json says {tuple(wanted)}"
    for name in sorted(report["missing_keys"]):
        yield f"{name} is missing"
    # Sound checkpoints carry spare tensors: old mask buffers, other towers, and layers that predict further tokens.
    predicts_further = getattr(config.text, "num_nextn_predict_layers", 0)
    modules = {_unprefixed(model, name): module for name, module in model.named_modules()}
    for name in sorted(report["unexpected_keys"]):
        if parts := re.fullmatch(r"((.+?)\.(\d+)\..+)\.(weight|bias)", _unprefixed(model, name)):
            owner, layers, index, kind = parts.groups()
            if not isinstance(stack := modules.get(layers), torch.nn.ModuleList):
                continue
            spare = predicts_further and int(index) >= len(stack)
            if not spare and (kind == "weight" or hasattr(modules.get(owner), "weight")):
                yield f"config.json has no place for {name}"


def _unprefixed(model: Any, name: str) -> str:
    return name.removeprefix(f"{model.base_model_prefix}.")
