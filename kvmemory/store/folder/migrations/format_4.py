"""The fourth migration: families, the examples' records, and what `learn` has tried in vain."""

from ....domain.request import Request
from ....families.wording import instance_of
from ... import texts
from ..sqlite import Connection


def add_families(db: Connection) -> None:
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
    query = """SELECT number, namespace, text FROM entries WHERE instr(verifier_stamps, '"verifier/program"')"""
    for number, namespace, text in db.execute(query).fetchall():
        body = texts.get(db, text)
        if isinstance(body, dict) and body.get("output") is not None and not (body["no_replay"] or body["steps"]):
            request = Request(namespace, body["system"], body["tools"], body["messages"], {}, body["form"])
            if instance := instance_of(request):
                db.execute("INSERT INTO instances (number, wording) VALUES (?, ?)", [number, instance.wording])
