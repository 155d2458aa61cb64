import pytest
from ways import Script

from kvmemory import Memory


@pytest.fixture
def script(roomy):
    return Script(roomy)


@pytest.fixture
def memory(store, script):
    with Memory(store, script) as memory:
        yield memory
