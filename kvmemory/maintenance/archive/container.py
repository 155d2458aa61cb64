"""The archive's file. Nothing is ever unpacked to disk, so no name in it can choose where a byte is written."""

import hashlib
import json
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import IO, Any

from ...domain.errors import InputError
from ...util.digest import sha256
from ...util.files import expand, move_over, staged
from ...util.progress import working

FORMAT = 4
MANIFEST = "manifest.json"
VERSIONS, ENTRIES, DOCUMENTS, STATES = "versions.jsonl", "entries.jsonl", "documents.jsonl", "states.jsonl"
FAMILIES = "families.jsonl"
# What each format has besides blocks and its manifest.
RECORDS = (VERSIONS, ENTRIES, DOCUMENTS, STATES, FAMILIES)
_RECORDS_OF = {1: RECORDS[:-1], 2: RECORDS, 3: RECORDS, 4: RECORDS}

MAX_BYTES = 2**40
MAX_MEMBERS = 2_000_000
# A line of records, a block, or the manifest: what is held in memory at once.
MAX_PIECE = 2**30
# Ours are not compressed. One that was packed again may unpack to this many times its size, or to `_ALWAYS_BYTES`.
MAX_RATIO = 100
_ALWAYS_BYTES = 2**25
_BLOCK = re.compile(r"blocks/[0-9a-f]{64}\.safetensors")
_SEAL_BYTES = 64
_END_BYTES = 22
_ADVICE = "Nothing was imported. Copy or export it again."


def block_member(name: str) -> str:
    return f"blocks/{name}.safetensors"


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._bytes = archive, 0
        self.files: dict[str, dict[str, Any]] = {}

    def add(self, member: str, pieces: Iterable[bytes]) -> None:
        hashed, size = hashlib.sha256(), 0
        with self._archive.open(member, "w", force_zip64=True) as file:
            for piece in pieces:
                hashed.update(piece)
                size += file.write(piece)
        self.files[member] = {"sha256": hashed.hexdigest(), "size": size}
        self._bytes += size
        if self._bytes > MAX_BYTES - MAX_PIECE or len(self.files) >= MAX_MEMBERS:
            raise InputError(
                f"The archive would pass {MAX_BYTES:,} bytes or {MAX_MEMBERS:,} files. Leave out the state."
            )

    def add_records(self, member: str, records: Iterable[object]) -> None:
        self.add(member, (json.dumps(record, default=vars, ensure_ascii=False).encode() + b"\n" for record in records))


