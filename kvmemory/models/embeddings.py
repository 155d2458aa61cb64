"""The small English model that tells how near two tasks are in meaning. The first search for an example loads it.

`KVMEMORY_EMBEDDINGS` is `off`, or a folder with a copy of the model's two files. A process tries once to load the
model, and if that fails it finds examples by their words.
"""

import logging
import os
import threading
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from ..text import similarity
from ..util.files import expand
from ..util.forks import renew_in_children

VARIABLE = "KVMEMORY_EMBEDDINGS"
MODEL = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_FILES = "tokenizer.json", "onnx/model_quantized.onnx"
_MOST_TOKENS = 128
_PATIENCE_SECONDS = 3

logger = logging.getLogger("kvmemory")


class MiniLM:
    def __init__(self, tokenizer: Path, weights: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # With no pool of threads it survives a fork, and does not spin beside the language model.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        model = weights.read_bytes()
        self.name = xxh3_64_hexdigest(model)
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        self.embed("test")  # A model with other inputs fails here, and not in a search.

    def embed(self, shape: str) -> NDArray[np.float32]:
        """One at a time, since the model's rounding depends on the whole batch."""
        tokens = np.array([self._tokenizer.encode(similarity.spelled(shape)).ids], np.int64)
        inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
        total: NDArray[np.float32] = self._session.run(None, inputs)[0][0].sum(axis=0)
        return total / np.float32(np.linalg.norm(total))


class _Loaded:
    """By the value of the variable."""

    def __init__(self) -> None:
        self._models: dict[str, MiniLM | None] = {}
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._lock = threading.Lock()

    def get(self, setting: str) -> MiniLM | None:
        with self._lock:
            if setting not in self._models:
                self._models[setting] = _load(setting)
            return self._models[setting]


_loaded = _Loaded()


def embedder() -> MiniLM | None:
    """None if it is turned off, or cannot be had."""
    setting = os.environ.get(VARIABLE, "")
    return None if setting.lower() in ("off", "0", "false") else _loaded.get(setting)


def can_read(task: str) -> bool:
    """To the model, all texts in another script look alike."""
    letters = [character for character in task[:1000] if character.isalpha()]
    return 2 * sum(letter.isascii() for letter in letters) > len(letters)


def _load(folder: str) -> MiniLM | None:
    try:
        if not folder and find_spec("onnxruntime") is None:
            return None
        return MiniLM(*(expand(folder) / file if folder else _fetched(file) for file in _FILES))
    except Exception as error:  # The errors of the hub's client and of the runtime share no base.
        logger.warning(
            "Examples are found by their words alone, since %s could not be loaded (%s). "
            "Set %s to a folder with its %s, or to off.",
            folder or MODEL,
            str(error).strip().partition("\n")[0] or type(error).__name__,
            VARIABLE,
            " and ".join(_FILES),
        )
        return None


def _fetched(file: str) -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    cached = try_to_load_from_cache(MODEL, file, revision=_REVISION)
    if isinstance(cached, str):
        return Path(cached)
    # A download would wait and try again many times if there is no network.
    get_hf_file_metadata(hf_hub_url(MODEL, file, revision=_REVISION), timeout=_PATIENCE_SECONDS)
    return Path(hf_hub_download(MODEL, file, revision=_REVISION))
