"""The server's TOML file, as records. Reading it needs none of the server's own packages."""

import os
import tomllib
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ..domain.errors import InputError
from ..domain.input_files import SAVE, read_saved
from ..domain.inputs import MAX_NAME
from .upstream_state import NAMES

Right = Literal["ask", "review", "admin", "certify", "speak_for_others"]
_NOT_BLANK = r"\S"
Name = Annotated[str, Field(max_length=MAX_NAME, pattern=_NOT_BLANK)]

_LARGEST_FILE = 2**22


class Record(BaseModel):
    """Refuses unknown names and values of another type, so that a slip never passes for a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, hide_input_in_errors=True)


class KeyConfig(Record):
    # The environment variable that holds the key, its SHA-256 in hex, or the key itself.
    env: Name | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    key: str | None = Field(default=None, repr=False)
    namespace: Name
    rights: list[Right] = ["ask"]

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if [self.env, self.sha256, self.key].count(None) != 2:
            raise ValueError("give exactly one of env, sha256 and key")
        return self


class VerifierConfig(Record):
    # A registered name, or MODULE:NAME.
    name: Name
    settings: dict[str, Any] = {}
    # Whether to run the reply's Python program, and verify what it prints.
    program: bool = False


class ToolsConfig(Record):
    read_only: list[Name] = []
    pure: list[Name] = []

    @model_validator(mode="after")
    def _has_each_once(self) -> Self:
        if both := {*self.read_only} & {*self.pure}:
            raise ValueError(f"{min(both)!r} is both read_only and pure, so take it out of one list")
        return self


class RequestsConfig(Record):
    # The names under which clients reach the server, besides those of loopback.
    hosts: list[Name] = []
    # Fields of a request that are left out of its task's key.
    unkeyed_fields: list[Name] = []
    # Fields that may go upstream although they name what is kept in the operator's account.
    upstream_state: list[Name] = []

    @model_validator(mode="after")
    def _names_known_state(self) -> Self:
        if unknown := {*self.upstream_state} - {*NAMES}:
            raise ValueError(f"upstream_state has {min(unknown)!r}, which is none of {', '.join(NAMES)}")
        return self


class Limits(Record):
    body_bytes: int = Field(default=32 * 2**20, ge=1)
    head_seconds: float = Field(default=30, gt=0, le=86_400)
    body_seconds: float = Field(default=60, gt=0, le=86_400)
    nesting: int = Field(default=64, ge=8, le=200)
    concurrency: int = Field(default=128, ge=1, le=256)
    queue: int = Field(default=512, ge=0)
    # How long the upstream may be silent, and how long SIGTERM waits for what is in flight.
    upstream_seconds: float = Field(default=600, gt=0, le=86_400)
    shutdown_seconds: int = Field(default=600, ge=1, le=86_400)


class Config(Record):
    verifier: VerifierConfig | None = None
    tools: ToolsConfig = ToolsConfig()
    keys: dict[Name, KeyConfig] = {}
    requests: RequestsConfig = RequestsConfig()
    limits: Limits = Limits()


def read_config(path: str | os.PathLike[str] | None) -> Config:
    if path is None:
        return Config()
    text = read_saved(path, None, _LARGEST_FILE, SAVE)
    try:
        return Config.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{os.fspath(path)} is not TOML: {error}.") from None
    except ValidationError as error:
        raise InputError(f"{os.fspath(path)} cannot be used. {complaint(error)}") from None


def complaint(error: Any) -> str:
    """The first of pydantic's or FastAPI's errors, without the value, which may be a key."""
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))[:200] or "Its value"
    if first["type"] == "extra_forbidden":
        return f"{place} is not a known name. Check its spelling and its place."
    if first.get("ctx", {}).get("pattern") == _NOT_BLANK:
        return f"{place} is empty. Give a name."
    return f"{place}: {first['msg'].removeprefix('Value error, ')}."
