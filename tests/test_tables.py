import json

import pytest

from kvmemory import InputError
from kvmemory.tables import read_rows

ROWS = [{"task": "Café, or tea?", "solution": 'Say "tea".\nDone.'}, {"task": "2 + 2?", "solution": "4"}]
CSV = 'task,solution\n"Café, or tea?","Say ""tea"".\nDone."\n2 + 2?,4\n'
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(data, encoding=None):
        (tmp_path / "rows").write_bytes(data.encode() if isinstance(data, str) else data)
        return read_rows(tmp_path / "rows", {each: each for each in ROWS[0]}, list(ROWS[0]), encoding)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", [CSV, LINES], ids=["csv", "jsonl"])
def test_encodings_and_line_ends_make_no_difference(read, text, end, encoding):
    assert [each.values for each in read(text.replace("\n", end).encode(encoding))] == ROWS


@pytest.mark.parametrize(
    "text",
    [
        *(CSV.replace(",s", f"{each}s").replace('",', f'"{each}').replace(",4", f"{each}4") for each in ";\t|"),
        "My tasks\n\n" + CSV.replace("task,solution", " Task , SOLUTION") + ",\n\n",
        f"```csv\n{CSV}```\n",
        f"```json\n{LINES}```",
        json.dumps(ROWS),
        json.dumps(ROWS).replace(', "solution"', ',\n "solution"').replace("}, ", "},\n"),
        json.dumps([each | {"more": [{"a": 1, "A": 2}, {}]} for each in ROWS], indent=1),
        "My tasks\n" + LINES,
        CSV.replace("solution", "solution,notes,notes"),
        json.dumps(ROWS, indent=2),
        "\n" + LINES.replace("}\n", "}\n\n"),
    ],
)
def test_layouts_make_no_difference(read, text):
    assert [each.values for each in read(text)] == ROWS


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        (CSV + "a,b,c\nlast,1", 5, "3 cells"),
        (CSV + "a,\nlast,1", 5, "no solution"),
        (CSV + '"a"b,c\nlast,1', 5, "quotes"),
        (CSV + 'a,"b\nlast,1', 5, "quotes"),
        (LINES + '{"task": 1e99999999999999999999}\n{"task": "last", "solution": 1}', 3, "not valid JSON"),
        (LINES + '{"task": x}, {"task": "y"}\n{"task": "last", "solution": 1}', 3, "not read"),
        (LINES + '{"task": \n{"task": "last", "solution": 1}', 3, "not valid JSON"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_are_read(read, text, line, problem):
    *good, bad, last = read(text)
    assert bad.line == line and problem in bad.problem
    assert [each.values for each in good] == ROWS and (last.values["task"], last.problem) == ("last", "")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "no header"),
        ("task,solution\n", "no rows"),
        ("task,solution,Task\na,b,c", "two columns"),
        (b"PK\x03\x04", "workbook"),
        (b"task,solution\n\xcf\xf0\xe8\xe2\xe5\xf2,1", "--encoding"),
    ],
)
def test_an_unusable_file_is_an_error(read, data, message):
    with pytest.raises(InputError, match=message):
        read(data)


def test_tabs_need_no_quotes_and_a_markdown_rule_is_no_row(read):
    assert read('task\tsolution\n"Hamlet" has?\t5\na\tb')[0].values == {"task": '"Hamlet" has?', "solution": "5"}
    assert [each.line for each in read("|task|solution|\n|---|:-:|\n|a|b|")] == [3]


def test_a_column_that_is_named_must_be_there(tmp_path):
    (tmp_path / "rows").write_text("task,answer\na,1")
    with pytest.raises(InputError, match=r"no column 'anwser'.*task, answer"):
        read_rows(tmp_path / "rows", {"task": "task", "expected": "anwser"}, ["task"])
