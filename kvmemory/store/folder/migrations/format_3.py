"""Frozen. From format 2 to 3: erasable text, a hashed index, documents, holders of state, and verifiers' stamps."""

import json
import time
from collections import Counter, defaultdict
from typing import Any

from sqlite_utils import Database
from xxhash import xxh3_64_digest, xxh3_64_intdigest

_TEXT = ("system", "task", "solution", "output", "checked", "no_replay")
_JSON = ("tools", "messages", "steps", "form")
_SEALED = ("id", "namespace", "key", "expires_at", "verifier_stamps", "verifier_settings")
_KEPT = """
    number, id, namespace, key, shape, source, certified_at, expires_at, withheld, verifier_kind, verifier_version,
    verifier_settings, task_sha256, solution_sha256, cost_tokens, cost_seconds, passes, failures
"""


def migrate(db: Database) -> None:
    """Tables with text are copied and dropped, since dropping is what wipes their pages."""
    db.executescript("""
        DROP TRIGGER drop_unused_shape;
        DROP TRIGGER shapes_ai;
        DROP TRIGGER shapes_ad;
        DROP TRIGGER shapes_au;
        DROP TABLE shapes_fts;
        CREATE TABLE texts (number INTEGER PRIMARY KEY, body BLOB);
        CREATE TABLE new_shapes (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            name TEXT NOT NULL UNIQUE,
            scope TEXT NOT NULL,
            text INTEGER NOT NULL
        );
        CREATE TABLE new_entries (
            number INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            namespace TEXT NOT NULL,
            key TEXT NOT NULL,
            shape INTEGER NOT NULL REFERENCES shapes,
            source TEXT NOT NULL,
            certified_at REAL NOT NULL,
            expires_at REAL,
            withheld TEXT,
            verifier_kind TEXT NOT NULL,
            verifier_version TEXT NOT NULL,
            verifier_settings TEXT,
            task_sha256 TEXT NOT NULL,
            solution_sha256 TEXT NOT NULL,
            cost_tokens INTEGER NOT NULL,
            cost_seconds REAL NOT NULL,
            passes INTEGER NOT NULL,
            failures INTEGER NOT NULL,
            verifier_stamps TEXT NOT NULL,
            text INTEGER NOT NULL,
            pinned INTEGER NOT NULL DEFAULT 0,
            imported_from TEXT
        );
        CREATE TABLE new_repairs (
            number INTEGER PRIMARY KEY,
            entry_id TEXT NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
            error_key TEXT NOT NULL,
            text INTEGER NOT NULL,
            UNIQUE (entry_id, error_key)
        );
    """)
    for table in "shapes", "parts":
        db.execute(f"CREATE VIRTUAL TABLE {table}_index USING fts5 (terms, content='', detail=none, tokenize='ascii')")
        db.execute(f"CREATE TABLE {table}_terms (term INTEGER PRIMARY KEY, count INTEGER NOT NULL)")
    _copy_shapes(db)
    _copy_repairs(db)
    _copy_entries(db)
    _add_states(db)
    for table in "repairs", "entries", "shapes":
        db.execute(f"DROP TABLE {table}")
        db.execute(f"ALTER TABLE new_{table} RENAME TO {table}")
    db.executescript("""
        CREATE INDEX entries_by_key ON entries (key, certified_at);
        CREATE INDEX entries_by_shape ON entries (shape, source);
        CREATE INDEX entries_by_namespace ON entries (namespace);
        CREATE INDEX repairs_by_error ON repairs (error_key);
        CREATE TABLE documents (
            number INTEGER PRIMARY KEY,
            namespace TEXT NOT NULL,
            name TEXT NOT NULL,
            version TEXT NOT NULL,
            characters INTEGER NOT NULL,
            parts INTEGER NOT NULL,
            added_at REAL NOT NULL,
            path TEXT,
            layout TEXT NOT NULL,
            UNIQUE (namespace, name)
        );
        CREATE INDEX documents_by_path ON documents (namespace, path);
        CREATE TABLE parts (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            document INTEGER NOT NULL REFERENCES documents,
            line INTEGER NOT NULL,
            text INTEGER NOT NULL
        );
        CREATE INDEX parts_by_document ON parts (document);
        CREATE TRIGGER renew_text AFTER UPDATE OF text ON entries WHEN new.text != old.text BEGIN
            UPDATE texts SET body = NULL WHERE number = old.text;
        END;
        CREATE TRIGGER pin_states AFTER UPDATE OF pinned ON entries BEGIN
            UPDATE states SET pinned = new.pinned WHERE owner = new.id;
        END;
        CREATE TRIGGER revalue_states AFTER UPDATE OF expires_at, withheld ON entries BEGIN
            UPDATE states SET expires_at = new.expires_at,
                worth = CASE WHEN new.withheld IS NULL THEN (SELECT floor FROM disk) + uses ELSE 0 END
            WHERE owner = new.id;
        END;
    """)
    for table in "entries", "shapes", "repairs", "parts":
        release = "DELETE FROM states WHERE owner = old.id;" if table in ("entries", "parts") else ""
        db.execute(f"""
            CREATE TRIGGER erase_from_{table} AFTER DELETE ON {table} BEGIN
                UPDATE texts SET body = NULL WHERE number = old.text; {release}
            END
        """)


