"""The command that an MCP client starts."""

import sys
from contextlib import redirect_stdout

import click

from ..domain.errors import InputError, missing_extra
from ..domain.request import Request
from ..domain.settings import Settings
from ..memory import Memory
from . import options


@click.command()
@click.option("--config", metavar="FILE", help="The server's TOML file. Only its verifier counts here.")
@options.system
@options.system_key
@options.depends_on
@options.ttl
@options.families
@options.approvers
@options.with_memory
def mcp(
    memory: Memory,
    json: bool,
    config: str | None,
    system: str | None,
    system_key: str | None,
    depends_on: dict[str, str],
    ttl: float | None,
) -> None:
    """Give an MCP client the tools recall and submit, over standard input and output.

    A submission is stored if the verifier of --config passes it. With no verifier, or an undecided one, it waits for
    review. The client's model cannot give an answer key, approve anything, or choose a namespace.
    """
    try:
        from ..server.mcp_tools import create_server
    except ImportError as error:
        raise InputError(missing_extra("kvmemory mcp", "mcp", error)) from None
    from ..server.config import read_config
    from ..server.verifier import load_verifier

    with redirect_stdout(sys.stderr):  # A verifier's module may print, and standard output is the client's.
        verifier = load_verifier(read_config(config).verifier)
    Request.of(memory.namespace, "A task.", system, None, depends_on, system_key)  # Refuses wrong flags at once.
    create_server(memory, Settings(verifier=verifier, depends_on=depends_on, ttl=ttl), system, system_key).run()
