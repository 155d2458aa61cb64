"""What goes upstream without the memory, and how a failure gets back to the client."""

from collections.abc import Mapping

from starlette.requests import Request

from .outlet import EVENT_STREAM, Outlet
from .protocol import Protocol
from .refusal import Refusal
from .responses import dumps
from .service import service_of
from .upstream import UpstreamError, returned_headers

# Anthropic's SDK marks its beta with the first. The others page through the models.
_QUERY = "beta", "limit", "after_id", "before_id"


def headers_for(protocol: Protocol, request: Request) -> dict[str, str]:
    """Those of the client's that go upstream. Its key is never among them."""
    names = *protocol.keyed_headers, *protocol.other_headers
    return {name: ",".join(values) for name in names if (values := request.headers.getlist(name))}


def query_for(request: Request) -> dict[str, str]:
    given = request.query_params if request.scope["query_string"] else {}
    return {name: given[name] for name in _QUERY if name in given}


async def forward(
    request: Request, protocol: Protocol, path: str, body: bytes | None, outlet: Outlet, told: Mapping[str, str]
) -> None:
    """`told` has headers of our own for the reply."""
    upstream = service_of(request).upstream
    if upstream is None:
        raise Refusal(404, f"A local model does not serve /v1{path}. That needs an upstream, named with --base-url.")
    async with upstream.request(path, body, headers_for(protocol, request), query_for(request)) as response:
        headers = {**returned_headers(response), **told}
        if response.content_type != EVENT_STREAM:
            return await outlet.whole(await response.read(), headers)
        await outlet.begin(headers)
        async for piece in response.content.iter_any():
            await outlet.write([piece])
    await outlet.write([], last=True)


async def report(error: Exception, protocol: Protocol, outlet: Outlet) -> int:
    """As the reply, or as the last event of a stream that has begun. Returns the error's status."""
    if isinstance(error, UpstreamError):
        status, body, headers = error.status_code, error.body, error.headers
    else:
        refusal = Refusal.of(error)
        status, body, headers = refusal.status, protocol.error(refusal), refusal.headers
    if outlet.status is None:
        await outlet.whole(dumps(body).encode(), headers, status)
    else:
        # The blank line ends any event that a forwarded stream has left open.
        await outlet.write([b"\n\n", protocol.error_event(body)], last=True)
    return status