def _copy_shapes(db: Database) -> None:
    """Lists each in the search index too. The empty term counts the shapes of a scope."""
    counts: Counter[int] = Counter()
    for row in db.query("SELECT * FROM shapes"):
        values = [row["number"], row["name"], row["scope"], _put_text(db, row["terms"])]
        db.execute("INSERT INTO new_shapes VALUES (?, ?, ?, ?)", values)
        hashes = sorted({_term_hash(row["scope"], term) for term in row["terms"].split()})
        listing = row["number"] << 4 | min(len(hashes).bit_length(), 15)
        terms = " ".join(f"{term:x}" for term in hashes)
        db.execute("INSERT INTO shapes_index (rowid, terms) VALUES (?, ?)", [listing, terms])
        counts.update([*hashes, _term_hash(row["scope"], "")])
    db.conn.executemany("INSERT INTO shapes_terms VALUES (?, ?)", sorted(counts.items()))


def _copy_repairs(db: Database) -> None:
    for row in db.query("SELECT * FROM repairs ORDER BY rowid"):
        entry_id = row.pop("entry_id")
        text = _put_text(db, row | {"stamps": json.loads(row["stamps"])})
        values = [entry_id, row["error_key"], text]
        db.execute("INSERT INTO new_repairs (entry_id, error_key, text) VALUES (?, ?, ?)", values)


def _copy_entries(db: Database) -> None:
    declared: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for row in db.query("SELECT * FROM entries ORDER BY number"):
        verifier_stamps = _stamps(row["verifier_kind"], row["verifier_version"])
        for key, version in verifier_stamps.items():
            declared[row["namespace"], key].add(version)
        row["verifier_stamps"] = json.dumps(verifier_stamps)
        text = {name: row[name] for name in _TEXT}
        text |= {name: json.loads(row[name]) for name in _JSON}
        text["seal"] = _seal(db, row)
        db.execute(
            f"INSERT INTO new_entries ({_KEPT}, verifier_stamps, text) SELECT {_KEPT}, ?, ? FROM entries WHERE id = ?",
            [row["verifier_stamps"], _put_text(db, text), row["id"]],
        )
    # Where a verifier had several versions none is published, so that opening the store withholds nothing.
    for (namespace, key), versions in declared.items():
        if len(versions) == 1 and all(versions):
            values = [namespace, key, *versions, time.time()]
            db.execute("INSERT OR IGNORE INTO versions VALUES (?, ?, ?, 1, ?)", values)


def _put_text(db: Database, value: object) -> int | None:
    data = json.dumps(value, ensure_ascii=False).encode()
    return db.execute("INSERT INTO texts (body) VALUES (?)", [xxh3_64_digest(data) + data]).lastrowid


def _seal(db: Database, entry: dict[str, Any]) -> str:
    stamps = db.execute("SELECT key, version FROM stamps WHERE entry_id = ?", [entry["id"]]).fetchall()
    sealed = [[entry[name] for name in _SEALED], sorted(stamps)]
    return xxh3_64_digest(json.dumps(sealed, default=repr).encode()).hex()