@contextmanager
def writing(path: Path, namespace: str) -> Iterator[Writer]:
    """The file appears whole or not at all. The zip's comment is a seal: the SHA-256 of every byte before it."""
    try:
        with staged(path) as temporary:
            with temporary.open("r+b") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    yield (writer := Writer(archive))
                    manifest = {"kvmemory_archive": FORMAT, "namespace": namespace, "files": writer.files}
                    archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, indent=1))
                    archive.comment = bytes(_SEAL_BYTES)
                file.write(_seal(file))
                file.flush()
                os.fsync(file.fileno())
            move_over(temporary, path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Check the path and the disk.") from None


class Reader:
    """An archive whose names, sizes and hashes have all been checked."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name, size = name, file.seek(0, os.SEEK_END)
        with self._unpacking("is cut short, or is not a kvmemory archive"):
            self._archive = zipfile.ZipFile(file)
        members = self._members(size)
        with self._unpacking():
            text = self._archive.read(MANIFEST)
        self.id = sha256(text)
        self.namespace, self._files = self._manifest(text)
        if odd := members.keys() ^ {MANIFEST, *self._files}:
            raise self.refusal(f"was altered: its manifest and its contents disagree about {min(odd)!r}")
        with working("Checking the archive", len(self._files)) as advance:
            for member in self._files:
                for _ in self._pieces(member, by_line=False):
                    pass
                advance(1)
        if not _is_sealed(file, self._archive.comment):
            raise self.refusal("was altered or cut short: it does not match its seal")

    def __contains__(self, member: str) -> bool:
        return member in self._files

    def size(self, member: str) -> int:
        return self._files[member][1]

    def records(self, member: str) -> Iterator[tuple[int, Any]]:
        """With their lines. The hash is checked again at the end, in case the file has changed meanwhile."""
        for line, text in enumerate(self._pieces(member, by_line=True) if member in self else (), 1):
            try:
                yield line, json.loads(text)
            except (ValueError, RecursionError):
                raise self.refusal(
                    f"is damaged: line {line} of {member} is not JSON of at most {MAX_PIECE:,} bytes"
                ) from None

    def read(self, member: str) -> bytes:
        return b"".join(self._pieces(member, by_line=False))

    def refusal(self, cause: str, advice: str = _ADVICE) -> InputError:
        return InputError(f"{self.name} {cause}. {advice}")

    def _members(self, size: int) -> dict[str, zipfile.ZipInfo]:
        listed = self._archive.infolist()
        for member in listed:
            if re.search(r"^[/\\]|^\w:|(^|[/\\])\.\.([/\\]|$)", member.filename):
                raise self.refusal(f"names a path outside itself, {member.filename!r}", "Nothing was imported.")
        unpacked, limit = (
            sum(member.file_size for member in listed),
            min(MAX_BYTES, max(_ALWAYS_BYTES, MAX_RATIO * size)),
        )
        if unpacked > limit or len(listed) > MAX_MEMBERS:
            raise self.refusal(
                f"is too large when unpacked: {unpacked:,} bytes in {len(listed):,} files",
                f"The limits for a file of its size are {limit:,} bytes and {MAX_MEMBERS:,} files.",
            )
        members = {member.filename: member for member in listed if not member.is_dir()}
        if MANIFEST not in members:
            raise self.refusal(
                f"is not a kvmemory archive: it has no {MANIFEST}", "Give a file from `kvmemory export`."
            )
        if len(members) < sum(not member.is_dir() for member in listed):
            raise self.refusal("was altered: it holds two files of one name")
        for name, member in members.items():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # Others unpack without a bound.
                raise self.refusal(f"was altered: {name!r} is compressed by another method than deflate")
            if name not in RECORDS and member.file_size > MAX_PIECE:
                raise self.refusal(f"is too large when unpacked: {name!r} has more than {MAX_PIECE:,} bytes")
        return members

    def _manifest(self, text: bytes) -> tuple[str, dict[str, tuple[str, int]]]:
        try:
            manifest = json.loads(text)
            if (version := manifest["kvmemory_archive"]) not in _RECORDS_OF:
                raise self.refusal(
                    f"has format {version!r}, and this kvmemory reads up to {FORMAT}", "Upgrade kvmemory."
                )
            files = {name: (member["sha256"], member["size"]) for name, member in manifest["files"].items()}
            namespace = manifest["namespace"]
        except InputError:
            raise
        except (ValueError, RecursionError, KeyError, TypeError, AttributeError):
            raise self.refusal(f"is not a kvmemory archive, or its {MANIFEST} is damaged") from None
        if odd := {name for name in files if not _BLOCK.fullmatch(name)} ^ {*_RECORDS_OF[version]}:
            raise self.refusal(
                f"was altered: {min(odd)!r} is {'no part of an archive' if min(odd) in files else 'missing'}"
            )
        return namespace, files

    def _pieces(self, member: str, by_line: bool) -> Iterator[bytes]:
        hashed, size = hashlib.sha256(), 0
        with self._unpacking(), self._archive.open(member) as packed, BufferedReader(packed) as file:  # type: ignore[type-var]
            while piece := file.readline(MAX_PIECE) if by_line else file.read(2**20):
                hashed.update(piece)
                size += len(piece)
                yield piece
        if (hashed.hexdigest(), size) != self._files[member]:
            raise self.refusal(f"was altered: {member} does not have the hash in the manifest")

    @contextmanager
    def _unpacking(self, cause: str = "was altered or is damaged") -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, OverflowError) as error:
            raise self.refusal(f"{cause} ({error})") from None


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Reader]:
    try:
        if not stat.S_ISREG(expand(path).stat().st_mode):  # It is read more than once, so a pipe will not do.
            raise OSError(0, "it is not a regular file")
        file = expand(path).open("rb")
    except OSError as error:
        raise InputError(f"{os.fspath(path)} cannot be read: {error.strerror}. Check the path.") from None
    with file:
        yield Reader(os.fspath(path), file)


def _is_sealed(file: IO[bytes], comment: bytes) -> bool:
    """One that was packed again has no comment, and so ends in that length: zero."""
    if comment:
        return _seal(file) == comment == file.read()
    file.seek(-_END_BYTES, os.SEEK_END)
    return (end := file.read()).startswith(b"PK\x05\x06") and end.endswith(b"\0\0")


def _seal(file: IO[bytes]) -> bytes:
    """Leaves the file where the seal begins."""
    hashed, left = hashlib.sha256(), file.seek(0, os.SEEK_END) - _SEAL_BYTES
    file.seek(0)
    while left > 0 and (piece := file.read(min(left, 2**20))):
        hashed.update(piece)
        left -= len(piece)
    return hashed.hexdigest().encode()
