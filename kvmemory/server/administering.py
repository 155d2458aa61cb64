"""The routes for versions, forgetting, statistics, health and Prometheus."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from .config import Name, Record
from .refusal import Refusal
from .responses import json_response
from .service import Caller, key_of, requires, service_of

router = APIRouter(prefix="/kvmemory", tags=["admin"])
Admin = Annotated[Caller, requires("admin")]

# These would tell a key of the other namespaces' use.
_OF_WHOLE_STORE = "state_bytes", "disk_budget"


class Version(Record):
    key: Name
    version: Name


@router.post("/versions")
def set_version(body: Version, caller: Admin) -> Response:
    """Publishes a dependency's current version, and withholds entries with another. Needs the right `admin`."""
    caller.memory.set_version(body.key, body.version)
    return json_response(body.model_dump())


@router.delete("/answers/{id}")
def forget(id: str, caller: Admin) -> Response:
    """Erases an answer or an entry, and the entries derived from it. Needs the right `admin`."""
    erased = caller.memory.forget(caller.lasting(id))
    if not erased:
        raise Refusal(404, f"This namespace holds nothing of {id[:200]!r}. Check the id and the namespace.")
    return json_response({"erased": erased})


@router.delete("/namespace")
def erase_namespace(caller: Admin) -> Response:
    """Erases all that one namespace has, but not the namespaces beneath it. Needs the right `admin`."""
    return json_response(caller.memory.erase_namespace())


@router.get("/stats")
def stats(caller: Admin, since: Annotated[str | None, Query(description="Such as 7d, or a date.")] = None) -> Response:
    """Gives calls, tokens, seconds and money, by route and by day. Needs the right `admin`."""
    counted = vars(caller.memory.stats(since))
    return json_response({name: value for name, value in counted.items() if name not in _OF_WHOLE_STORE})


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    """Gives Prometheus this process's counts for the key's namespace and those beneath it. Needs the right `admin`."""
    namespace = key_of(request, "admin").namespace
    return Response(service_of(request).metrics[namespace].text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/health")
async def health() -> Response:
    """Answers while the server takes requests, which it does without its store too. Needs no key."""
    return json_response({"status": "ok"})
