"""The pages that list what waits, what is served, the families and the namespaces."""

from typing import Annotated

from fastapi import Query, Request, Response

from ...domain.inputs import MAX_NAME
from ...knowledge.pending import count_waiting
from ...knowledge.search import search_entries, search_families
from ..service import service_of
from .rendering import ROOT, redirect
from .visit import Visitor, page_router

router = page_router()

ON_A_PAGE = 20
# Three approvals make a family, which may then settle an item's other answers.
ANSWERS_AT_FIRST, ANSWERS_IN_FULL = 3, 200
MOST_NAMESPACES = 1_000

Start = Annotated[int, Query(ge=0, le=10**8)]
Words = Annotated[str, Query(max_length=MAX_NAME)]


@router.get("")
def pending(visit: Visitor, start: Start = 0, unfold: str = "") -> Response:
    items = visit.memory.pending(start + ON_A_PAGE + 1)[start:]
    shown = [(item, ANSWERS_IN_FULL if item.id == unfold else ANSWERS_AT_FIRST) for item in items[:ON_A_PAGE]]
    return visit.page("pending", items=shown, start=start, more=start + ON_A_PAGE if items[ON_A_PAGE:] else None)


@router.get("/")
async def pending_with_a_slash() -> Response:
    return redirect(ROOT)


@router.get("/served")
def served(request: Request, visit: Visitor, q: Words = "", start: Start = 0) -> Response:
    namespace = visit.memory.namespace
    query = service_of(request).stream_ids.lasting(namespace, q.strip())
    found = search_entries(visit.memory.resources.store, namespace, query, start, ON_A_PAGE)
    return visit.page("served", found=found, q=q, start=start)


@router.get("/families")
def families(visit: Visitor, q: Words = "", start: Start = 0) -> Response:
    found = search_families(visit.memory.families(), q)[start:]
    more = start + ON_A_PAGE if found[ON_A_PAGE:] else None
    return visit.page("families", families=found[:ON_A_PAGE], q=q, start=start, more=more)


@router.get("/namespaces")
def namespaces(visit: Visitor) -> Response:
    own = visit.session.key.namespace
    waiting = count_waiting(visit.memory.resources.store)
    names = [name for name in visit.memory.namespaces() if name.startswith(f"{own}/")]
    names.sort(key=lambda name: -waiting[name])
    rows = [(name, name[len(own) + 1 :], waiting[name]) for name in [own, *names[:MOST_NAMESPACES]]]
    return visit.page("namespaces", rows=rows, left_out=len(names[MOST_NAMESPACES:]))
