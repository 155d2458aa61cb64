"""Reads WorkBench's tables and tasks, by Styles and others (2024), and makes each task's script."""

import ast
import csv
import re
from pathlib import Path
from typing import NamedTuple

from .office import Office, Row, last_message
from .script import Call, Script
from .workbench_kinds import KINDS, Asked, Kind


class Task(NamedTuple):
    kind: Kind
    script: Script


def read_office(folder: Path) -> Office:
    addresses = (folder / "addresses.csv").read_text().split()
    people = [{"name": address.split("@")[0].replace(".", " ").title(), "email": address} for address in addresses]
    emails = _rows(folder / "emails.csv")
    for email in emails:
        email["sender"] = email.pop("sender/recipient")
        email["folder"] = email.pop("inbox/outbox")
    files = {"events": "calendar_events", "tasks": "project_tasks", "visits": "analytics_data"}
    others = {table: _rows(folder / f"{name}.csv") for table, name in files.items()}
    return Office({"people": people, "emails": emails, **others})


def read_tasks(folder: Path, office: Office) -> list[Task]:
    tasks = []
    for domain, kinds in KINDS.items():
        rows = _rows(folder / f"tasks_{domain}.csv")
        kind_of = dict(zip(dict.fromkeys(row["base_template"] for row in rows), kinds, strict=True))
        for row in rows:
            kind = kind_of[row["base_template"]]
            reads = kind.reads(Asked(_values(row["chosen_template"], row["query"]), office))
            writes = [_write(source) for source in ast.literal_eval(row["answer"])]
            script = Script(row["query"], [*reads, writes], last_message(writes))
            _require_ids_seen(script, office)
            tasks.append(Task(kind, script))
    return tasks


def _rows(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _values(template: str, task: str) -> dict[str, str]:
    pattern = ""
    for index, part in enumerate(re.split(r"\{(\w+)\}", template)):
        if index % 2 == 0:
            pattern += re.escape(part)
        elif f"<{part}>" in pattern:
            pattern += f"(?P={part})"
        elif part.endswith(("or_less", "or_lower", "or_least", "or_after")):
            pattern += rf"(?P<{part}>\w+)"
        else:
            pattern += f"(?P<{part}>.+?)"
    match = re.fullmatch(pattern, task, re.DOTALL)
    if match is None:
        raise ValueError(f"The task {task!r} does not fit its template.")
    return match.groupdict()


def _write(source: str) -> Call:
    """From Python source of the form `domain.tool.func(name="value")`."""
    node = ast.parse(source.replace("\n", "\\n"), mode="eval").body
    return Call(node.func.value.attr, {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords})


def _require_ids_seen(script: Script, office: Office) -> None:
    """The model knows the answer's writes, but may use only ids and addresses that its reads have found."""
    *reads, writes = script.turns
    seen = {value for turn in reads for call in turn for row in office.read(call) for value in row.values()}
    for write in writes:
        for name, value in write.arguments.items():
            if (name.endswith("_id") or re.fullmatch(r"\S+@\S+", value)) and value not in seen:
                raise ValueError(f"The script for {script.task!r} uses {value} without having found it.")
