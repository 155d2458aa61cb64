"""Reads a checkpoint's tensors, and hashes them by content whatever files they are spread over."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (importing it teaches numpy, and so safetensors, bfloat16)
import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open

from ..digest import digest
from ..errors import ModelError
from ..files import write_whole
from ..progress import working
from .checkpoint import Checkpoint

_TYPES = ("BF16", "F16", "F32")
# File times are coarse, so a file changed this recently could change again and look the same.
_SETTLED_NS = 2_000_000_000


class Weights:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._opened_at = time.time_ns()
        self._identities = {path: _identity(path) for path in checkpoint.weight_files()}
        self._files: dict[Path, Any] = {}
        for path in self._identities:
            try:
                self._files[path] = safe_open(path, framework="numpy", backend="pread")
            except (SafetensorError, OSError) as error:
                raise checkpoint.damaged(path.name, error) from error
        self._homes = {name: path for path, file in self._files.items() for name in file.keys()}  # noqa: SIM118

    def __contains__(self, name: str) -> bool:
        return name in self._homes

    def expect(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Checks, from the headers alone, that the checkpoint has these tensors and no others that matter."""
        for name in sorted(shapes.keys() | self._homes.keys()):
            if name.endswith("rotary_emb.inv_freq"):  # Old checkpoints saved this table; transformers ignores it too.
                continue
            if name not in shapes:
                raise self._checkpoint.damaged("the weights", f"config.json has no place for {name}")
            if name not in self._homes:
                raise self._checkpoint.damaged("the weights", f"{name} is missing")
            header = self._files[self._homes[name]].get_slice(name)
            if (shape := tuple(header.get_shape())) != shapes[name]:
                raise self._checkpoint.damaged("the weights", f"{name} is {shape}, but config.json says {shapes[name]}")
            if header.get_dtype() not in _TYPES:
                raise ModelError(
                    f"The model {self._checkpoint.name!r} stores {name} as {header.get_dtype()}. "
                    "Use a checkpoint in bfloat16, float16 or float32."
                )

    def read(self, name: str) -> NDArray[Any]:
        path = self._homes[name]
        try:
            return np.asarray(self._files[path].get_tensor(name))
        except (SafetensorError, OSError) as error:
            raise self._checkpoint.damaged(path.name, error) from error

    def digest(self) -> str:
        """Call this after the last `read`: it also checks that no file changed while it was being read."""
        hashes: dict[str, str] = {}
        for path in self._files:
            hashes |= self._hashes(path)
        return digest(hashes)

    def _hashes(self, path: Path) -> dict[str, str]:
        identity = self._identities[path]
        cache = user_cache_path("kvmemory") / "weights" / f"{digest(identity)}.json"
        try:
            hashes: dict[str, str] = json.loads(cache.read_bytes())
        except (OSError, ValueError):
            hashes = self._compute_hashes(path)
            if self._opened_at - identity[-1] > _SETTLED_NS:
                with suppress(OSError):  # Without a cache folder, each start hashes again.
                    write_whole(cache, json.dumps(hashes).encode())
        if not path.exists() or _identity(path) != identity:
            raise ModelError(f"{path} changed while it was being read. Load the model again.")
        return hashes

    def _compute_hashes(self, path: Path) -> dict[str, str]:
        hashes, names = {}, [name for name, home in self._homes.items() if home == path]
        with working("Hashing weights", len(names)) as advance:
            for name in names:
                tensor = self.read(name)
                content = hashlib.sha256(tensor.reshape(-1).view(np.uint8).data).hexdigest()
                hashes[name] = digest(tensor.dtype.name, tensor.shape, content)
                advance(1)
        return hashes


def _identity(path: Path) -> tuple[str, int, int, int, int]:
    """Changes whenever the contents can have: a copy can keep the size and the modification time, but not ctime."""
    status = path.stat()
    return str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
