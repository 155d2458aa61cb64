"""What a memory works with."""

from dataclasses import dataclass

from ..domain.settings import Policy
from ..models.lazy import LazyModel
from ..store import Store


@dataclass(frozen=True, kw_only=True)
class Resources:
    store: Store
    model: LazyModel
    policy: Policy
