-- Frozen. From format 4 to 5: rival versions, erasures, shared turns, filed entries, net savings and documents' editions.
-- A current version counts as published, and every other as retired.

ALTER TABLE versions ADD COLUMN standing INTEGER NOT NULL DEFAULT 0;
ALTER TABLE versions ADD COLUMN first_turn INTEGER NOT NULL DEFAULT 0;
ALTER TABLE versions ADD COLUMN last_turn INTEGER NOT NULL DEFAULT 0;
UPDATE versions SET standing = 4 WHERE is_current = 1;
CREATE INDEX versions_by_standing ON versions (namespace, key, standing, last_turn);
DROP INDEX stamps_by_key;
CREATE INDEX stamps_by_key ON stamps (key, version);
CREATE TABLE erasures (subject TEXT PRIMARY KEY, owner TEXT NOT NULL, erased_at REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX erasures_by_owner ON erasures (owner);
CREATE TABLE turns (name TEXT PRIMARY KEY, namespace TEXT NOT NULL, parent TEXT, text INTEGER NOT NULL);
CREATE INDEX turns_by_parent ON turns (parent);
CREATE TRIGGER erase_from_turns AFTER DELETE ON turns BEGIN
    UPDATE texts SET body = NULL WHERE number = old.text;
END;
ALTER TABLE entries ADD COLUMN earlier TEXT;
ALTER TABLE entries ADD COLUMN filed TEXT NOT NULL DEFAULT '';
ALTER TABLE entries ADD COLUMN bare_tokens INTEGER;
ALTER TABLE entries ADD COLUMN bare_seconds REAL NOT NULL DEFAULT 0;
CREATE INDEX entries_by_earlier ON entries (earlier) WHERE earlier IS NOT NULL;
CREATE INDEX entries_by_filing ON entries (key, filed, certified_at);
DROP INDEX entries_by_shape;
CREATE INDEX entries_by_shape ON entries (shape, source, filed);
ALTER TABLE documents ADD COLUMN encoding TEXT;
ALTER TABLE documents ADD COLUMN edition INTEGER NOT NULL DEFAULT 0;
ALTER TABLE documents ADD COLUMN draft INTEGER NOT NULL DEFAULT 0;
ALTER TABLE documents ADD COLUMN drafted_at REAL;
CREATE INDEX unfinished_documents ON documents (drafted_at) WHERE drafted_at IS NOT NULL;
ALTER TABLE parts ADD COLUMN edition INTEGER NOT NULL DEFAULT 0;
ALTER TABLE parts ADD COLUMN old_line INTEGER NOT NULL DEFAULT 0;
