ALTER TABLE documents
    ADD COLUMN edition bigint NOT NULL DEFAULT 0,
    ADD COLUMN draft bigint NOT NULL DEFAULT 0,
    ADD COLUMN drafted_at float8;
CREATE INDEX unfinished_documents ON documents (drafted_at) WHERE drafted_at IS NOT NULL;
ALTER TABLE parts ADD COLUMN edition bigint NOT NULL DEFAULT 0, ADD COLUMN old_line bigint NOT NULL DEFAULT 0;
DROP INDEX parts_by_document;
CREATE INDEX parts_by_document ON parts (document, number);
