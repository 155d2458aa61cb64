"""The memory and the choices, for adapters that a framework wants as pydantic models."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from kvmemory import InputError, Memory
from kvmemory.domain.settings import NAMES, OnUnverified, Settings
from kvmemory.tools.scopes import chosen


class WithMemory(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    memory: Memory = Field(exclude=True, repr=False)
    namespace: str | None = None
    depends_on: Any = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        self._settings()
        return self

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls, given: Any) -> Any:
        refuse_misspelt(given.keys() - cls.model_fields.keys() if isinstance(given, dict) else ())
        return given

    def _chosen(self, *own: Mapping[str, Any] | None) -> Settings:
        return chosen(self._settings(), self.memory._namespace, *own)

    def _settings(self) -> Settings:
        return Settings(**{name: getattr(self, name) for name in NAMES if name in type(self).model_fields})


class Recalling(WithMemory):
    """Only entries with this system prompt and these tools are found."""

    system: str | None = None
    tools: Any = Field(default=None, exclude=True)


class Solving(WithMemory):
    verifier: Any = Field(default=None, exclude=True, repr=False)
    extract: Any = Field(default=None, exclude=True, repr=False)
    ttl: float | None = None
    attempts: int = 3
    seed: int = 0
    max_new_tokens: int = 512
    on_unverified: OnUnverified = "return"


def own_choices(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Ours among the keywords of a framework's call."""
    refuse_misspelt(keywords)
    return {name: keywords[name] for name in NAMES if name in keywords}


def refuse_misspelt(names: Iterable[str]) -> None:
    """Frameworks pass any keyword along, but a lost verifier or namespace must not go unnoticed."""
    for name in set(names) - {*NAMES, "max_tokens"}:
        if meant := get_close_matches(name, NAMES, 1, 0.82):
            raise InputError(f"There is no choice {name!r}. Write {meant[0]}.")
