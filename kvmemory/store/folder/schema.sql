-- A new folder's database. Each change here needs a migration that arrives at the same: see `migrations/`.
-- A column called `text` is the number of a row in `texts`. Times are seconds since the epoch, and flags are 0 or 1.
-- Comments stand between statements, since SQLite would store one that is inside a statement.

-- One row: the bytes of blocks and their budget, the worth of the last state evicted, and any unfinished erasure.
CREATE TABLE disk (used INTEGER NOT NULL, budget INTEGER, floor INTEGER NOT NULL DEFAULT 0, owed TEXT);
INSERT INTO disk (used) VALUES (0);

-- Users' text. Rows are only appended, and the triggers below empty them in place: see `texts.py`.
CREATE TABLE texts (number INTEGER PRIMARY KEY, body BLOB);

-- Entries, and what belongs to them.

CREATE TABLE shapes (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    scope TEXT NOT NULL,
    text INTEGER NOT NULL,
    prompt TEXT NOT NULL DEFAULT ''
);
CREATE INDEX shapes_by_scope ON shapes (scope);
CREATE INDEX shapes_by_prompt ON shapes (prompt, scope);
CREATE TRIGGER erase_from_shapes AFTER DELETE ON shapes BEGIN
    UPDATE texts SET body = NULL WHERE number = old.text;
END;

-- See `vectors.py`.
CREATE TABLE vectors (number INTEGER PRIMARY KEY REFERENCES shapes ON DELETE CASCADE, text INTEGER NOT NULL);
CREATE TRIGGER erase_from_vectors AFTER DELETE ON vectors BEGIN
    UPDATE texts SET body = NULL WHERE number = old.text;
END;

CREATE TABLE entries (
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
    imported_from TEXT,
    earlier TEXT,
    filed TEXT NOT NULL DEFAULT '',
    bare_tokens INTEGER,
    bare_seconds REAL NOT NULL DEFAULT 0
);
CREATE INDEX entries_by_key ON entries (key, certified_at);
CREATE INDEX entries_by_namespace ON entries (namespace);
CREATE INDEX entries_by_earlier ON entries (earlier) WHERE earlier IS NOT NULL;
CREATE INDEX entries_by_filing ON entries (key, filed, certified_at);
CREATE INDEX entries_by_shape ON entries (shape, source, filed);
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
CREATE TRIGGER erase_from_entries AFTER DELETE ON entries BEGIN
    UPDATE texts SET body = NULL WHERE number = old.text;
    DELETE FROM states WHERE owner = old.id;
END;

-- The earlier turns that a conversation's entries share: see `conversations.py`.
CREATE TABLE turns (name TEXT PRIMARY KEY, namespace TEXT NOT NULL, parent TEXT, text INTEGER NOT NULL);
CREATE INDEX turns_by_parent ON turns (parent);
CREATE TRIGGER erase_from_turns AFTER DELETE ON turns BEGIN
    UPDATE texts SET body = NULL WHERE number = old.text;
END;

CREATE TABLE repairs (
    number INTEGER PRIMARY KEY,
    entry_id TEXT NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
    error_key TEXT NOT NULL,
    text INTEGER NOT NULL,
    UNIQUE (entry_id, error_key)
);
CREATE INDEX repairs_by_error ON repairs (error_key);
CREATE TRIGGER erase_from_repairs AFTER DELETE ON repairs BEGIN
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

-- Freshness.

CREATE TABLE stamps (
    entry_id TEXT NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
    key TEXT NOT NULL,
    version TEXT NOT NULL,
    PRIMARY KEY (entry_id, key)
) WITHOUT ROWID;
CREATE INDEX stamps_by_key ON stamps (key, version);

CREATE TABLE versions (
    namespace TEXT NOT NULL,
    key TEXT NOT NULL,
    version TEXT NOT NULL,
    is_current INTEGER NOT NULL,
    named_at REAL NOT NULL,
    standing INTEGER NOT NULL DEFAULT 0,
    first_turn INTEGER NOT NULL DEFAULT 0,
    last_turn INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (namespace, key, version)
) WITHOUT ROWID;
CREATE UNIQUE INDEX current_versions ON versions (namespace, key) WHERE is_current = 1;
CREATE INDEX versions_by_standing ON versions (namespace, key, standing, last_turn);

-- Families, and the entries that they may be found in.

CREATE TABLE instances (
    number INTEGER PRIMARY KEY REFERENCES entries ON DELETE CASCADE,
    wording TEXT NOT NULL,
    is_seen INTEGER NOT NULL DEFAULT 0,
    is_evidence INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX instances_by_wording ON instances (wording);
CREATE INDEX unseen_instances ON instances (wording) WHERE is_seen = 0;
CREATE TRIGGER erase_family AFTER DELETE ON instances WHEN old.is_evidence BEGIN
    DELETE FROM families WHERE wording = old.wording;
END;

CREATE TABLE families (
    number INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,
    wording TEXT NOT NULL UNIQUE,
    text INTEGER NOT NULL
);
CREATE INDEX families_by_namespace ON families (namespace);
CREATE TRIGGER erase_from_families AFTER DELETE ON families BEGIN
    UPDATE texts SET body = NULL WHERE number = old.text;
END;
CREATE TRIGGER renew_family AFTER UPDATE OF text ON families BEGIN
    UPDATE texts SET body = NULL WHERE number = old.text;
END;

-- See `labels.py`.
CREATE TABLE labels (
    label INTEGER NOT NULL,
    number INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    mask INTEGER NOT NULL,
    PRIMARY KEY (label, number, mask)
) WITHOUT ROWID;
CREATE INDEX labels_by_entry ON labels (number);

-- Documents. `document_editions.py` explains the editions.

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
    encoding TEXT,
    edition INTEGER NOT NULL DEFAULT 0,
    draft INTEGER NOT NULL DEFAULT 0,
    drafted_at REAL,
    UNIQUE (namespace, name)
);
CREATE INDEX documents_by_path ON documents (namespace, path);
CREATE INDEX unfinished_documents ON documents (drafted_at) WHERE drafted_at IS NOT NULL;

