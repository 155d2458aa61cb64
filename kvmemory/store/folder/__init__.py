"""A store on one machine: records in SQLite, and blocks in files beside it.

A store is made in a new or empty folder, and one that holds other files and no `memory.db` is refused. So is another
program's database. `memory.db` is in WAL mode, which needs a local disk, and its `user_version` is its format.
`blocks/ab/<name>.safetensors` has the `keys` and `values` of up to 64 tokens. Nothing is pickled.
"""
