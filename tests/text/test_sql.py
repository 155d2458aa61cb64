import logging
import random
import sqlite3
import subprocess
import sys

import pytest

from kvmemory.text.sql import query_in, quoted, scan, without_comments

QUERY = "SELECT name\nFROM users WHERE id = 7;"


@pytest.mark.parametrize(
    "reply",
    [
        f"  {QUERY}\n",
        f"`{QUERY}`",
        f"Here it is:\n```sql\n{QUERY}\n```\nThat is, {QUERY}",
        f"<think>{QUERY}</think>\n```\n{QUERY}```",
        f"```python\nprint(1)\n```\n```sqlite\n{QUERY}\n```\n```\nAda\n```",
    ],
)
def test_the_query_is_found_where_it_stands(reply):
    start, end = query_in(reply)
    assert reply[start:end] == QUERY
    assert not reply[:start].endswith(("That is, ", "<think>"))


@pytest.mark.parametrize(
    "sql",
    [
        "select name from users",
        "SELECT 1",
        "-- why\nWITH t AS (SELECT 1) SELECT * FROM t",
        "SELECT `a b` FROM t",
        "UPDATE t SET a = 1",
        "delete from t where a = 1",
        "INSERT INTO t VALUES (1)",
    ],
)
def test_a_bare_statement_is_found(sql):
    assert query_in(sql) == (0, len(sql))


@pytest.mark.parametrize(
    "text",
    [
        "Select the best option from the list",
        "select one from the list",
        "Select Paris from cities",
        "Select (a)",
        "select all",
        "SELECT",
        "Update on the meeting",
        "update me",
        "Delete my email",
        "delete my email",
        "delete from my calendar",
        "insert coin",
        "With pleasure, select one.",
        "SELECT 1; SELECT 2",
        "```sql\nSELECT 1\n```\n```sql\nSELECT 2\n```",
        "```sql\nSELECT 1",
    ],
)
def test_prose_and_several_statements_are_no_query(text):
    assert query_in(text) is None


def test_prose_does_not_load_sqlglot():
    code = "import sys, kvmemory, kvmemory.text.sql as s; s.query_in('Select a day'); print('sqlglot' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("sql", "column", "comparison"),
    [
        ("SELECT 1 FROM City AS c WHERE c.Name = 'x'", ("city", "name"), "exact"),
        ("SELECT 1 FROM a, b WHERE 'x' <> n", ("a,b", "n"), "exact"),
        ("SELECT 1 FROM (a JOIN b ON a.i = b.i) WHERE b.n NOT IN ('y', 'x')", ("b", "n"), "exact"),
        ("SELECT 1 FROM s.a WHERE LOWER(n) = LOWER('x')", ("s.a", "n"), "folded"),
        ("SELECT 1 FROM a WHERE n = 'x' COLLATE NOCASE", ("a", "n"), "folded"),
        ("SELECT 1 FROM a WHERE n NOT LIKE 'x'", ("a", "n"), "like"),
        ("SELECT 1 FROM (SELECT m AS n FROM a) AS d, b WHERE n = 'x'", ("a", "m"), "exact"),
        ("WITH a AS (SELECT * FROM a), c AS (SELECT * FROM a) SELECT 1 FROM c WHERE n = 'x'", ("a", "n"), "exact"),
        ("SELECT 1 FROM a AS o WHERE EXISTS (SELECT 1 FROM b WHERE o.n = 'x')", ("a", "n"), "exact"),
        ("DELETE FROM a WHERE n = 'x'", ("a", "n"), "exact"),
        ('SELECT 1 FROM a WHERE n = "x"', ("a", "n"), "exact"),
        ("SELECT 1 FROM (SELECT m || m AS n FROM a) WHERE n = 'x'", None, ""),
        ("WITH RECURSIVE r AS (SELECT n FROM r) SELECT 1 FROM r WHERE n = 'x'", None, ""),
        ("SELECT 1 FROM a WHERE n > 'x'", None, ""),
        ("SELECT 1 FROM a WHERE TRIM(n) = 'x'", None, ""),
        ("UPDATE a SET n = 'x' WHERE i = 1", None, ""),
    ],
)
@pytest.mark.parametrize("dialect", [None, "sqlite"])
def test_a_literal_knows_its_column(sql, column, comparison, dialect):
    [literal] = [literal for literal in scan(sql, dialect)[0] if literal.value == "x"]
    assert (literal.column, literal.comparison) == (column, comparison)
    assert sql[literal.start + 1 : literal.end - 1] == "x"


def test_quoted_names_and_prefixed_strings_are_no_literals():
    assert scan('SELECT "n" FROM a WHERE m = "x"', "sqlite")[0] == []
    assert scan('SELECT n FROM a WHERE m = "x"', "postgres")[0] == []
    for dialect in None, "postgres":
        assert scan("SELECT n FROM a WHERE m = E'x'", dialect)[0] == []


def test_numbers_keep_their_spelling():
    literals, _ = scan("SELECT .5, 1.50, 2e3, -4 FROM t", "sqlite")
    assert [literal.value for literal in literals] == [".5", "1.50", "2e3", "4"]


def test_the_outline_ignores_only_what_does_not_matter():
    outline = scan("SELECT COUNT(*) FROM t WHERE a = 'x' ORDER BY b", None)[1]
    assert scan("select count( * ) /* all */ from t\nwhere a='y''z' order\n by b ; -- done", "sqlite")[1] == outline
    assert scan("SELECT COUNT(*) FROM t WHERE a <> 'x' ORDER BY b", None)[1] != outline


@pytest.mark.parametrize(
    "sql",
    [
        "",
        "SHOW me everything",
        "SELECT 'open",
        "SELECT 'a\\', 'b'",
        "SELECT " + "(" * 21 + "1" + ")" * 21,
        "SELECT " + "NOT " * 2000 + "1",
        "SELECT " + "1, " * 7000 + "1",
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_refused_in_silence(sql, caplog):
    with caplog.at_level(logging.DEBUG):
        assert scan(sql, None) is None
    assert not caplog.records


def test_comments_go_and_strings_stay():
    assert without_comments("-- Ada\nSELECT/* x */'--a'\n  FROM t; -- z", None) == "SELECT '--a'\n  FROM t;"


def test_what_cannot_be_quoted_safely_is_refused():
    assert quoted("a\0", "sqlite") is quoted("a\\", None) is quoted("\ud800", "sqlite") is None
    assert quoted("a\\", "mysql") == "'a\\\\'"


def test_any_value_stays_one_value():
    chance = random.Random(0)
    pieces = ["'", '"', "\\", "--", "/*", "*/", ";", "\n", "\r", "\t", " ", "%", "é", "😀", "$$", "n", "{{", "DROP"]
    outline = scan("SELECT 1 FROM t WHERE a = 'x' AND b = 2", None)[1]
    database = sqlite3.connect(":memory:")
    for _ in range(150):
        value = "".join(chance.choices(pieces, k=chance.randrange(7)))
        assert database.execute(f"SELECT {quoted(value, 'sqlite')}").fetchall() == [(value,)]
        for dialect in "sqlite", "postgres", "mysql", None:
            if written := quoted(value, dialect):
                sql = f"SELECT 1 FROM t WHERE a = {written} AND b = 2"
                (_, literal, _), found = scan(sql, dialect)
                assert (literal.value, sql[literal.start : literal.end], found) == (value, written, outline)
    database.close()