CREATE TABLE parts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    document INTEGER NOT NULL REFERENCES documents,
    line INTEGER NOT NULL,
    text INTEGER NOT NULL,
    edition INTEGER NOT NULL DEFAULT 0,
    old_line INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX parts_by_document ON parts (document);
CREATE TRIGGER erase_from_parts AFTER DELETE ON parts BEGIN
    UPDATE texts SET body = NULL WHERE number = old.text;
    DELETE FROM states WHERE owner = old.id;
END;

-- The two search indexes, which hold hashes of terms and no text: see `search_index.py`.

CREATE VIRTUAL TABLE shapes_index USING fts5 (terms, content='', detail=none, tokenize='ascii');
CREATE TABLE shapes_terms (term INTEGER PRIMARY KEY, count INTEGER NOT NULL);
CREATE VIRTUAL TABLE parts_index USING fts5 (terms, content='', detail=none, tokenize='ascii');
CREATE TABLE parts_terms (term INTEGER PRIMARY KEY, count INTEGER NOT NULL);

-- State. A block goes with its last holder, and its file is then listed for removal.

CREATE TABLE blocks (
    name TEXT PRIMARY KEY,
    checksum TEXT NOT NULL,
    size INTEGER NOT NULL,
    seconds REAL NOT NULL
) WITHOUT ROWID;
CREATE TABLE dropped_blocks (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TRIGGER count_block AFTER INSERT ON blocks BEGIN
    UPDATE disk SET used = used + new.size;
END;
CREATE TRIGGER uncount_block AFTER DELETE ON blocks BEGIN
    UPDATE disk SET used = used - old.size;
END;
CREATE TRIGGER recount_block AFTER UPDATE OF size ON blocks BEGIN
    UPDATE disk SET used = used + new.size - old.size;
END;
CREATE TRIGGER list_dropped_block AFTER DELETE ON blocks BEGIN
    INSERT OR IGNORE INTO dropped_blocks VALUES (old.name);
END;
CREATE TRIGGER unlist_dropped_block AFTER INSERT ON blocks BEGIN
    DELETE FROM dropped_blocks WHERE name = new.name;
END;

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
CREATE TRIGGER drop_unheld_block AFTER DELETE ON state_blocks BEGIN
    DELETE FROM blocks WHERE name = old.block AND NOT EXISTS (SELECT 1 FROM state_blocks WHERE block = old.block);
END;

-- Statistics, the tasks that `learn` has tried in vain, and when things were erased.

CREATE TABLE counters (
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    value REAL NOT NULL,
    PRIMARY KEY (namespace, name)
) WITHOUT ROWID;

CREATE TABLE vain_efforts (
    namespace TEXT NOT NULL,
    effort TEXT NOT NULL,
    PRIMARY KEY (namespace, effort)
) WITHOUT ROWID;

CREATE TABLE erasures (subject TEXT PRIMARY KEY, owner TEXT NOT NULL, erased_at REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX erasures_by_owner ON erasures (owner);

-- Review: see `answers.py` and `decisions.py`. `payoffs` has what examples have been worth in each scope.

CREATE TABLE answers (
    name TEXT PRIMARY KEY,
    namespace TEXT NOT NULL,
    key TEXT NOT NULL,
    state TEXT NOT NULL,
    kin TEXT NOT NULL,
    wording TEXT NOT NULL,
    sources TEXT NOT NULL,
    times INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    opened_at REAL NOT NULL,
    given_at REAL NOT NULL,
    expires_at REAL NOT NULL,
    text INTEGER NOT NULL
);
CREATE INDEX answers_by_state ON answers (namespace, state, given_at);
CREATE INDEX answers_by_key ON answers (key);
CREATE INDEX answers_by_expiry ON answers (expires_at);
CREATE TABLE decisions (
    number INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,
    subject TEXT NOT NULL,
    instance TEXT NOT NULL,
    key TEXT NOT NULL,
    entry_id TEXT NOT NULL,
    person TEXT NOT NULL,
    kind TEXT NOT NULL,
    decided_at REAL NOT NULL,
    text INTEGER NOT NULL
);
CREATE INDEX decisions_by_subject ON decisions (subject);
CREATE INDEX decisions_by_instance ON decisions (instance);
CREATE INDEX decisions_by_key ON decisions (key, kind);
CREATE INDEX decisions_by_entry ON decisions (entry_id);
CREATE INDEX decisions_by_person ON decisions (namespace, person);
CREATE TABLE payoffs (scope TEXT PRIMARY KEY, namespace TEXT NOT NULL, record TEXT NOT NULL);
CREATE TRIGGER erase_from_answers AFTER DELETE ON answers BEGIN
    UPDATE texts SET body = NULL WHERE number = old.text;
END;
CREATE TRIGGER erase_from_decisions AFTER DELETE ON decisions BEGIN
    UPDATE texts SET body = NULL WHERE number = old.text;
END;
