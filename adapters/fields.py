"""The memory and the choices, for adapters that a framework wants as pydantic models."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from kvmemory import Memory
from kvmemory.loop import Settings

from .arguments import CHOICES, refuse_misspelt


class MemoryFields(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    memory: Memory = Field(exclude=True, repr=False)
    namespace: str | None = None
    depends_on: Any = Field(default=None, exclude=True)
    system_key: str | None = None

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
        return self.memory.runtime.settings(self._settings(), *own)

    def _settings(self) -> Settings:
        return Settings(**{name: getattr(self, name) for name in CHOICES if name in type(self).model_fields})


class RetrieverFields(MemoryFields):
    """Only entries with this system prompt and these tools are found. Without `tools`, they may have any."""

    system: str | None = None
    tools: Any = Field(default=None, exclude=True)


class SolverFields(MemoryFields):
    verifier: Any = Field(default=None, exclude=True, repr=False)
    extract: Any = Field(default=None, exclude=True, repr=False)
    examples: Any = None
    ttl: float | None = None
    attempts: int = Settings.attempts
    seed: int = Settings.seed
    max_new_tokens: int = Settings.max_new_tokens
    on_unverified: Literal["return", "raise"] = Settings.on_unverified
