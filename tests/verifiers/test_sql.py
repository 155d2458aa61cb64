import json
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import pytest
from kvmemory.verifiers import AllOf, AnyOf, Sql
from users_databases import UsersDatabase

from kvmemory import InputError, Verdict
from kvmemory.batch.task_files import Row
from kvmemory.cli.verifier_flags import Choice

on_sqlite = pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("shop", ["postgres"], indirect=True)

NAMES = "SELECT name FROM people"
ENDLESS = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT {} FROM r"


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request, tmp_path):
    return UsersDatabase.shop(request, tmp_path)


def assert_statuses(shop, cases):
    for expected, reply, status in cases:
        verdict = Sql(shop.place, expected)("", reply)
        assert (verdict.status, verdict.output) == (status, None), (expected, reply, verdict)


def tables(verdict):
    return sorted(key.rpartition("#")[2] for key in verdict.depends_on)


def test_rows_are_compared_by_value(shop):
    cases = [
        (NAMES, f"Here:\n```sql\n{NAMES} ORDER BY id DESC; -- all\n```\n```\nAda\n```", "pass"),
        (NAMES, "select name AS who from people where name like '%'", "pass"),
        (NAMES, f"{NAMES} WHERE id > 1", "fail"),
        (NAMES, "SELECT city FROM people", "fail"),
        (NAMES, "SELECT name, id FROM people", "fail"),
        ("SELECT id, name FROM people", "SELECT name, id FROM people", "fail"),
        ("SELECT age FROM people", "SELECT DISTINCT age FROM people", "fail"),
        ([(1,), (1,), (2,)], "VALUES (1), (2), (2)", "fail"),
        ([(None,)], "SELECT city FROM people WHERE id = 4", "pass"),
        ([(None,)], "SELECT 0", "fail"),
        ([[1.0, Decimal("2.5")]], "SELECT id, total FROM orders WHERE total < 3", "pass"),
        ([("1",)], "SELECT 1", "fail"),
        ([(0.3, "b"), (0.1 + 0.2, "a")], "VALUES (0.3, 'a'), (0.1 + 0.2, 'b')", "pass"),
        ([(0.3,)], "SELECT 0.3000001", "fail"),
        ([(10**15,)], "SELECT 1000000000000001.0", "fail"),
        ([(date(2024, 1, 31),)], "SELECT date('2024-01-31')", "pass"),
        (f"{NAMES} WHERE id > 9", f"{NAMES} WHERE id > 8", "undecided"),
        (f"{NAMES} WHERE id > 9", NAMES, "fail"),
        (NAMES, f"{NAMES} WHERE id > 9", "fail"),
        ([], f"{NAMES} WHERE id > 9", "pass"),
    ]
    assert_statuses(shop, cases)


def test_order_counts_only_as_far_as_the_key_orders(shop):
    by_age = f"{NAMES} ORDER\n BY (age) -- Two are 36."
    second = f"{NAMES} ORDER BY age LIMIT 1 OFFSET 1;"
    cases = [
        (by_age, f"{NAMES} ORDER BY age, id", "pass"),
        (by_age, f"{NAMES} ORDER BY age, id DESC", "pass"),
        (by_age, f"{NAMES} ORDER BY age DESC", "fail"),
        (by_age, f"{NAMES} ORDER BY id", "fail"),
        (f"{NAMES} ORDER BY age, id", f"{NAMES} ORDER BY age, id DESC", "fail"),
        (f"{NAMES} ORDER BY age LIMIT 3", f"{NAMES} ORDER BY age, id DESC LIMIT 3", "pass"),
        (second, f"{NAMES} WHERE id = 1", "pass"),
        (second, f"{NAMES} WHERE id = 2", "undecided"),
        (second, f"{NAMES} WHERE id = 3", "fail"),
        (f"SELECT * FROM ({NAMES} ORDER BY id) AS t WHERE name <> 'ORDER BY'", f"{NAMES} ORDER BY id DESC", "pass"),
        ([(2,), (1,)], "VALUES (1), (2)", "pass"),
    ]
    assert_statuses(shop, cases)
    assert not Sql(shop.place, [(2,), (1,)], ordered=True)("", "VALUES (1), (2)")
    assert Sql(shop.place, [(2,), (1,)], ordered=True)("", "VALUES (2), (1)")


