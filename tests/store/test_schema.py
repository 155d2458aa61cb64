"""A new store is made from one schema, and the frozen migrations bring every released format to that same schema."""

import ast
import re

import pytest
from old_stores import restore_fleet, unpack_folder
from stores import sql
from support import ROOT

from kvmemory import Memory
from kvmemory.store.fleet import migrations as fleet_migrations
from kvmemory.store.folder import migrations


def write_to(store):
    with Memory(store) as memory:
        memory.set_version("row", "1")


def folder_schema(folder):
    """The statement of every table, index and trigger, whatever its spacing. RENAME puts a table's name in quotes."""
    rows = sql(folder, "SELECT name, coalesce(sql, '') FROM sqlite_master")
    return {name: re.findall(r"'[^']*'|\w+|[^\s\"]", statement) for name, statement in rows}


def fleet_schema(fleet):
    return [line for line in fleet.dump("--schema-only").splitlines() if line and not line.startswith("--")]


@pytest.fixture(scope="module")
def new_folder_schema(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    write_to(folder)
    return folder_schema(folder)


@pytest.mark.parametrize("number", range(1, len(migrations.MIGRATIONS) + 1))
def test_a_released_folder_arrives_at_the_schema_of_a_new_one(store, new_folder_schema, number):
    unpack_folder(store, number)
    assert sql(store, "PRAGMA user_version") == [(number,)]
    write_to(store)
    assert folder_schema(store) == new_folder_schema


@pytest.mark.parametrize(
    ("right", "wrong", "differs"),
    [
        ("ALTER TABLE documents ADD COLUMN encoding TEXT;", "", "documents"),
        ("filed TEXT NOT NULL DEFAULT ''", "filed TEXT NOT NULL DEFAULT ' '", "entries"),
        (" WHERE earlier IS NOT NULL", "", "entries_by_earlier"),
        ("AFTER DELETE ON turns", "BEFORE DELETE ON turns", "erase_from_turns"),
    ],
)
def test_a_migration_that_misses_the_schema_is_noticed(store, new_folder_schema, monkeypatch, right, wrong, differs):
    script = (ROOT / "kvmemory/store/folder/migrations/format_5.sql").read_text().replace(right, wrong)
    spoilt = list(migrations.MIGRATIONS)
    spoilt[4] = lambda db: db.executescript(script)
    monkeypatch.setattr(migrations, "MIGRATIONS", spoilt)
    unpack_folder(store, 4)
    write_to(store)
    assert folder_schema(store)[differs] != new_folder_schema[differs]


def test_a_new_folder_runs_no_migration(store, new_folder_schema, monkeypatch):
    schema, *later = migrations.MIGRATIONS
    monkeypatch.setattr(migrations, "MIGRATIONS", [schema, *[lambda db: pytest.fail("It ran.")] * len(later)])
    write_to(store)
    assert folder_schema(store) == new_folder_schema


@pytest.mark.parametrize("number", range(1, len(fleet_migrations.MIGRATIONS) + 1))
def test_a_released_fleet_arrives_at_the_schema_of_a_new_one(fleet, tmp_path, number):
    write_to(fleet)
    new = fleet_schema(fleet)
    fleet.empty()
    restore_fleet(fleet, number, tmp_path)
    is_current = number == len(fleet_migrations.MIGRATIONS)
    assert (fleet_schema(fleet) == new) == is_current
    write_to(fleet)
    assert fleet_schema(fleet) == new


@pytest.mark.parametrize("number", range(1, len(fleet_migrations.MIGRATIONS)))
def test_an_older_fleets_stand_ins_have_the_columns_of_a_new_one(fleet, tmp_path, number):
    def columns(tables):
        with Memory(fleet) as memory, memory._store._database.reading() as db:
            cursors = {table: db.execute(f"SELECT * FROM {table} LIMIT 0") for table in tables}
            return {table: [column.name for column in cursor.description] for table, cursor in cursors.items()}

    write_to(fleet)
    new = columns(fleet.rows())
    fleet.empty()
    restore_fleet(fleet, number, tmp_path)
    assert columns(new) == new
    assert sql(fleet, "SELECT format FROM kvmemory_store") == [(number,)]


def live_imports(path):
    modules = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            modules.append("." * node.level + (node.module or ""))
        elif isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
    return [module for module in modules if module.startswith((".", "kvmemory"))]


def test_migrations_import_no_live_code():
    frozen = list(ROOT.glob("kvmemory/store/*/migrations/format_*.py"))
    assert frozen and [module for path in frozen for module in live_imports(path)] == []
    assert live_imports(ROOT / "kvmemory/store/folder/migrations/__init__.py")
