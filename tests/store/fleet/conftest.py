import itertools
import secrets

import pytest
from support import ROOT, accept

from kvmemory import Memory


@pytest.fixture
def worker(fleet, tiny, tmp_path, monkeypatch):
    """Makes a memory as on another machine: with connections, RAM and a disk of its own."""
    made, numbers = [], itertools.count()

    def worker(model=tiny, url=fleet, **options):
        monkeypatch.setenv("KVMEMORY_DISK_CACHE", str(disk := tmp_path / f"disk-{next(numbers)}"))
        made.append(memory := Memory(url, model, **options))
        memory.cached = lambda: sorted(each for each in disk.rglob("*") if each.is_file())
        return memory

    yield worker
    for each in made:
        each.close()


@pytest.fixture
def first(worker):
    """It has deposited one entry, whose state is four blocks."""
    memory = worker()
    memory.entry_id = memory.deposit("Add 1 and 2.", "Three. " * 30, verifier=accept, depends_on={"row": "1"}).entry_id
    return memory


@pytest.fixture
def role(fleet, first):
    """Makes a role by the statements of docs/fleet.md, and gives its URL."""

    def role(documented):
        name = f"{documented}_{secrets.token_hex(4)}"
        page = (ROOT / "docs" / "fleet.md").read_text()
        lines = [each for each in page.splitlines() if each.startswith(("CREATE ROLE", "GRANT")) and documented in each]
        for line in lines:
            line = line.replace(documented, name).replace("SCHEMA kvmemory", f"SCHEMA {fleet.schema}")
            fleet.sql(line.replace("'...'", f"'{fleet.servers.password}'"))
        return fleet.replace("//kvmemory:", f"//{name}:")

    return role
