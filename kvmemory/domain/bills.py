"""What a provider charges for, counted so that it can be priced later."""

from dataclasses import dataclass

LOCAL = "local"
UNNAMED = "unknown"


@dataclass(frozen=True, kw_only=True)
class Bill:
    """The tokens of one call of a model."""

    model: str
    # Of the prompt: those that were computed, and those that came from a cache.
    input: int
    cached: int
    output: int
