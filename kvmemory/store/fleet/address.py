"""A database's URL, taken apart once so that its password goes nowhere but to the server."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ...domain.errors import InputError

CONNECT_SECONDS = 5

_SEARCH_PATH = re.compile(r"(?i)(?<!\S)(?:-c\s*|--)search[_-]path=(?:\\.|\S)*")
_FORM = "Write it as postgresql://user:password@host:5432/database, with @ as %40, / as %2F and % as %25 inside a part."


@dataclass(frozen=True)
class Address:
    shown: str
    schema: str
    options: dict[str, Any] = field(repr=False)

    @classmethod
    def of(cls, url: str) -> "Address":
        """No error quotes the URL, and neither may libpq's: it would name a password's tail as the host."""
        rest, given = url.strip().partition("://")[2], None
        credentials, at, place = rest.rpartition("@")
        if not re.search("[@/]", credentials) and "\0" not in rest and (at or not _has_odd_port(place)):
            with suppress(psycopg.Error, UnicodeError):
                given = conninfo_to_dict(f"postgresql://{rest}")
        # With & for ?, or quoted as a whole, the password would become part of a name.
        if given is None or ":" in str(given.get("user")) or "password=" in str(given.get("dbname")).lower():
            raise InputError(f"The store's URL cannot be read. {_FORM}")
        named = {name: f"{mark}{given[name]}" for name, mark in (("port", ":"), ("dbname", "/")) if name in given}
        user = f"{given['user']}@" if "user" in given else ""
        shown = f"postgresql://{user}{given.get('host', '')}{''.join(named.values())}"
        defaults = {"connect_timeout": CONNECT_SECONDS, "fallback_application_name": "kvmemory"}
        options = str(given.get("options", os.environ.get("PGOPTIONS", "")))
        # Each transaction sets its own path, and PgBouncer refuses a client that asks for one on connecting.
        own = {"client_encoding": "utf8", "options": _SEARCH_PATH.sub("", options).strip()}
        return cls(shown, _schema(options), defaults | given | own)


def _has_odd_port(place: str) -> bool:
    """Such as "user:password/database", where the host has been left out."""
    hosts = re.sub(r"\[.*?\]", "", re.split("[/?]", place)[0])
    return any(not re.fullmatch("[0-9]{0,5}", host.partition(":")[2]) for host in hosts.split(","))


def _schema(options: str) -> str:
    if not (paths := re.findall(r"search[_-]path=([^,\s]*)", options.lower())):
        return "kvmemory"
    if not re.fullmatch("[a-z_][a-z0-9_]{0,62}", name := str(paths[-1])):
        raise InputError(
            "The search_path in the store's URL or PGOPTIONS must start with a name of letters, digits and _."
        )
    return name
