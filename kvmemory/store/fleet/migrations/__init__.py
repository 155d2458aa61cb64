"""The format in PostgreSQL. Its version is the number of migrations applied. Append new ones, and never edit one."""

from importlib.resources import files

from psycopg.errors import InsufficientPrivilege
from xxhash import xxh3_64_intdigest

from ....domain.errors import StoreError
from ...sql import ReadOnly
from ..address import Address
from ..connections import STALLED_SECONDS, Connection

MIGRATIONS = [files(__package__).joinpath(f"format_{number}.sql").read_text("utf-8") for number in (1, 2)]
_STAND_INS = {1: files(__package__).joinpath("format_1_as_2.sql").read_text("utf-8")}
# The first worker migrates, and the others wait for it.
_MIGRATING_SECONDS = 600


def open_store(connection: Connection, address: Address, *, may_make: bool) -> int:
    """Returns its format."""
    if version := _version(connection, address):
        return version
    if not may_make:
        raise StoreError(f"There is no store at {address.shown}. Check the URL.")
    _apply(connection, address)
    return len(MIGRATIONS)


def upgrade(connection: Connection, address: Address) -> None:
    try:
        _apply(connection, address)
    except InsufficientPrivilege:
        raise ReadOnly(
            f"This role may only read the store at {address.shown} until that has format {len(MIGRATIONS)}. "
            "Stop the older release's workers, and run `kvmemory check` as the role that owns it."
        ) from None


def is_older(version: int) -> bool:
    return version < len(MIGRATIONS)


def stand_ins(version: int, address: Address) -> str:
    """The body of a WITH that shows an older store's tables as they would be, so that reading it migrates nothing."""
    return _STAND_INS.get(version, "").format(schema=f'"{address.schema}"')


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
