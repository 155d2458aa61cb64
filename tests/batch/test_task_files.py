import csv
import io
import json
import random

import pytest

from kvmemory import InputError
from kvmemory.batch.task_files import read_rows

ROWS = [{"task": "Café, or tea?", "solution": 'Say "tea".\nDone.'}, {"task": "2 + 2?", "solution": "4"}]
CSV = 'task,solution\n"Café, or tea?","Say ""tea"".\nDone."\n2 + 2?,4\n'
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(data, encoding=None):
        (tmp_path / "rows").write_bytes(data.encode() if isinstance(data, str) else data)
        return read_rows(tmp_path / "rows", {each: each for each in ROWS[0]}, list(ROWS[0]), encoding)

    return read


@pytest.mark.parametrize(
    ("saved", "given"), [("utf-8", None), ("utf-8-sig", None), ("utf-16", "utf-16"), ("cp1252", "cp1252")]
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", [CSV, LINES], ids=["csv", "jsonl"])
def test_encodings_and_line_ends_make_no_difference(read, text, end, saved, given):
    assert [each.values for each in read(text.replace("\n", end).encode(saved), given)] == ROWS


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "line"), [("cp1252", 3), ("cp1250", 3), ("mac_roman", 3), ("utf-16", 1), ("utf-16-le", 1)]
)
def test_no_encoding_is_guessed(read, encoding, line, end):
    with pytest.raises(InputError, match=f"not UTF-8 text at line {line}.*--encoding"):
        read("task,solution\na,1\nGröße,2".replace("\n", end).encode(encoding))


@pytest.mark.parametrize("name", ["utf-9", "hex", "undefined"])
def test_an_unknown_encoding_is_named(read, name):
    with pytest.raises(InputError, match=f"no encoding '{name}'"):
        read(CSV, name)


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
        CSV.replace("solution", "solution,"),
        CSV.replace("solution", "solution,notes,notes").replace('."', '.",,').replace(",4", ",4,,"),
        CSV.replace("solution", 'solution,"notes\n(optional)"').replace('."', '.",').replace(",4", ",4,"),
        json.dumps(ROWS, indent=2),
        "\n" + LINES.replace("}\n", "}\n\n"),
    ],
)
def test_layouts_make_no_difference(read, text):
    assert [each.values for each in read(text)] == ROWS


def test_a_row_without_a_value_is_named_and_the_rest_are_read(read):
    assert [(row.line, row.problem) for row in read(CSV + "a,\nlast,1")[2:]] == [(5, "it has no solution"), (6, "")]


@pytest.mark.parametrize(
    ("text", "line", "fault"),
    [
        (CSV + "a,b,c\nlast,1", 5, "this row has 3"),
        (CSV + '"a"b,c\nlast,1', 5, "quotes"),
        (CSV + 'a,"b\nlast,1', 5, "quotes"),
        (CSV + '"A 5" table:\napples,3\nHow many?",3', 5, "quotes"),
        (CSV + 'A table:\napples,3\nHow many?",3', 5, "this row has 1"),
        ('task,solution,expected\nAdd., "Of\n1,2,3\nthe sum, 6",6', 2, "this row has 2"),
        ('Title\ntask\tsolution\n"Hamlet" has?\t5\na\tb', 3, "quotes"),
        (LINES + '{"task": 1e99999999999999999999}', 3, "not valid JSON"),
        (LINES + '{"task": "Copy this:\n{"task": "inner", "solution": 1}\n", "solution": 2}', 3, "not valid JSON"),
        (LINES + '{"task": "a", "Task": "b", "solution": 1}', 3, "twice"),
        (LINES + "5", 3, "object"),
        ("task,solution,expected\nMultiply 2 by 3, then\nadd 1.,7,7", 2, "this row has 2"),
        ("task,solution,expected,notes\nTake 1, 2, 3\nand add them.,6,6,easy", 2, "this row has 3"),
        ("[" + LINES.replace("}", "},") + "// ]", 2, "cut off"),
        (LINES + "]", 3, "not valid JSON"),
    ],
)
def test_broken_syntax_refuses_the_whole_file_by_its_line(read, text, line, fault):
    with pytest.raises(InputError, match=f"line {line}: .*{fault}.*no row was used"):
        read(text)


def test_a_list_that_is_cut_off_anywhere_is_refused(read):
    text = json.dumps(ROWS, indent=1)
    for length in range(len(text)):
        with pytest.raises(InputError):
            read(text[:length])


def test_what_a_writer_wrote_is_read_back_with_its_lines(read):
    chance = random.Random(0)
    pieces = ["a", "é", " ", '"', '""', ",", ";", "\t", "|", "\n", "{", "#", "\\", "\u2028", "task,solution\n"]
    for _ in range(200):
        rows = [{name: "x" + "".join(chance.choices(pieces, k=5)) for name in ROWS[0]} for _ in range(3)]
        written, lines = io.StringIO(), []
        writer = csv.DictWriter(written, ROWS[0], delimiter=chance.choice(",;\t|"))
        writer.writeheader()
        for row in rows:
            lines.append(written.getvalue().count("\n") + 1)
            writer.writerow(row)
        assert [(row.line, row.values) for row in read(written.getvalue())] == list(zip(lines, rows, strict=True))
        assert [row.values for row in read("\n".join(json.dumps(row, ensure_ascii=False) for row in rows))] == rows


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "no header"),
        ("task,solution\n", "no rows"),
        ("task,solution,Task\na,b,c", "two columns"),
        (b"PK\x03\x04\x14\0", "Save it as plain text"),
        (b"task,solution\n\xcf\xf0\xe8\xe2\xe5\xf2,1", "--encoding"),
    ],
)
def test_an_unusable_file_is_an_error(read, data, message):
    with pytest.raises(InputError, match=message):
        read(data)


def test_a_markdown_rule_is_no_row(read):
    assert [each.line for each in read("|task|solution|\n|---|:-:|\n|a|b|")] == [3]


def test_a_column_that_is_named_must_be_there(tmp_path):
    (tmp_path / "rows").write_text("task,answer\na,1")
    with pytest.raises(InputError, match=r"no column 'anwser'.*task, answer"):
        read_rows(tmp_path / "rows", {"task": "task", "expected": "anwser"}, ["task"])