def test_without_a_key_nothing_passes(shop):
    check = Sql(shop.place)
    verdict = check("", NAMES)
    assert (verdict.status, verdict.form_only, tables(verdict)) == ("undecided", True, ["people"])
    verdict = check("", "SELECT nmae FROM people")
    assert verdict.status == "fail"
    assert "nmae" in verdict.feedback
    assert AnyOf(check)("", NAMES).form_only
    assert not AllOf(check, lambda task, solution: Verdict("undecided"))("", NAMES).form_only


def test_a_broken_key_fails_nothing(shop):
    keys = "SELECT secret FROM people", "DELETE FROM people"
    assert_statuses(shop, [(key, reply, "undecided") for key in keys for reply in (NAMES, "SELECT (", "")])
    assert not Sql(shop.place, keys[0])("", NAMES).feedback


def test_feedback_holds_no_stored_value(shop):
    leak = "CAST(name AS integer)" if shop.fleet else "json_extract('{}', name)"
    verdict = Sql(shop.place, NAMES)("", f"SELECT {leak} FROM people ORDER BY id")
    assert verdict.status == "fail"
    assert "Ada" in verdict.reason
    assert "Ada" not in verdict.feedback


def test_nothing_is_written(shop, tmp_path):
    other = tmp_path / "other.db"
    replies = [
        "DELETE FROM people",
        "DROP TABLE people",
        f"{NAMES}; DELETE FROM people",
        f"{NAMES}; COMMIT; DELETE FROM people",
        f"```sql\n{NAMES}\n```\n```\nDROP TABLE people\n```",
        "WITH t AS (SELECT 1) DELETE FROM people RETURNING name",
        "WITH gone AS (DELETE FROM people RETURNING name) SELECT name FROM gone",
        "SELECT name INTO copied FROM people",
        f"{NAMES} FOR UPDATE",
        f"ATTACH '{other}' AS other",
        f"VACUUM INTO '{other}'",
        "PRAGMA user_version = 3",
        "SELECT load_extension('nothing')",
        f"{NAMES}\0",
        "SELECT '\ud800'",
        "I do not know.",
    ]
    assert_statuses(shop, [(NAMES, reply, "fail") for reply in replies])
    assert Sql(shop.place, [(4,)])("", "SELECT count(*) FROM people")
    assert not other.exists()


def test_limits_end_a_query(shop):
    huge = "repeat('x', 30000000) FROM people" if shop.fleet else "zeroblob(900000000)"
    for query, settings, limit in [
        (ENDLESS.format("max(n)"), {"timeout": 0.1}, "0.1 seconds"),
        (ENDLESS.format("n"), {"max_rows": 50}, "50 rows"),
        (f"SELECT {huge}", {}, "64 MB" if shop.fleet else "bytes in one value"),
    ]:
        verdict = Sql(shop.place, **settings)("", query)
        assert (verdict.status, verdict.form_only) == ("undecided", False)
        assert limit in verdict.reason
    assert Sql(shop.place, NAMES, max_rows=4)("", NAMES)


def test_only_the_tables_of_the_reply_are_stamped_through_views(shop):
    check = Sql(shop.place, "SELECT count(*) FROM buyers")
    assert tables(check("", "SELECT count(*) FROM buyers")) == ["buyers", "orders", "people"]
    assert tables(check("", "SELECT n FROM buyer_count")) == ["buyer_count", "buyers", "orders", "people"]
    assert tables(check("", "SELECT count(*) FROM ORDERS")) == ["orders"]
    assert tables(AllOf(check, check)("", "SELECT count(*) FROM orders")) == ["orders"]


def test_a_change_of_schema_withholds_only_its_table(shop, memory):
    queries = {"Who is there?": NAMES, "What was spent?": "SELECT total FROM orders"}
    for task, query in queries.items():
        memory.deposit(task, query, verifier=Sql(shop.place, query))

    def routes():
        return [memory.recall(task).answer is not None for task in queries]

    shop.change("UPDATE people SET name = 'Bo'; CREATE INDEX by_name ON people (name); CREATE TABLE more (a integer)")
    assert routes() == [True, True]
    shop.change("ALTER TABLE people ADD COLUMN nick text")
    assert routes() == [False, True]
    shop.change("DROP VIEW buyer_count; DROP VIEW buyers; DROP TABLE orders")
    assert routes() == [False, False]


