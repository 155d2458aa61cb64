"""What all routes share, and how a route gets the memory of its caller's namespace."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, Query, Request

from ..domain.errors import InputError
from ..domain.settings import Settings
from ..memory import Memory
from .config import Config, Right
from .keys import Key, Keys
from .metrics import Metrics
from .refusal import Refusal
from .stream_ids import StreamIds
from .upstream import Upstream

NAMESPACE_HEADER = "x-kvmemory-namespace"
_QUERY = frozenset(["namespace", "limit", "since"])


@dataclass(frozen=True, kw_only=True)
class Service:
    # Routes reach it only through `memory_for`, so that each stays in its key's namespace.
    memory: Memory
    keys: Keys
    config: Config = field(default_factory=Config)
    # The choices of every request, with the configured verifier.
    settings: Settings = field(default_factory=Settings)
    # Without one, the memory's own model answers.
    upstream: Upstream | None = None
    # The local model's name, or the upstream's model for a request that names none.
    model: str | None = None
    # By the namespace of the key that asked.
    metrics: defaultdict[str, Metrics] = field(default_factory=lambda: defaultdict(Metrics))
    stream_ids: StreamIds = field(default_factory=StreamIds)

    def model_for(self, named: str | None) -> str:
        """A local model answers whichever name a request gives."""
        if self.upstream is None:
            return self.model or "kvmemory"
        if model := named or self.model:
            return model
        raise InputError("model is missing. Name one in the request, or start the server with --model.")

    def memory_for(self, key: Key, beneath: str | None = None) -> Memory:
        return self.memory.using(key.namespace_for(beneath))


@dataclass(frozen=True, kw_only=True)
class Caller:
    key: Key
    memory: Memory
    stream_ids: StreamIds = field(default_factory=StreamIds)

    def lasting(self, given: str) -> str:
        """The id that the memory knows, for one that may be from a live stream's headers."""
        return self.stream_ids.lasting(self.memory.namespace, given)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def key_of(request: Request, right: Right) -> Key:
    """The guard has found it, for every path under /v1 and /kvmemory that is not open."""
    key: Key = request.state.key
    key.require(right)
    return key


def namespace_in(request: Request, named: str | None) -> str | None:
    """The name beneath the key's namespace, from the header, the query, or as `named` in the body."""
    try:
        names = {header.encode("latin-1").decode() for header in request.headers.getlist(NAMESPACE_HEADER)}
    except UnicodeDecodeError:
        raise Refusal(400, f"{NAMESPACE_HEADER} is not UTF-8. Send it as that.") from None
    if request.scope["query_string"]:
        names.update(request.query_params.getlist("namespace"))
    if named is not None:
        names.add(named)
    if len(names) > 1:
        raise Refusal(400, "The request names two namespaces, in its headers, its query or its body. Give one.")
    return names.pop() if names else None


def requires(right: Right) -> Any:
    """For a route's parameter: `caller: Annotated[Caller, requires("review")]`."""

    async def caller(
        request: Request, namespace: Annotated[str | None, Query(description="One beneath the key's own.")] = None
    ) -> Caller:
        key, service = key_of(request, right), service_of(request)
        # A slip in naming a namespace must not turn the request on the key's own.
        if unknown := request.query_params.keys() - _QUERY:
            raise Refusal(400, f"{min(unknown)[:200]!r} is not a known name in a query. /kvmemory/docs lists them.")
        if request.method != "POST" and await request.body():
            raise Refusal(400, f"{request.method} takes no body. Name a namespace with ?namespace=NAME.")
        memory = service.memory_for(key, namespace_in(request, namespace))
        return Caller(key=key, memory=memory, stream_ids=service.stream_ids)

    return Depends(caller)
