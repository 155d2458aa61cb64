"""A store on one machine: records in SQLite, and blocks in files beside it."""
