-- Frozen. From format 6 to 7: answers that are kept for review, people's decisions, and what examples have been worth.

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
