-- Frozen. From format 2 to 3: the labels by which families and known values are found, and the vectors of shapes.
-- A shape with no prompt is of an older format, and deposits and `check` make those anew.

CREATE TABLE labels (
    label bigint NOT NULL,
    number bigint NOT NULL REFERENCES entries ON DELETE CASCADE,
    mask bigint NOT NULL,
    PRIMARY KEY (label, number, mask)
);
CREATE INDEX labels_by_entry ON labels (number);
ALTER TABLE shapes ADD COLUMN prompt text COLLATE "C" NOT NULL DEFAULT '';
CREATE INDEX shapes_by_scope ON shapes (scope, number);
CREATE INDEX shapes_by_prompt ON shapes (prompt, scope, number);
CREATE TABLE vectors (number bigint PRIMARY KEY REFERENCES shapes ON DELETE CASCADE, text bigint NOT NULL);
CREATE TRIGGER erase_text AFTER DELETE ON vectors FOR EACH ROW EXECUTE FUNCTION erase_text();

-- Whoever may use the entries may use the new tables in the same ways, so that workers' roles go on working.
DO $$ DECLARE given record; BEGIN
    FOR given IN SELECT (aclexplode(relacl)).* FROM pg_class WHERE oid = 'entries'::regclass LOOP
        EXECUTE format(
            'GRANT %s ON labels, vectors TO %s',
            given.privilege_type,
            CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END
        );
    END LOOP;
END $$
