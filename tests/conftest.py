import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import servers as script
from desk import Desk
from endpoint import scripted, transformers_serve
from fleets import Fleet, read_description_once
from hypothesis import settings
from support import NO_MODEL, SMOLLM, on_hub, save_model

from kvmemory import Memory, load_engine

# Only the tests of embeddings download that model.
os.environ["KVMEMORY_EMBEDDINGS"] = "off"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

NO_SERVERS = "the fleet's tests need"

# The first and the third need no kernels from this folder, so only the worker that takes the second compiles them.
SLOW_FILES = [
    "tests/test_package.py",
    "tests/adapters/test_langchain_model.py",
    "tests/models/test_hosted.py",
    "tests/test_examples.py",
    "tests/store/fleet/test_chaos.py",
    "tests/store/fleet/test_outages.py",
    "tests/store/test_machine.py",
    "tests/adapters/test_tools.py",
    "tests/engine/test_exactness.py",
    "tests/engine/test_processors.py",
    "tests/store/test_kills.py",
    "tests/cli/test_maintenance.py",
    "tests/cli/test_learn.py",
    "tests/sandbox/test_stand_ins.py",
    "tests/verifiers/test_command.py",
    "tests/verifiers/test_threads.py",
]


def pytest_addoption(parser):
    parser.addoption("--fleet", action="store_true", help="Fail, where the fleet's tests would be skipped.")
    parser.addoption("--pgbouncer", action="store_true", help="Put PgBouncer between the workers and the database.")


def pytest_generate_tests(metafunc):
    marks = {each.name for each in metafunc.definition.iter_markers()}
    if "store" in metafunc.fixturenames and "conformance" in marks and "folder_only" not in marks:
        metafunc.parametrize("store", ["folder", "fleet"], indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries that the tests import make a million lasting objects, which the collector need never walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def pytest_collection_modifyitems(config, items):
    """With several workers the slow files start first, so that none is left to finish alone."""
    if hasattr(config, "workerinput"):
        ranks = {name: rank for rank, name in enumerate(SLOW_FILES)}
        items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(ranks)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """The summary has a line for each place that skips. Many tests need the servers or a model, so they share one."""
    report = yield
    if report.skipped and isinstance(report.longrepr, tuple):
        reason = report.longrepr[2]
        if NO_SERVERS in reason or NO_MODEL in reason:
            report.longrepr = __file__, 1, reason
    return report


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in (
        "KVMEMORY_STORE",
        "KVMEMORY_BLOCKS",
        "KVMEMORY_MODEL",
        "KVMEMORY_BASE_URL",
        "KVMEMORY_API_KEY",
        "KVMEMORY_APPROVERS",
        "KVMEMORY_REVIEWER",
        "KVMEMORY_SERVER_KEY",
        "KVMEMORY_SESSION_SECRET",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
    ):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return load_engine(tiny_folder, threads=2)


@pytest.fixture(scope="session")
def roomy(tmp_path_factory):
    """With a token for each byte, tools' schemas need a longer context."""
    return load_engine(save_model(tmp_path_factory.mktemp("roomy"), max_position_embeddings=8192), threads=1)


@pytest.fixture(scope="session")
def smollm():
    return load_engine(on_hub(SMOLLM), threads=2)


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """The URL of a real OpenAI-compatible server."""
    with transformers_serve(on_hub(SMOLLM), tmp_path_factory.mktemp("serve") / "log") as url:
        yield url


@pytest.fixture
def endpoint():
    with scripted() as server:
        yield server


@pytest.fixture(scope="session")
def starting_servers():
    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        yield thread.submit(stack.enter_context, script.running(quick=True))


@pytest.fixture(scope="session", autouse=True)
def head_start_for_the_servers(request):
    """SeaweedFS idles for 15 seconds before it takes an object, so other tests run meanwhile."""
    if request.config.getoption("fleet") and not script.missing():
        request.getfixturevalue("starting_servers")


@pytest.fixture(scope="session")
def servers(pytestconfig, request):
    if missing := " and ".join(script.missing()):
        (pytest.fail if pytestconfig.getoption("fleet") else pytest.skip)(
            f"{NO_SERVERS} {missing}: python3 scripts/servers.py --install"
        )
    read_description_once()
    return request.getfixturevalue("starting_servers").result()


@pytest.fixture(scope="session")
def program(pytestconfig):
    """Gives the path of one that `scripts/servers.py` installs."""

    def program(name):
        if (path := script.find(name)) is None:
            (pytest.fail if pytestconfig.getoption("fleet") else pytest.skip)(
                f"this test needs {name}: python3 scripts/servers.py --install"
            )
        return path

    return program


@pytest.fixture(scope="session")
def pooled_url(servers, program):
    program("pgbouncer")
    with servers.pooling() as url:
        yield url


@pytest.fixture
def fleet(servers, tmp_path, monkeypatch, request):
    """A new store on the servers. Its bucket and this worker's cache are named in the environment."""
    is_pooled = request.config.getoption("pgbouncer") and not request.node.get_closest_marker("unpooled")
    url = request.getfixturevalue("pooled_url") if is_pooled else None
    with Fleet.new(servers, tmp_path / "cache", monkeypatch, url) as fleet:
        yield fleet


@pytest.fixture
def store(request, tmp_path):
    return request.getfixturevalue("fleet") if getattr(request, "param", "") == "fleet" else tmp_path / "store"


@pytest.fixture
def open_desk(store):
    """Gives desks on the store, with a memory's own defaults."""
    with ExitStack() as stack:
        defaults = {"families": "verified", "plan_writes": False}
        yield lambda *tools, **options: stack.enter_context(Desk(store, *tools, **defaults | options))


@pytest.fixture
def memory(store):
    """A memory without a model."""
    with Memory(store) as memory:
        yield memory
