-- Frozen. From format 1 to 2: tool episodes, and corrected tool calls.

ALTER TABLE entries ADD COLUMN form TEXT NOT NULL DEFAULT '{}';
ALTER TABLE entries ADD COLUMN steps TEXT NOT NULL DEFAULT '[]';
ALTER TABLE entries ADD COLUMN no_replay TEXT;
CREATE TABLE repairs (
    entry_id TEXT NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
    error_key TEXT NOT NULL,
    tool TEXT NOT NULL,
    failed TEXT NOT NULL,
    fixed TEXT NOT NULL,
    stamps TEXT NOT NULL,
    expires_at REAL,
    UNIQUE (entry_id, error_key)
);
CREATE INDEX repairs_by_error ON repairs (error_key);
