"""The memory and the choices, for adapters that a framework wants as pydantic models."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from kvmemory import Memory
from kvmemory.settings import NAMES, OnUnverified, Settings


class WithMemory(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    memory: Memory = Field(exclude=True, repr=False)
    namespace: str | None = None
    depends_on: Any = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        self._settings()
        return self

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
