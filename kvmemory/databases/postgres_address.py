"""A PostgreSQL URL without its secrets, and whether a URL that arrives in a stamp may be connected to."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ..domain.errors import InputError
from ..util.files import expand
from .errors import DatabaseError

Options = dict[str, str]

_THIS_MACHINE = re.compile(r"localhost|127\.0\.0\.1|::1|/.*")
_ENCRYPTED = "require", "verify-ca", "verify-full"


def options_in(url: str) -> Options:
    """No error quotes the URL, and neither may libpq's: it would name a password's tail as the host."""
    rest, options = url.strip().partition("://")[2], None
    # libpq ends the credentials at the first @ or /, so one in a password leaves its tail in another part.
    if "\0" not in rest and not re.search("[@/].*@", rest.partition("?")[0]):
        with suppress(psycopg.Error, UnicodeError):
            options = {name: str(value) for name, value in conninfo_to_dict(f"postgresql://{rest}").items()}
    if options is None or _is_garbled(options):
        raise InputError(
            "The database's URL cannot be read. Write it as postgresql://user:password@host:5432/database, "
            "with @ as %40, / as %2F and % as %25 inside a part."
        )
    return options


def locator_of(options: Options) -> str:
    """Only what is listed here is kept, so no secret is, whatever libpq calls it."""
    kept = {name: options[name] for name in ("host", "port", "hostaddr", "service") if options.get(name)}
    if options.get("sslmode") in _ENCRYPTED:
        kept["sslmode"] = options["sslmode"]
    if paths := re.findall(r'search[_-]path=([\w$",.-]+)', options.get("options", ""), re.IGNORECASE):
        kept["options"] = f"-csearch_path={paths[-1]}"
    place = ""
    if re.fullmatch(r"[\w.-]+", kept.get("host", ""), re.ASCII) and "," not in kept.get("port", ""):
        place = kept.pop("host") + (f":{kept.pop('port')}" if "port" in kept else "")
    user = f"{quote(options['user'], safe='')}@" if options.get("user") else ""
    query = f"?{urlencode(kept, quote_via=quote)}" if kept else ""
    return f"postgresql://{user}{place}/{quote(options.get('dbname', ''), safe='')}{query}"


def trusted_options(locator: str) -> Options:
    """For a locator that no `Sql` of this process has named.

    It may come from anyone's archive or receipt, and its server would be sent libpq's credentials and users' values.
    """
    try:
        options = options_in(locator)
    except InputError:
        options = {}
    if locator_of(options) != locator:
        raise DatabaseError("A stamp names a database by a URL that kvmemory did not write.")
    named = _hosts_named()
    has_other_default = "service" in options or any(map(os.environ.get, ("PGHOST", "PGHOSTADDR", "PGSERVICE")))
    for host in filter(None, f"{options.get('host', '')},{options.get('hostaddr', '')}".split(",")):
        if host not in named and (has_other_default or not _THIS_MACHINE.fullmatch(host)):
            raise DatabaseError(
                f"This process was not told of the server of {locator}. "
                "Make an Sql verifier for that database, or name its host in PGHOST or ~/.pgpass."
            )
    if os.environ.get("PGSSLMODE") in _ENCRYPTED:  # A stamp may not weaken it.
        options["sslmode"] = max(os.environ["PGSSLMODE"], options.get("sslmode", "require"), key=_ENCRYPTED.index)
    return options


def _is_garbled(options: Options) -> bool:
    """With & for ?, or without a host, a password becomes part of a name or the port."""
    names = " ".join(options.get(name, "") for name in ("host", "user", "dbname", "service"))
    has_odd_port = not re.fullmatch(r"[0-9]{0,5}(,[0-9]{0,5})*", options.get("port", ""))
    has_odd_host = "@" in options.get("host", "")[1:]
    return has_odd_port or has_odd_host or ":" in options.get("user", "") or bool(re.search("=|://", names))


def _hosts_named() -> set[str]:
    hosts = f"{os.environ.get('PGHOST', '')},{os.environ.get('PGHOSTADDR', '')}".split(",")
    default = Path(os.environ.get("APPDATA", ""), "postgresql", "pgpass.conf") if os.name == "nt" else "~/.pgpass"
    with suppress(OSError):
        lines = expand(os.environ.get("PGPASSFILE") or default).read_text("utf-8", "replace")
        hosts += [host.replace("\\", "") for host in re.findall(r"^((?:\\.|[^\\:#*\n])+):", lines, re.MULTILINE)]
    return set(hosts)
