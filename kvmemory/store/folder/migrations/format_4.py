"""Frozen. From format 3 to 4: families, the examples' records, and what `learn` has tried in vain."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import Any

from sqlite_utils import Database
from xxhash import xxh3_64_digest

# What format 4 takes for a number in a task.
_MOST_NUMBERS = 200
_MOST_DIGITS = 1000
_DIGITS = re.compile(r"(?:(?<![A-Za-z_0-9])(?<![0-9]\.)|(?<=[0-9]x))[0-9]++(?:[.,][0-9]++)*+")
_PLAIN = re.compile(r"(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})++(?:\.[0-9]++)?")
_MINUS = re.compile(r"(?<![\w)\]}%-])[-\u2212]")


def migrate(db: Database) -> None:
    """No program runs here. Earlier entries are listed as unseen, so their families are found on first use."""
    db.executescript("""
        CREATE TABLE instances (
            number INTEGER PRIMARY KEY REFERENCES entries ON DELETE CASCADE,
            wording TEXT NOT NULL,
            is_seen INTEGER NOT NULL DEFAULT 0,
            is_evidence INTEGER NOT NULL DEFAULT 0
        );
        CREATE INDEX instances_by_wording ON instances (wording);
        CREATE INDEX unseen_instances ON instances (wording) WHERE is_seen = 0;
        CREATE TABLE families (
            number INTEGER PRIMARY KEY,
            namespace TEXT NOT NULL,
            wording TEXT NOT NULL UNIQUE,
            text INTEGER NOT NULL
        );
        CREATE INDEX families_by_namespace ON families (namespace);
        CREATE TRIGGER erase_family AFTER DELETE ON instances WHEN old.is_evidence BEGIN
            DELETE FROM families WHERE wording = old.wording;
        END;
        CREATE TRIGGER erase_from_families AFTER DELETE ON families BEGIN
            UPDATE texts SET body = NULL WHERE number = old.text;
        END;
        CREATE TRIGGER renew_family AFTER UPDATE OF text ON families BEGIN
            UPDATE texts SET body = NULL WHERE number = old.text;
        END;
        CREATE TABLE trials (
            entry_id TEXT NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
            is_close INTEGER NOT NULL,
            passes INTEGER NOT NULL,
            failures INTEGER NOT NULL,
            bare_passes INTEGER NOT NULL,
            bare_failures INTEGER NOT NULL,
            PRIMARY KEY (entry_id, is_close)
        ) WITHOUT ROWID;
        CREATE TABLE vain_efforts (
            namespace TEXT NOT NULL,
            effort TEXT NOT NULL,
            PRIMARY KEY (namespace, effort)
        ) WITHOUT ROWID;
    """)
    query = """
        SELECT entries.number, namespace, CAST(body AS BLOB) FROM entries CROSS JOIN texts ON texts.number = text
        WHERE instr(verifier_stamps, '"verifier/program"') AND body IS NOT NULL
    """
    for number, namespace, body in db.execute(query):
        checksum, data = body[:8], body[8:]
        if xxh3_64_digest(data) != checksum:
            continue
        entry = json.loads(data.decode())
        if not isinstance(entry, dict) or entry.get("output") is None or entry["no_replay"] or entry["steps"]:
            continue
        if wording := _wording(namespace, entry):
            db.execute("INSERT INTO instances (number, wording) VALUES (?, ?)", [number, wording])


def _wording(namespace: str, entry: dict[str, Any]) -> str | None:
    """The hash of all that is in the replay key, other than the numbers of the last message."""
    messages = [message | {"content": _normalised(message["content"])} for message in entry["messages"]]
    if not messages or messages[-1]["role"] != "user" or "schema" in entry["form"]:
        return None
    *earlier, last = messages
    text = last["content"]
    spans = list(islice(_number_spans(text), _MOST_NUMBERS + 1))
    if not 0 < len(spans) <= _MOST_NUMBERS:
        return None
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    pieces = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    form = [entry["form"]] if entry["form"] else []
    scope = _digest(namespace, entry["system"], entry["tools"], *form)
    return _digest(scope, earlier, last | {"content": pieces})


def _number_spans(text: str) -> Iterator[tuple[int, int]]:
    for match in _DIGITS.finditer(text):
        start, run = match.start(), match[0]
        is_grouped = _GROUPED.fullmatch(run) and not text.endswith(("[", "{"), 0, start)
        for part in [run] if is_grouped else run.split(","):
            if len(part) <= _MOST_DIGITS and (_PLAIN.fullmatch(part) or _GROUPED.fullmatch(part)):
                is_negative = start > 0 and _MINUS.match(text, start - 1) is not None
                yield start - is_negative, start + len(part)
            start += len(part) + 1


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").strip()


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
