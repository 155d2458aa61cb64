"""Finds the GGUF files that a model's name stands for: on disk, on the hub, or among Ollama's."""

import os
import re
from pathlib import Path, PurePosixPath

from ...domain.errors import ModelError
from ...util.files import expand
from ..checkpoint import headline
from .model import SPLIT, Location, parts
from .names import OLLAMA, ON_HUB
from .ollama import pulled
from .weights import TYPE_ADVICE

# Image encoders, importance matrices and draft models lie beside the models, under like names.
_COMPANION = re.compile(r"mmproj|^imatrix|^(mtp|eagle3)-", re.IGNORECASE)
# A file is named for the type of most of its matrices, so these would be refused after the download.
_OTHER_TYPE = re.compile(r"(?<![a-z\d])(Q[123]|Q[45]_1|[IT]Q\d|MXFP4|NVFP4)(_[KSMLXN01]{1,3}){0,2}$", re.IGNORECASE)


def locate(name: str) -> Location:
    path = expand(name)
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        if name.startswith(OLLAMA):
            return pulled(name)
        on_hub = ON_HUB.fullmatch(name)
        if on_hub:
            return Location(_download(name, on_hub["repository"], on_hub["tag"]))
        raise ModelError(f"The model {name!r} is not a file. Give the path of a .gguf file, or owner/repo:Q4_K_M.")
    return Location([path.with_name(part) for part in parts(path.name)])


def _download(name: str, repository: str, tag: str) -> list[Path]:
    from huggingface_hub import hf_hub_download

    revision, files = _listing(name, repository)
    try:
        return [Path(hf_hub_download(repository, part, revision=revision)) for part in parts(_choose(name, files, tag))]
    except ModelError:
        raise
    except Exception as error:  # The hub's client raises its transport's errors, which share no base.
        raise ModelError(f"Cannot download the model {name!r} ({headline(error)}). Check the connection.") from error


def _listing(name: str, repository: str) -> tuple[str | None, list[str]]:
    """The repository's newest revision and its files or, if the hub does not answer, the files in the cache."""
    from huggingface_hub import model_info, scan_cache_dir
    from huggingface_hub.errors import CacheNotFound

    try:
        info = model_info(repository, timeout=10)
        return info.sha, [file.rfilename for file in info.siblings or ()]
    except Exception as error:  # As in _download.
        try:
            cached = [repo for repo in scan_cache_dir().repos if repo.repo_id == repository]
        except CacheNotFound:
            cached = []
        revisions = [revision for repo in cached for revision in repo.revisions]
        for revision in sorted(revisions, key=lambda revision: -revision.last_modified):
            files = [file.file_path.relative_to(revision.snapshot_path).as_posix() for file in revision.files]
            if _matching(files, name.rpartition(":")[2]):
                return revision.commit_hash, files
        raise ModelError(
            f"The hub did not supply the model {name!r} ({headline(error)}). Check the name and the connection; "
            "a gated model needs `hf auth login`."
        ) from error


def _choose(name: str, files: list[str], tag: str) -> str:
    matching = _matching(files, tag)
    if len(matching) == 1:
        other = _OTHER_TYPE.search(_stem(matching[0]))
        if other:
            raise ModelError(f"The model {name!r} stores its weights as {other[0]}. {TYPE_ADVICE}")
        return matching[0]
    choices = ", ".join(matching or _models(files))
    if not choices:
        raise ModelError(f"The repository of the model {name!r} has no GGUF file. Leave out ':{tag}'.")
    raise ModelError(
        f"The model {name!r} matches {len(matching) or 'none'} of its repository's files. "
        f"After the colon, give the end of one of these names: {choices}."
    )


def _matching(files: list[str], tag: str) -> list[str]:
    """Those whose names end in the tag. Of `model-Q4_0` and `model-UD-Q4_0`, the tag Q4_0 means the first."""
    ending = re.compile(rf"(^|[-._/]){re.escape(_stem(tag))}$", re.IGNORECASE)
    found = [file for file in _models(files) if ending.search(_stem(file))]
    found = [file for file in found if _stem(file).lower() == _stem(tag).lower()] or found
    lengths = [len(_stem(PurePosixPath(file).name)) for file in found]
    shortest = [file for file, length in zip(found, lengths, strict=True) if length == min(lengths)]
    start = ending.sub("", _stem(PurePosixPath(shortest[0]).name)) if found else ""
    is_one_model = all(PurePosixPath(file).name.startswith(start) for file in found)
    if not is_one_model:
        return found
    # Some repositories hold a model both whole and split.
    return [file for file in shortest if not SPLIT.search(file)] or shortest


def _models(files: list[str]) -> list[str]:
    """One file for each: the first, where it is split."""
    ggufs = [file for file in files if file.lower().endswith(".gguf")]
    return sorted({parts(file)[0] for file in ggufs if not _COMPANION.search(PurePosixPath(file).name)})


def _stem(file: str) -> str:
    return re.sub(r"\.gguf$", "", SPLIT.sub("", file), flags=re.IGNORECASE)
