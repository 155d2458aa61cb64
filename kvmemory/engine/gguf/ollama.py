"""Finds a model that Ollama has pulled, by reading its folder. Ollama need not be running."""

import json
import os
import re
import sys
from pathlib import Path

from ...domain.errors import InputError, ModelError
from ...util.files import expand
from ..checkpoint import Origin
from .model import Location
from .names import OLLAMA

_HOST, _NAMESPACE, _TAG = "registry.ollama.ai", "library", "latest"
_NAME = re.compile(r"(?:(?:(?:https?://)?(\w[\w.:-]*)/)?(\w[\w-]*)/)?(\w[\w.-]*)(?::(\w[\w.-]*))?", re.ASCII)
_LAYER = "application/vnd.ollama.image."
# Newer models name a renderer that is built into Ollama, and have no template. These are the markers of its turns.
_RENDERERS = {"gemma4": "<|turn>", "qwen3": "<|im_start|>"}
# Where the service that Ollama's installer sets up on Linux keeps its models.
_SERVICE_FOLDER = Path("/usr/share/ollama/.ollama/models")


def pulled(name: str) -> Location:
    short = name.removeprefix(OLLAMA)
    parsed = _NAME.fullmatch(short)
    if parsed is None:
        raise InputError(f"The model is {name!r}. After 'ollama:', give a name as `ollama list` shows it.")
    # Ollama ignores case in names.
    wanted = [part.lower() for part in (parsed[1] or _HOST, parsed[2] or _NAMESPACE, parsed[3], parsed[4] or _TAG)]
    folders, others = _folders(), []
    for folder in folders:
        for manifest in sorted(folder.glob("manifests/*/*/*/*")):
            if [part.lower() for part in manifest.parts[-4:]] == wanted:
                return _location(name, folder, manifest)
            others.append(_shown(*manifest.parts[-4:]))
    raise ModelError(
        f"Ollama has no model {short!r} in {' or '.join(map(str, folders))}, where it has "
        f"{', '.join(others[:20]) or 'none'}. Run `ollama pull {short}`, or set OLLAMA_MODELS to its folder."
    )


def _folders() -> list[Path]:
    chosen = os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'")
    if chosen:
        return [expand(chosen)]
    is_readable = sys.platform == "linux" and os.access(_SERVICE_FOLDER, os.R_OK)
    return [expand("~/.ollama/models"), *([_SERVICE_FOLDER] if is_readable else [])]


def _shown(host: str, namespace: str, model: str, tag: str) -> str:
    return f"{host}/{namespace}/{model}:{tag}".removeprefix(f"{_HOST}/{_NAMESPACE}/").removeprefix(f"{_HOST}/")


def _location(name: str, folder: Path, manifest: Path) -> Location:
    blobs: dict[str, list[Path]] = {}
    try:
        listed = json.loads(manifest.read_bytes())
        for layer in listed["layers"] or ():
            blob = _blob(folder, layer["digest"])
            blobs.setdefault(layer["mediaType"].removeprefix(_LAYER), []).append(blob)
        template = "".join(blob.read_text("utf-8") for blob in blobs.get("template", ()))
        config = json.loads(_blob(folder, listed["config"]["digest"]).read_bytes()) if "config" in listed else {}
        renderer = config.get("renderer", "")
        template = next((marker for start, marker in _RENDERERS.items() if renderer.startswith(start)), template)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise Origin(name).damaged("the manifest", f"{type(error).__name__}: {error}") from error
    if "adapter" in blobs:
        raise ModelError(f"The model {name!r} has an adapter beside its weights. Merge it into them first.")
    if "model" not in blobs:
        raise ModelError(f"The model {name!r} has no GGUF file, as those in Ollama's cloud have none. Use another.")
    return Location(blobs["model"], template)


def _blob(folder: Path, digest: str) -> Path:
    if not re.fullmatch(r"sha256[:-][0-9a-fA-F]{64}", digest):
        raise ValueError(f"a layer has the digest {digest!r:.100}")
    return folder / "blobs" / digest.replace(":", "-")
