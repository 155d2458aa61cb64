"""A store for many machines: records in PostgreSQL, and blocks in an S3-compatible store. Needs the extra `fleet`."""
