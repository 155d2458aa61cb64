"""The format in PostgreSQL. Its version is the number of migrations applied. Append new ones, and never edit one."""

from importlib.resources import files

from psycopg.errors import InsufficientPrivilege, ReadOnlySqlTransaction
from xxhash import xxh3_64_intdigest

from ...errors import StoreError
from .address import Address
from .connections import STALLED_SECONDS, Connection

MIGRATIONS = [files(__package__).joinpath(f"format_{number}.sql").read_text("utf-8") for number in (1, 2)]
# The first worker migrates, and the others wait for it.
_MIGRATING_SECONDS = 600


def migrate(connection: Connection, address: Address, *, may_make: bool, may_upgrade: bool) -> None:
    """Raises unless the store is then of this format."""
    version = _version(connection, address)
    if version == len(MIGRATIONS):
        return
    if not version:
        if not may_make:
            raise StoreError(f"There is no store at {address.shown}. Check the URL.")
        _apply(connection, address)
        return
    older = f"The store at {address.shown} has format {version}, and this kvmemory needs {len(MIGRATIONS)}"
    cure = "Stop the older release's workers, and upgrade it by running `kvmemory check` as the role that owns it."
    if not may_upgrade:
        raise StoreError(f"{older}. A call that only reads leaves it as it is. {cure}")
    try:
        _apply(connection, address)
    except (InsufficientPrivilege, ReadOnlySqlTransaction):
        raise StoreError(f"{older}. This role may not upgrade it. {cure}") from None


def _apply(connection: Connection, address: Address) -> None:
    """All pending migrations or none. The version is read again under the lock, as another worker may have won."""
    schema, connection.patience = f'"{address.schema}"', _MIGRATING_SECONDS
    connection.execute(f"""
        BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL search_path = {schema}; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;
        SET LOCAL idle_in_transaction_session_timeout = '{STALLED_SECONDS}s';
        SELECT pg_advisory_xact_lock({xxh3_64_intdigest(f"kvmemory {schema}".encode()) >> 1})
    """)
    if version := _version(connection, address):
        if version < len(MIGRATIONS):
            connection.execute("LOCK TABLE kvmemory_store IN EXCLUSIVE MODE")
    elif not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = $1", [address.schema]).fetchone():
        connection.execute(f"CREATE SCHEMA {schema}")
    for number, migration in enumerate(MIGRATIONS[version:], version + 1):
        connection.execute(f"{migration}; UPDATE kvmemory_store SET format = {number}")
    connection.commit()


def require_current(version: int, address: Address) -> None:
    if version > len(MIGRATIONS):
        raise StoreError(
            f"The store at {address.shown} has format {version}, and this kvmemory reads up to {len(MIGRATIONS)}. "
            "Upgrade kvmemory."
        )


def _version(connection: Connection, address: Address) -> int:
    query = "SELECT relname FROM pg_class JOIN pg_namespace AS schema ON schema.oid = relnamespace WHERE nspname = $1"
    names = {name for (name,) in connection.execute(query, [address.schema])}
    if not names:
        return 0
    if "kvmemory_store" not in names:
        raise StoreError(
            f"The schema {address.schema} at {address.shown} holds {min(names)!r}, and no store. "
            "Choose another database, or add ?options=-csearch_path%3DNAME to the URL for another schema."
        )
    (version,) = connection.execute(f'SELECT max(format) FROM "{address.schema}".kvmemory_store').fetchone() or [None]
    if version is None:
        raise StoreError(f"The store at {address.shown} has lost its row in kvmemory_store. Restore it from a backup.")
    require_current(version, address)
    return int(version)
