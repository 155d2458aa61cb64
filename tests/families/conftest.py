import pytest
from shop import CERTIFIED, certify


@pytest.fixture
def ids(memory):
    """Of three entries that make a family."""
    return [certify(memory, *row) for row in CERTIFIED]
