import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support import linux
from users_databases import UsersDatabase

from kvmemory import InputError
from kvmemory.databases import DatabaseError, database_in, locators, named_database, table_key, table_version

on_sqlite = pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("shop", ["postgres"], indirect=True)


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request, tmp_path):
    return UsersDatabase.shop(request, tmp_path)


@pytest.fixture
def no_defaults(monkeypatch, tmp_path):
    for variable in "PGHOST", "PGHOSTADDR", "PGSERVICE", "PGSSLMODE":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))
    monkeypatch.setattr(locators, "_named", {})


def test_values_are_found_in_any_case_and_stay_text(shop):
    spellings = named_database(shop.place).spellings
    for table, column, value, stored in [
        ("people", "city", "Paris", ["Paris"]),
        ("people", "city", "paris", ["PARIS", "Paris"]),
        ("people", "name", "o'brien", ["O'Brien"]),
        ("people", "name", "éMILE", ["Émile"]),
        ("people", "name", "' OR ''='", []),
        ("people", "name", "A%", []),
        ("people", "name", "a\0", []),
        ("people", "age", "36", ["36"]),
        ("people", "age", "036", []),
        ("people", "age", "old", []),
        ("orders", "total", "4", ["4"]),
        ("orders", "note", "A*[É]^", ["a*[é]^"]),
        ("orders", "note", "*É*", []),
        ("orders,nothing,people", "name", "zed", ["Zed"]),
        ("buyers", "name", "zed", []),
    ]:
        assert spellings(table, column, value) == stored, value
    for table, column in ("people", "town"), ('people"; DROP TABLE orders; --', "name"):
        with pytest.raises(DatabaseError, match="has no column"):
            spellings(table, column, "town")


def test_a_slow_lookup_ends(shop, monkeypatch):
    monkeypatch.setattr("kvmemory.databases.database.LOOKUP_SECONDS", 0.05)
    shop.change(
        "CREATE VIEW endless AS WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT n FROM r"
    )
    with pytest.raises(DatabaseError, match=r"0\.05 seconds"):
        named_database(shop.place).spellings("endless", "n", "0")


@linux
def test_threads_and_children_share_a_database(shop):
    database = named_database(shop.place)

    def look(_):
        return database.spellings("people", "name", "ada")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(look, range(12))) == [["Ada"]] * 12
    if not (child := os.fork()):
        try:
            os._exit(look(0) != ["Ada"])
        finally:
            os._exit(1)
    assert look(0) == ["Ada"]
    assert os.waitpid(child, 0)[1] == 0
    assert look(0) == ["Ada"]


def test_stamps_name_one_database(shop):
    database = named_database(shop.place)
    stamps = {table_key(database, table): "v" for table in ("people", "a#b")}
    assert database_in(stamps | {"prices": "1"}) is database
    assert database_in({"prices": "1"}) is database_in(stamps | {"table-schema//other.db#t": "v"}) is None


@on_sqlite
def test_a_replaced_file_is_seen_and_a_missing_one_is_not_made(shop, tmp_path):
    database = named_database(shop.place)
    key = table_key(database, "people")
    time.sleep(0.03)  # Until then, nothing about the file is remembered.
    before = table_version(key)
    other = UsersDatabase(str(tmp_path / "other.db"))
    other.change("CREATE TABLE people (name); INSERT INTO people VALUES ('Bo')")
    Path(other.place).replace(shop.place)
    time.sleep(0.03)
    assert table_version(key) not in (before, "missing")
    assert database.spellings("people", "name", "bo") == ["Bo"]
    Path(shop.place).unlink()
    assert table_version(key) == "missing"
    with pytest.raises(DatabaseError, match="No such file" if os.name == "posix" else "cannot be read"):
        database.spellings("people", "name", "bo")
    assert not list(tmp_path.iterdir())


@on_sqlite
def test_a_change_that_is_still_in_the_log_is_seen(shop):
    key = table_key(named_database(shop.place), "people")
    with closing(sqlite3.connect(shop.place, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        time.sleep(0.03)
        versions = [table_version(key)]
        for change in "UPDATE people SET age = 1", "ALTER TABLE people ADD a", "ALTER TABLE people ADD b":
            writer.execute(change)
            versions.append(table_version(key))
    assert [versions.index(version) for version in versions] == [0, 0, 2, 3]


@on_postgres
def test_a_closed_connection_is_replaced_and_a_new_process_needs_no_verifier(shop, no_defaults):
    database = named_database(shop.place)
    stamps = {table_key(database, "people"): "v"}
    assert database.spellings("people", "name", "ada") == ["Ada"]
    shop.change("SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity WHERE application_name = 'kvmemory'")
    assert database.spellings("people", "name", "ada") == ["Ada"]
    locators._named.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGPASSWORD", database.options.get("password", ""))
        assert database_in(stamps).spellings("people", "name", "ada") == ["Ada"]


# These two only read URLs. Nothing connects.
@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ada:SECRET@db.invalid/shop",
        "postgres://ada@db.invalid/shop?password=SECRET&sslpassword=SECRET&%70assword=SECRET",
        "postgresql+psycopg://ada@db.invalid/shop?options=-capp.token%3DSECRET&passfile=SECRET",
        "postgresql://ada:x@SECRET@db.invalid/shop",
        "postgresql://ada:1/SECRET@db.invalid/shop",
        "postgresql://ada:SECRET/shop",
        "postgresql://ada@db.invalid/shop&password=SECRET",
        "postgresql://ada%3ASECRET@db.invalid/shop",
        "postgresql:///?dbname=postgresql%3A%2F%2Fada%3ASECRET%40db.invalid",
        "host=db.invalid password = SECRET",
        "mysql://ada:SECRET@db.invalid/shop",
    ],
)
def test_no_secret_reaches_a_locator_or_an_error(url, no_defaults):
    try:
        assert named_database(url).locator == "postgresql://ada@db.invalid/shop"
    except InputError as error:
        assert "SECRET" not in str(error)


def test_a_stamp_cannot_name_a_server_by_itself(no_defaults, monkeypatch, tmp_path):
    def found(place):
        return database_in({f"table-schema/postgresql://ada@{place}#people": "v"})

    (tmp_path / "pgpass").write_text("*:*:*:*:secret\nlisted.invalid:5432:*:ada:secret\n")
    assert found("localhost/shop")
    assert found("listed.invalid/shop")
    assert not found("db.invalid/shop")
    assert not found("listed.invalid/shop?hostaddr=192.0.2.1")
    assert not found("listed.invalid/shop?sslmode=disable")
    assert not found("/shop?host=listed.invalid%2Cdb.invalid")
    monkeypatch.setenv("PGHOST", "db.invalid")
    assert found("db.invalid/shop")
    assert not found("localhost/shop")
    named_database("postgresql://ada:secret@named.invalid/shop")
    assert found("named.invalid/shop").options["password"] == "secret"
    assert not found("named.invalid:1/shop")
