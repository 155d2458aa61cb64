"""Reads users' own SQLite files and PostgreSQL databases, within limits of time and size. It never writes to them."""

from .database import Database, Rows, Session
from .errors import DatabaseError, LimitExceeded, QueryRejected
from .locators import database_in, named_database, table_key, table_version

__all__ = [
    "Database",
    "DatabaseError",
    "LimitExceeded",
    "QueryRejected",
    "Rows",
    "Session",
    "database_in",
    "named_database",
    "table_key",
    "table_version",
]
