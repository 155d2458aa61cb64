import time
from datetime import date, datetime

import pytest
from shop import CERTIFIED, certify

from kvmemory.util import clock


@pytest.fixture
def ids(memory):
    """Of three entries that make a family."""
    return [certify(memory, *row) for row in CERTIFIED]


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on by so many days, from noon on a Tuesday."""
    real, offset = time.time, [datetime(2031, 3, 11, 12).timestamp() - time.time()]
    monkeypatch.setattr(time, "time", lambda: real() + offset[0])
    monkeypatch.setattr(clock, "now", time.time)

    def move(days):
        offset[0] += days * 86_400
        return date.fromtimestamp(time.time())

    return move
