-- A new fleet's database. Each change here needs a migration that arrives at the same: see `migrations/`.
-- The tables are those of `folder/schema.sql`, apart from the search indexes and where blocks' bytes are.
-- Text is ordered by its bytes, as in SQLite. Flags are 0 or 1.

-- An index cannot hold a long text, so it holds a digest, and == compares those.
CREATE FUNCTION digest_of(text) RETURNS bytea LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$ SELECT pg_catalog.sha256(pg_catalog.decode(pg_catalog.replace($1, E'\\', E'\\\\'), 'escape')) $$;
CREATE FUNCTION is_same(text, text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$ SELECT digest_of($1) = digest_of($2) $$;
CREATE OPERATOR == (LEFTARG = text, RIGHTARG = text, FUNCTION = is_same);
-- In microseconds since the epoch.
CREATE FUNCTION clock() RETURNS bigint LANGUAGE sql
    AS $$ SELECT (date_part('epoch', pg_catalog.clock_timestamp()) * 1e6)::bigint $$;

-- One row. Every writer takes a lock on this table, as `locks.py` says. Workers purge their caches when they see `erasures` change.
-- `bucket` is where the first object went, as s3://bucket/prefix.
CREATE TABLE kvmemory_store (
    id text PRIMARY KEY,
    format integer NOT NULL,
    erasures bigint NOT NULL,
    bucket text
);
INSERT INTO kvmemory_store VALUES (replace(gen_random_uuid()::text, '-', ''), 0, 0);
CREATE TABLE disk (used bigint NOT NULL, budget bigint, floor bigint NOT NULL, owed text);
INSERT INTO disk VALUES (0, NULL, 0, NULL);

CREATE TABLE texts (number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body bytea);
CREATE TABLE shapes (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    scope text COLLATE "C" NOT NULL,
    text bigint NOT NULL,
    prompt text COLLATE "C" NOT NULL DEFAULT ''
);
CREATE INDEX shapes_by_scope ON shapes (scope, number);
CREATE INDEX shapes_by_prompt ON shapes (prompt, scope, number);
CREATE TABLE vectors (number bigint PRIMARY KEY REFERENCES shapes ON DELETE CASCADE, text bigint NOT NULL);
CREATE TABLE entries (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    namespace text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    shape bigint NOT NULL REFERENCES shapes,
    source text COLLATE "C" NOT NULL,
    certified_at float8 NOT NULL,
    expires_at float8,
    withheld text,
    verifier_kind text NOT NULL,
    verifier_version text NOT NULL,
    verifier_settings text,
    task_sha256 text NOT NULL,
    solution_sha256 text NOT NULL,
    cost_tokens bigint NOT NULL,
    cost_seconds float8 NOT NULL,
    passes bigint NOT NULL,
    failures bigint NOT NULL,
    verifier_stamps text NOT NULL,
    text bigint NOT NULL,
    pinned smallint NOT NULL,
    imported_from text,
    earlier text COLLATE "C",
    filed text COLLATE "C" NOT NULL DEFAULT '',
    bare_tokens bigint,
    bare_seconds float8 NOT NULL DEFAULT 0
);
CREATE INDEX entries_by_key ON entries (key, certified_at, number);
CREATE INDEX entries_by_namespace ON entries (digest_of(namespace), number);
CREATE INDEX entries_by_earlier ON entries (earlier) WHERE earlier IS NOT NULL;
CREATE INDEX entries_by_filing ON entries (key, filed, certified_at, number);
CREATE INDEX entries_by_shape ON entries (shape, source, filed, number);
CREATE TABLE turns (
    name text COLLATE "C" PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    parent text COLLATE "C",
    text bigint NOT NULL
);
CREATE INDEX turns_by_parent ON turns (parent);
CREATE TABLE stamps (
    entry_id text COLLATE "C" NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
    key text COLLATE "C" NOT NULL,
    version text COLLATE "C" NOT NULL
);
CREATE INDEX stamps_by_entry ON stamps (entry_id);
CREATE INDEX stamps_by_key ON stamps (digest_of(key), digest_of(version));
CREATE TABLE versions (
    namespace text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    version text COLLATE "C" NOT NULL,
    is_current smallint NOT NULL,
    named_at float8 NOT NULL,
    standing smallint NOT NULL DEFAULT 0,
    first_turn bigint NOT NULL DEFAULT 0,
    last_turn bigint NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX known_versions ON versions (digest_of(namespace), digest_of(key), digest_of(version));
CREATE UNIQUE INDEX current_versions ON versions (digest_of(namespace), digest_of(key)) WHERE is_current = 1;
CREATE INDEX verifiers_versions ON versions (digest_of(namespace)) WHERE is_current = 1 AND key ^@ 'verifier/';
CREATE INDEX versions_by_standing ON versions (digest_of(namespace), digest_of(key), standing, last_turn);
CREATE TABLE repairs (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    entry_id text COLLATE "C" NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
    error_key text COLLATE "C" NOT NULL,
    text bigint NOT NULL,
    UNIQUE (entry_id, error_key)
);
CREATE INDEX repairs_by_error ON repairs (error_key, number);
CREATE TABLE trials (
    entry_id text COLLATE "C" NOT NULL REFERENCES entries (id) ON DELETE CASCADE,
    is_close smallint NOT NULL,
    passes bigint NOT NULL,
    failures bigint NOT NULL,
    bare_passes bigint NOT NULL,
    bare_failures bigint NOT NULL,
    PRIMARY KEY (entry_id, is_close)
);
CREATE TABLE vain_efforts (namespace text COLLATE "C" NOT NULL, effort text COLLATE "C" NOT NULL);
CREATE UNIQUE INDEX known_vain_efforts ON vain_efforts (digest_of(namespace), effort);
CREATE TABLE counters (namespace text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL, value float8 NOT NULL);
CREATE UNIQUE INDEX counters_by_name ON counters (digest_of(namespace), name);
CREATE TABLE erasures (subject text COLLATE "C" PRIMARY KEY, owner text COLLATE "C" NOT NULL, erased_at float8 NOT NULL);
CREATE INDEX erasures_by_owner ON erasures (owner);

CREATE TABLE instances (
    number bigint PRIMARY KEY REFERENCES entries ON DELETE CASCADE,
    wording text COLLATE "C" NOT NULL,
    is_seen smallint NOT NULL DEFAULT 0,
    is_evidence smallint NOT NULL DEFAULT 0
);
CREATE INDEX instances_by_wording ON instances (wording, number);
CREATE INDEX unseen_instances ON instances (wording, number) WHERE is_seen = 0;
CREATE TABLE labels (
    label bigint NOT NULL,
    number bigint NOT NULL REFERENCES entries ON DELETE CASCADE,
    mask bigint NOT NULL,
    PRIMARY KEY (label, number, mask)
);
CREATE INDEX labels_by_entry ON labels (number);
CREATE TABLE families (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    wording text COLLATE "C" NOT NULL UNIQUE,
    text bigint NOT NULL
);
CREATE INDEX families_by_namespace ON families (digest_of(namespace));

CREATE TABLE documents (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    version text NOT NULL,
    characters bigint NOT NULL,
    parts bigint NOT NULL,
    added_at float8 NOT NULL,
    path text COLLATE "C",
    layout text NOT NULL,
    encoding text,
    edition bigint NOT NULL DEFAULT 0,
    draft bigint NOT NULL DEFAULT 0,
    drafted_at float8
);
CREATE UNIQUE INDEX documents_by_name ON documents (digest_of(namespace), digest_of(name));
CREATE INDEX documents_by_path ON documents (digest_of(path));
CREATE INDEX unfinished_documents ON documents (drafted_at) WHERE drafted_at IS NOT NULL;
CREATE TABLE parts (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    document bigint NOT NULL REFERENCES documents,
    line bigint NOT NULL,
    text bigint NOT NULL,
    edition bigint NOT NULL DEFAULT 0,
    old_line bigint NOT NULL DEFAULT 0
);
CREATE INDEX parts_by_document ON parts (document, number);

CREATE TABLE shapes_index (term bigint, listing bigint, PRIMARY KEY (term, listing));
CREATE TABLE shapes_terms (term bigint PRIMARY KEY, count bigint NOT NULL);
CREATE TABLE parts_index (term bigint, listing bigint, PRIMARY KEY (term, listing));
CREATE TABLE parts_terms (term bigint PRIMARY KEY, count bigint NOT NULL);

CREATE TABLE blocks (
    name text COLLATE "C" PRIMARY KEY,
    checksum text NOT NULL,
    size bigint NOT NULL,
    seconds float8 NOT NULL,
    object text COLLATE "C" UNIQUE
);
CREATE TABLE states (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    fingerprint text COLLATE "C" NOT NULL,
    uses bigint NOT NULL,
    worth bigint NOT NULL,
    used_at float8 NOT NULL,
    pinned smallint NOT NULL,
    expires_at float8,
    UNIQUE (owner, fingerprint)
);
CREATE INDEX states_by_worth ON states (pinned, worth, used_at);
CREATE INDEX states_by_model ON states (pinned, fingerprint);
CREATE INDEX states_by_expiry ON states (pinned, expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE state_blocks (
    state bigint NOT NULL REFERENCES states ON DELETE CASCADE,
    block text COLLATE "C" NOT NULL REFERENCES blocks,
    PRIMARY KEY (state, block)
);
CREATE INDEX state_blocks_by_block ON state_blocks (block);
CREATE TABLE uploads (
    object text COLLATE "C" PRIMARY KEY,
    state bigint NOT NULL REFERENCES states ON DELETE CASCADE,
    began_at float8 NOT NULL
);
CREATE INDEX uploads_by_state ON uploads (state);
CREATE TABLE dropped_objects (object text COLLATE "C" PRIMARY KEY);

-- A database that publishes all its tables refuses to change one that has no key.
ALTER TABLE disk REPLICA IDENTITY FULL;
ALTER TABLE stamps REPLICA IDENTITY FULL;
ALTER TABLE versions REPLICA IDENTITY FULL;
ALTER TABLE vain_efforts REPLICA IDENTITY FULL;
ALTER TABLE counters REPLICA IDENTITY FULL;

CREATE FUNCTION erase_text() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    DELETE FROM texts WHERE number = old.text;
    RETURN NULL;
END $$;
CREATE TRIGGER erase_text AFTER DELETE OR UPDATE OF text ON entries FOR EACH ROW EXECUTE FUNCTION erase_text();
CREATE TRIGGER erase_text AFTER DELETE OR UPDATE OF text ON shapes FOR EACH ROW EXECUTE FUNCTION erase_text();
CREATE TRIGGER erase_text AFTER DELETE OR UPDATE OF text ON families FOR EACH ROW EXECUTE FUNCTION erase_text();
CREATE TRIGGER erase_text AFTER DELETE ON repairs FOR EACH ROW EXECUTE FUNCTION erase_text();
CREATE TRIGGER erase_text AFTER DELETE ON parts FOR EACH ROW EXECUTE FUNCTION erase_text();
CREATE TRIGGER erase_text AFTER DELETE ON turns FOR EACH ROW EXECUTE FUNCTION erase_text();
CREATE TRIGGER erase_text AFTER DELETE ON vectors FOR EACH ROW EXECUTE FUNCTION erase_text();

CREATE FUNCTION release_states() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    DELETE FROM states WHERE owner = old.id;
    RETURN NULL;
END $$;
CREATE TRIGGER release_states AFTER DELETE ON entries FOR EACH ROW EXECUTE FUNCTION release_states();
CREATE TRIGGER release_states AFTER DELETE ON parts FOR EACH ROW EXECUTE FUNCTION release_states();

CREATE FUNCTION pin_states() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE states SET pinned = new.pinned WHERE owner = new.id;
    RETURN NULL;
END $$;
CREATE TRIGGER pin_states AFTER UPDATE OF pinned ON entries FOR EACH ROW EXECUTE FUNCTION pin_states();

CREATE FUNCTION revalue_states() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE states SET expires_at = new.expires_at,
        worth = CASE WHEN new.withheld IS NULL THEN (SELECT floor FROM disk) + uses ELSE 0 END
    WHERE owner = new.id;
    RETURN NULL;
END $$;
CREATE TRIGGER revalue_states AFTER UPDATE OF expires_at, withheld ON entries
    FOR EACH ROW EXECUTE FUNCTION revalue_states();

CREATE FUNCTION erase_family() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    DELETE FROM families WHERE wording = old.wording;
    RETURN NULL;
END $$;
CREATE TRIGGER erase_family AFTER DELETE ON instances
    FOR EACH ROW WHEN (old.is_evidence = 1) EXECUTE FUNCTION erase_family();

CREATE FUNCTION drop_unheld_block() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    DELETE FROM blocks WHERE name = old.block AND NOT EXISTS (SELECT 1 FROM state_blocks WHERE block = old.block);
    RETURN NULL;
END $$;
CREATE TRIGGER drop_unheld_block AFTER DELETE ON state_blocks FOR EACH ROW EXECUTE FUNCTION drop_unheld_block();

CREATE FUNCTION count_block() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE disk SET used = used + coalesce(new.size, 0) - coalesce(old.size, 0);
    RETURN NULL;
END $$;
CREATE TRIGGER count_block AFTER INSERT OR DELETE OR UPDATE OF size ON blocks
    FOR EACH ROW EXECUTE FUNCTION count_block();

CREATE FUNCTION list_dropped_object() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO dropped_objects SELECT old.object WHERE NOT EXISTS (SELECT 1 FROM blocks WHERE object = old.object)
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER list_dropped_object AFTER DELETE OR UPDATE OF object ON blocks
    FOR EACH ROW WHEN (old.object IS NOT NULL) EXECUTE FUNCTION list_dropped_object();
CREATE TRIGGER list_dropped_object AFTER DELETE ON uploads FOR EACH ROW EXECUTE FUNCTION list_dropped_object();

CREATE FUNCTION count_erasure() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE kvmemory_store SET erasures = erasures + 1;
    RETURN NULL;
END $$;
CREATE TRIGGER count_erasure AFTER UPDATE OF owed ON disk
    FOR EACH ROW WHEN (new.owed IS NOT NULL) EXECUTE FUNCTION count_erasure();

-- Review: see `answers.py` and `decisions.py`. `payoffs` has what examples have been worth in each scope.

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
