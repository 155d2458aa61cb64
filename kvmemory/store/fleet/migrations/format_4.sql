-- Frozen. From format 3 to 4: answers that are kept for review, people's decisions, and what examples have been worth.

CREATE TABLE answers (
    name text COLLATE "C" PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL,
    kin text COLLATE "C" NOT NULL,
    wording text COLLATE "C" NOT NULL,
    sources text COLLATE "C" NOT NULL,
    times bigint NOT NULL,
    calls bigint NOT NULL,
    tokens bigint NOT NULL,
    opened_at float8 NOT NULL,
    given_at float8 NOT NULL,
    expires_at float8 NOT NULL,
    text bigint NOT NULL
);
CREATE INDEX answers_by_state ON answers (digest_of(namespace), state, given_at);
CREATE INDEX answers_by_key ON answers (key);
CREATE INDEX answers_by_expiry ON answers (expires_at);
CREATE TABLE decisions (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    subject text COLLATE "C" NOT NULL,
    instance text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    entry_id text COLLATE "C" NOT NULL,
    person text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    decided_at float8 NOT NULL,
    text bigint NOT NULL
);
CREATE INDEX decisions_by_subject ON decisions (subject);
CREATE INDEX decisions_by_instance ON decisions (instance);
CREATE INDEX decisions_by_key ON decisions (key, kind);
CREATE INDEX decisions_by_entry ON decisions (entry_id);
CREATE INDEX decisions_by_person ON decisions (digest_of(namespace), person);
CREATE TABLE payoffs (scope text COLLATE "C" PRIMARY KEY, namespace text COLLATE "C" NOT NULL, record text COLLATE "C" NOT NULL);
CREATE TRIGGER erase_text AFTER DELETE ON answers FOR EACH ROW EXECUTE FUNCTION erase_text();
CREATE TRIGGER erase_text AFTER DELETE ON decisions FOR EACH ROW EXECUTE FUNCTION erase_text();

-- Whoever may use the entries may use the new tables in the same ways, so that workers' roles go on working.
DO $$ DECLARE given record; BEGIN
    FOR given IN SELECT (aclexplode(relacl)).* FROM pg_class WHERE oid = 'entries'::regclass LOOP
        EXECUTE format(
            'GRANT %s ON answers, decisions, payoffs TO %s',
            given.privilege_type,
            CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END
        );
    END LOOP;
END $$