def _term_hash(scope: str, term: str) -> int:
    return xxh3_64_intdigest(f"{scope} {term}".encode()) >> 1


def _stamps(whole_kind: str, whole_version: str) -> dict[str, str]:
    """Earlier formats kept a wrapper's parts only in its display strings."""
    stamps = {f"verifier/{whole_kind}": whole_version}
    kind, kinds = _taken_apart(whole_kind)
    version, versions = _taken_apart(whole_version)
    # Around verifiers without versions, only its name tells a wrapper from a kind such as "judge(small)".
    if kinds and (len(versions) == len(kinds) or (not versions and kind in ("program", "all-of", "any-of"))):
        stamps[f"verifier/{kind}"] = version
        for inner, inner_version in zip(kinds, versions or ["-"] * len(kinds), strict=True):
            stamps = _stamps(inner, "" if inner_version == "-" else inner_version) | stamps
    return stamps


def _taken_apart(text: str) -> tuple[str, list[str]]:
    """From "a(b(c, d), e)": "a", and ["b(c, d)", "e"]."""
    head, bracket, rest = text.partition("(")
    if not bracket or not rest.endswith(")") or head.endswith(" "):
        return text, []
    inner: list[str] = []
    for piece in rest[:-1].split(", "):
        if inner and inner[-1].count("(") > inner[-1].count(")"):
            inner[-1] += f", {piece}"
        else:
            inner.append(piece)
    return head, inner


def _add_states(db: Database) -> None:
    """Earlier formats did not note which model a block is of. Such a state has the fingerprint ""."""
    db.executescript("""
        ALTER TABLE disk ADD COLUMN budget INTEGER;
        ALTER TABLE disk ADD COLUMN floor INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE disk ADD COLUMN owed TEXT;
        CREATE TABLE states (
            number INTEGER PRIMARY KEY,
            namespace TEXT NOT NULL,
            owner TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            uses INTEGER NOT NULL,
            worth INTEGER NOT NULL,
            used_at REAL NOT NULL,
            pinned INTEGER NOT NULL,
            expires_at REAL,
            UNIQUE (owner, fingerprint)
        );
        CREATE INDEX states_by_worth ON states (pinned, worth, used_at);
        CREATE INDEX states_by_namespace ON states (namespace);
        CREATE INDEX states_by_model ON states (pinned, fingerprint);
        CREATE INDEX states_by_expiry ON states (pinned, expires_at) WHERE expires_at IS NOT NULL;
        CREATE TABLE state_blocks (
            state INTEGER NOT NULL REFERENCES states ON DELETE CASCADE,
            block TEXT NOT NULL REFERENCES blocks,
            PRIMARY KEY (state, block)
        ) WITHOUT ROWID;
        CREATE INDEX state_blocks_by_block ON state_blocks (block);
        INSERT INTO states
        SELECT number, namespace, id, '', 1 + passes + failures, 1 + passes + failures, certified_at, 0, expires_at
        FROM entries WHERE id IN (SELECT entry_id FROM entry_blocks);
        INSERT INTO state_blocks SELECT number, block FROM entry_blocks JOIN entries ON id = entry_id;
        DROP TABLE entry_blocks;
        CREATE TABLE dropped_blocks (name TEXT PRIMARY KEY) WITHOUT ROWID;
        CREATE TRIGGER drop_unheld_block AFTER DELETE ON state_blocks BEGIN
            DELETE FROM blocks
            WHERE name = old.block AND NOT EXISTS (SELECT 1 FROM state_blocks WHERE block = old.block);
        END;
        CREATE TRIGGER list_dropped_block AFTER DELETE ON blocks BEGIN
            INSERT OR IGNORE INTO dropped_blocks VALUES (old.name);
        END;
        CREATE TRIGGER unlist_dropped_block AFTER INSERT ON blocks BEGIN
            DELETE FROM dropped_blocks WHERE name = new.name;
        END;
        CREATE TRIGGER recount_block AFTER UPDATE OF size ON blocks BEGIN
            UPDATE disk SET used = used + new.size - old.size;
        END;
    """)