@on_sqlite
def test_only_a_query_vouches_for_an_earlier_pass(shop):
    def identity(expected):
        return Sql(Path(shop.place), expected).identity

    assert identity(NAMES).vouches_for(identity(NAMES))
    assert not identity(NAMES).vouches_for(identity("SELECT 1"))
    assert not identity([(1,)]).vouches_for(identity([(1,)]))


@on_sqlite
def test_a_writer_is_read_past_in_wal_mode_and_else_waited_for(shop):
    hasty, patient = (Sql(shop.place, [(4,)], timeout=seconds) for seconds in (0.1, 30))
    with closing(sqlite3.connect(shop.place, isolation_level=None)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        assert "locked" in hasty("", "SELECT count(*) FROM people").reason
        writer.rollback()
        writer.executescript("PRAGMA journal_mode = WAL; BEGIN EXCLUSIVE; DELETE FROM people")
        assert patient("", "SELECT count(*) FROM people")


@on_sqlite
def test_sqlites_own_features_work(shop):
    shop.change("CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('red fox')")
    assert "notes" in tables(Sql(shop.place, [("red fox",)])("", "SELECT body FROM notes WHERE notes MATCH 'fox'"))
    cases = [
        ([(1,), (2,)], "SELECT value FROM json_each('[1, 2]')", "pass"),
        ([(b"a",)], "SELECT x'61'", "pass"),
        ([("a",)], "SELECT x'61'", "fail"),
        ("SELECT CAST(x'ff' AS TEXT)", "SELECT CAST(x'fe' AS TEXT)", "fail"),
        (NAMES, f"{NAMES} WHERE id = ?", "fail"),
    ]
    assert_statuses(shop, cases)


@on_postgres
def test_postgresqls_own_types_and_functions(shop):
    noon = datetime(2024, 1, 31, 12, tzinfo=UTC)
    cases = [
        ([(noon.astimezone(timezone(timedelta(hours=2))),)], f"SELECT timestamptz '{noon}'", "pass"),
        ([([1, 2], {"a": 1}, True)], """SELECT ARRAY[1, 2], '{"a": 1}'::jsonb, true""", "pass"),
        ([(float("nan"),)], "SELECT 'NaN'::numeric", "pass"),
        ("SELECT 1 / 3.0", "SELECT 1::float / 3", "pass"),
        ("SELECT 100000000000.01", "SELECT 100000000000.02", "fail"),
        (f"({NAMES} ORDER BY id)", f"{NAMES} ORDER BY id DESC", "fail"),
        (NAMES, f"{NAMES} ORDER BY random()", "pass"),
        (NAMES, f"{NAMES} WHERE id = $1", "undecided"),
    ]
    assert_statuses(shop, cases)
    for call in "pg_advisory_lock(1)", 'pg_catalog."pg_advisory_lock" /* */ (1)', "(1::bigint).PG_ADVISORY_LOCK":
        assert "pg_advisory_lock is VOLATILE" in Sql(shop.place)("", f"SELECT {call}").reason


@on_sqlite
def test_bad_arguments_are_named(shop, tmp_path):
    for arguments, settings, cause in [
        ([tmp_path / "typo.db"], {}, "no database file"),
        ([None], {}, "Give a path"),
        ([shop.place, " "], {}, "is empty"),
        ([shop.place, 42], {}, "list of rows"),
        ([shop.place, ["Ada"]], {}, "Give a tuple"),
        ([shop.place, [(1,), (1, 2)]], {}, "differ in length"),
        ([shop.place, NAMES], {"ordered": True}, "ORDER BY"),
        ([shop.place], {"timeout": 0}, "timeout"),
    ]:
        with pytest.raises(InputError, match=cause):
            Sql(*arguments, **settings)
    (tmp_path / "text.db").write_text("This is no database. " * 20)
    assert Sql(tmp_path / "text.db")("", NAMES).status == "undecided"


@on_sqlite
def test_the_flags_and_a_row_give_a_query_or_rows(shop):
    choice = Choice("SELECT 1", None, "sql", False, {"database": shop.place})
    assert choice.require()("", "SELECT 1")
    for key in "SELECT 2", json.dumps([[2]]), [[Decimal(2)]]:
        check = choice.for_row(Row(1, {"expected": key}))
        assert (check("", "SELECT 2").status, check("", "SELECT 1").status) == ("pass", "fail")
