-- Frozen. From format 1 to 2: what a folder's format 5 adds.
-- A current version counts as published, and every other as retired.

ALTER TABLE versions
    ADD COLUMN standing smallint NOT NULL DEFAULT 0,
    ADD COLUMN first_turn bigint NOT NULL DEFAULT 0,
    ADD COLUMN last_turn bigint NOT NULL DEFAULT 0;
UPDATE versions SET standing = 4 WHERE is_current = 1;
CREATE INDEX versions_by_standing ON versions (digest_of(namespace), digest_of(key), standing, last_turn);
DROP INDEX stamps_by_key;
CREATE INDEX stamps_by_key ON stamps (digest_of(key), digest_of(version));

CREATE TABLE erasures (subject text COLLATE "C" PRIMARY KEY, owner text COLLATE "C" NOT NULL, erased_at float8 NOT NULL);
CREATE INDEX erasures_by_owner ON erasures (owner);

CREATE TABLE turns (
    name text COLLATE "C" PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    parent text COLLATE "C",
    text bigint NOT NULL
);
CREATE INDEX turns_by_parent ON turns (parent);
CREATE TRIGGER erase_text AFTER DELETE ON turns FOR EACH ROW EXECUTE FUNCTION erase_text();

ALTER TABLE entries
    ADD COLUMN earlier text COLLATE "C",
    ADD COLUMN filed text COLLATE "C" NOT NULL DEFAULT '',
    ADD COLUMN bare_tokens bigint,
    ADD COLUMN bare_seconds float8 NOT NULL DEFAULT 0;
CREATE INDEX entries_by_earlier ON entries (earlier) WHERE earlier IS NOT NULL;
CREATE INDEX entries_by_filing ON entries (key, filed, certified_at, number);
DROP INDEX entries_by_shape;
CREATE INDEX entries_by_shape ON entries (shape, source, filed, number);

ALTER TABLE documents
    ADD COLUMN encoding text,
    ADD COLUMN edition bigint NOT NULL DEFAULT 0,
    ADD COLUMN draft bigint NOT NULL DEFAULT 0,
    ADD COLUMN drafted_at float8;
CREATE INDEX unfinished_documents ON documents (drafted_at) WHERE drafted_at IS NOT NULL;
ALTER TABLE parts ADD COLUMN edition bigint NOT NULL DEFAULT 0, ADD COLUMN old_line bigint NOT NULL DEFAULT 0;
DROP INDEX parts_by_document;
CREATE INDEX parts_by_document ON parts (document, number);

-- Whoever may use the entries may use the new tables in the same ways, so that workers' roles go on working.
DO $$ DECLARE given record; BEGIN
    FOR given IN SELECT (aclexplode(relacl)).* FROM pg_class WHERE oid = 'entries'::regclass LOOP
        EXECUTE format(
            'GRANT %s ON erasures, turns TO %s',
            given.privilege_type,
            CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END
        );
    END LOOP;
END $$
