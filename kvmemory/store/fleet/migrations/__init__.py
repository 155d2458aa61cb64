"""Makes a fleet's tables from `schema.sql`, and brings older ones up to that.

To add a format, edit `schema.sql`, write `format_N.sql` here, and append it to `MIGRATIONS`. Add new columns after the
others, where ALTER TABLE puts them, and grant the rights on new tables as `format_2.sql` does. A released migration is
frozen: it is never edited.

Reading migrates nothing, so each older format has a `stand_ins_for_N.sql`, which shows its tables as the current schema
has them. Those are not frozen: add the new columns and tables to each, and write one for the format that you replace.
"""

from importlib.resources import files

from psycopg.errors import InsufficientPrivilege
from xxhash import xxh3_64_intdigest

from ....domain.errors import StoreError
from ...sql import ReadOnly
from ..address import Address
from ..connections import STALLED_SECONDS, Connection


def _script(path: str) -> str:
    return files("kvmemory.store.fleet").joinpath(path).read_text("utf-8")


# By the format that each starts from, so the current format is their count. An empty schema has format 0, and
# `schema.sql` takes that all the way.
MIGRATIONS = [
    _script("schema.sql"),
    _script("migrations/format_2.sql"),
    _script("migrations/format_3.sql"),
    _script("migrations/format_4.sql"),
]
_STAND_INS = {version: _script(f"migrations/stand_ins_for_{version}.sql") for version in range(1, len(MIGRATIONS))}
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
    schema = f'"{address.schema}"'
    connection.patience = _MIGRATING_SECONDS
    connection.execute(f"""
        BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL search_path = {schema}; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;
        SET LOCAL idle_in_transaction_session_timeout = '{STALLED_SECONDS}s';
        SELECT pg_advisory_xact_lock({xxh3_64_intdigest(f"kvmemory {schema}".encode()) >> 1})
    """)
    version = _version(connection, address)
    if version == 0:
        if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = $1", [address.schema]).fetchone():
            connection.execute(f"CREATE SCHEMA {schema}")
    elif is_older(version):
        connection.execute("LOCK TABLE kvmemory_store IN EXCLUSIVE MODE")
    if is_older(version):
        pending = MIGRATIONS[version:] if version else MIGRATIONS[:1]
        for migration in pending:
            connection.execute(migration)
        connection.execute(f"UPDATE kvmemory_store SET format = {len(MIGRATIONS)}")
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
