"""The server on loopback, in a thread of the test's own process."""

import threading
import time
from contextlib import contextmanager

import httpx

from kvmemory.server.app import create_app
from kvmemory.server.config import Config
from kvmemory.server.keys import Keys
from kvmemory.server.running import listen, server_for, url_of
from kvmemory.server.service import Service

OPERATORS = "the-key-of-the-operator"


def secret(name):
    return f"the-secret-key-of-{name}"


def key(name, namespace, *rights):
    """As a part of the config's table `keys`."""
    return {name: {"key": secret(name), "namespace": namespace, "rights": list(rights)}}


def bearer(name):
    return {"authorization": f"Bearer {secret(name)}"}


@contextmanager
def running(app, limits):
    """Gives its URL."""
    server = server_for(app, limits)
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started:
            assert thread.is_alive()
            time.sleep(0.005)
        try:
            yield url_of(listener)
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def served(memory, config=None, **parts):
    """Gives a client that has the operator's key. `config` is the file's tables, and `parts` are the service's."""
    config = Config.model_validate(config or {})
    service = Service(memory=memory, keys=Keys(config.keys, memory.namespace, OPERATORS), config=config, **parts)
    headers = {"authorization": f"Bearer {OPERATORS}"}
    with (
        running(create_app(service), config.limits) as url,
        httpx.Client(base_url=url, headers=headers, timeout=60, verify=False) as client,
    ):
        yield client
