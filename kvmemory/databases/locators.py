"""Finds a database by what a user calls it, or by the key of a table's stamp."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from ..domain import inputs
from ..domain.errors import InputError, missing_extra
from ..domain.stamp_keys import MISSING, TABLE_KEY
from ..util.files import expand
from .database import Database
from .errors import DatabaseError
from .sqlite import SqliteFile

if TYPE_CHECKING:
    from .postgres import PostgresDatabase

_POSTGRES = re.compile(r"\s*postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)

# By locator. These alone hold passwords, which never leave the process.
_named: dict[str, "PostgresDatabase"] = {}


def named_database(database: str | os.PathLike[str]) -> Database:
    """From now on, this process looks that database's stamps up with these credentials."""
    if isinstance(database, str) and _POSTGRES.match(database):
        return _named_server(database)
    if isinstance(database, str | bytes) and re.search(r"://|\b(?:password|dbname)\s*=", os.fsdecode(database)):
        raise InputError("The database is neither a path nor a postgresql:// URL. Give one of those.")
    path = expand(inputs.path("The database", database)).absolute()
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise InputError(f"There is no database file {path}. Give a SQLite file's path, or a postgresql:// URL.")
    return _file(inputs.name("The database's path", str(path)))


def table_key(database: Database, table: str) -> str:
    return f"{TABLE_KEY}{database.locator}#{quote(table, errors='surrogateescape')}"


def table_version(key: str) -> str:
    locator, table = _parts(key)
    try:
        return _located(locator).version_of(table) or MISSING
    except OSError as error:
        raise DatabaseError(f"The database {locator} cannot be read: {error.strerror}.") from None


def database_in(stamps: Mapping[str, str]) -> Database | None:
    """None if the stamps name no database, several, or a server that this process may not connect to."""
    locators = {_parts(key)[0] for key in stamps if key.startswith(TABLE_KEY)}
    try:
        return _located(locators.pop()) if len(locators) == 1 else None
    except DatabaseError:
        return None


def _parts(key: str) -> tuple[str, str]:
    locator, _, table = key.removeprefix(TABLE_KEY).rpartition("#")
    return locator, unquote(table, errors="surrogateescape")


def _located(locator: str) -> Database:
    if not _POSTGRES.match(locator):
        if "\0" in locator or not Path(locator).is_absolute():
            raise DatabaseError("A stamp names a database by a path that is not absolute.")
        return _file(locator)
    if locator in _named:
        return _named[locator]
    try:
        from .postgres_address import trusted_options
    except ImportError as error:
        raise DatabaseError(missing_extra("A PostgreSQL database", "fleet", error)) from None
    return _server(*sorted(trusted_options(locator).items()))


def _named_server(url: str) -> Database:
    try:
        from .postgres_address import options_in
    except ImportError as error:
        raise InputError(missing_extra("A PostgreSQL database", "fleet", error)) from None
    server = _server(*sorted(options_in(url).items()))
    _named[server.locator] = server
    return server


@lru_cache(maxsize=256)
def _file(path: str) -> SqliteFile:
    return SqliteFile(Path(path))


@lru_cache(maxsize=64)
def _server(*options: tuple[str, str]) -> "PostgresDatabase":
    from .postgres import PostgresDatabase

    return PostgresDatabase(dict(options))
