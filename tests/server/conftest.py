"""One proxy and one upstream serve all tests of a file. Each test has a namespace of its own."""

import secrets

import pytest
from provider import Client, provider
from served import OPERATORS, key, served

from kvmemory import Memory
from kvmemory.server.upstream import Upstream

CONFIG = {
    "tools": {"read_only": ["price_of"], "pure": ["double"]},
    "keys": key("asker", "team", "ask")
    | key("reviewer", "team", "review")
    | key("keeper", "team", "admin")
    | key("rival", "rivals", "ask", "review", "admin", "certify", "speak_for_others"),
}


@pytest.fixture(scope="module")
def shared_upstream():
    with provider() as server:
        yield server


@pytest.fixture
def upstream(shared_upstream):
    for noted in shared_upstream.replies, shared_upstream.requests, shared_upstream.heads:
        noted.clear()
    return shared_upstream


@pytest.fixture(scope="module")
def shared_proxy(shared_upstream, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KVMEMORY_API_KEY", "the-upstreams-own-key")
        far_away = Upstream(shared_upstream.url, 30)
    with (
        Memory(tmp_path_factory.mktemp("proxy") / "store", review=True) as memory,
        served(memory, CONFIG, upstream=far_away, model="far-away") as http,
    ):
        http.memory = memory
        yield http


@pytest.fixture
def proxy(shared_proxy, upstream):
    """An HTTP client with the operator's key."""
    shared_proxy.headers["x-kvmemory-namespace"] = secrets.token_hex(4)
    return shared_proxy


@pytest.fixture(params=["openai", "openai-stream", "anthropic", "anthropic-stream"])
def client(request, proxy):
    protocol, _, streams = request.param.partition("-")
    url = str(proxy.base_url).rstrip("/")
    return Client(protocol, bool(streams), url, OPERATORS, proxy.headers["x-kvmemory-namespace"])
