"""A store for many machines: records in PostgreSQL, and blocks in an S3-compatible store. Needs the extra `fleet`.

This is the reference for docs/fleet.md.

Settings
    `store`, `--store`, or KVMEMORY_STORE, which only the command reads
        A URL as libpq reads it. `postgres://` and `postgresql+driver://` will do too. Inside any part, write @, / and %
        as %40, %2F and %25, or leave the password to PGPASSWORD or ~/.pgpass. The tables go into the schema `kvmemory`,
        or the one that `?options=-csearch_path%3DNAME` or PGOPTIONS names. A standby is refused, as it may lag behind
        `set_version`. No setting or lock outlives its transaction, and behind a pooler no statement is prepared.
    `blocks`, `--blocks`, or KVMEMORY_BLOCKS
        `s3://bucket/prefix`. The store keeps the first that takes an object, and refuses any other. Without one, each
        worker keeps its own state in its disk cache, and can export only that. A folder refuses the argument, and
        ignores the variable. Credentials are whatever boto3 reads: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a
        profile, or an instance's role. To try a new worker's, run `kvmemory check --dry-run`, and a deposit with a
        model if it may write.
    KVMEMORY_DISK_CACHE
        The folder for this machine's copies of blocks, which its processes share. The default is `kvmemory/blocks` in
        the user's cache folder.
    KVMEMORY_DISK_CACHE_BYTES
        Their cap for each store, 10 GiB by default. The least recently used go first, pinned or not. Each further
        process may exceed the cap by 1/64.

What workers share
    No worker caches records, and lifetimes go by the database's clock. Workers with different models share the text,
    and each model has its own state. A busy worker writes its statistics once a second, so one that is killed loses
    that much of them. A memory's `using` views share its connections.

Locking
    A namespace's writers take turns by an advisory lock, which is not held while a verifier or a model runs, or a block
    is uploaded. Replays and searches do not wait for it. A call that names a new version or stores state does, and a
    graft takes it briefly to count its use. Erasing a document or a namespace is one write. `locks.py` has the details.

Making and migrating
    The first worker to connect creates the tables, though `check` and `export` never do. The first write migrates older
    tables, and a replay is no write. Either is one transaction, for which the others wait. A role that may not migrate
    is a read-only worker until the owner has. Roles keep their rights.

Time-outs
    A connection may be silent for 10 seconds, or 10 minutes in upkeep, and a new one gets 5 (`connect_timeout` in the
    URL). If a commit got no answer, the error says that the write may have been kept. A frozen worker's write is undone
    after 20 seconds, or 10 minutes in `erase_namespace` and while an index is rebuilt.

    A fetch gets as long as its blocks took to compute, between 2 and 60 seconds, and any other request to the bucket
    gets 10. After a time-out, the worker leaves the bucket alone for 5 seconds. A deposit keeps its entry without
    state. `gc` gives up on an upload after an hour, and that can then no longer be committed.

Moving state
    Objects lie under `prefix/<the store's id>/`, so several stores can share a prefix, but a restored copy keeps the
    id. Run this, and change the workers' `blocks`:

        UPDATE kvmemory.kvmemory_store SET bucket = 's3://bucket/new-prefix';

    Then copy the objects over, or run `kvmemory check`, `gc` and `warm`. What lies under the old prefix is yours to
    delete.

What is left to the servers
    `check` does not read PostgreSQL's own pages. `gc`, as the owner, vacuums, which frees the space of deleted rows but
    does not wipe it. The server's log holds users' text if it logs parameters, and an error's details can quote a row.
    The bucket's access log has names that are hashes.
"""
