-- Frozen. From format 2 to 3: the labels by which families of queries and tool steps are found.

CREATE TABLE labels (
    label bigint NOT NULL,
    number bigint NOT NULL REFERENCES entries ON DELETE CASCADE,
    mask bigint NOT NULL,
    PRIMARY KEY (label, number, mask)
);
CREATE INDEX labels_by_entry ON labels (number);

-- Whoever may use the entries may use the new tables in the same ways, so that workers' roles go on working.
DO $$ DECLARE given record; BEGIN
    FOR given IN SELECT (aclexplode(relacl)).* FROM pg_class WHERE oid = 'entries'::regclass LOOP
        EXECUTE format(
            'GRANT %s ON labels TO %s',
            given.privilege_type,
            CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END
        );
    END LOOP;
END $$
