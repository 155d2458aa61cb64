"""The `kvmemory` command."""

import logging
import re
import sys

import click

from ..domain.errors import KVMemoryError
from ..util.progress import watching
from . import (
    batch,
    chat,
    demo,
    documents,
    inspecting,
    maintenance,
    mcp,
    reviewing,
    serving,
    solving,
    stats,
    streams,
    verifying,
)
from .display import note, progress_bars


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except click.UsageError as error:  # It may quote a store's URL that has lost its flag.
            shown = re.sub(r"(?<=://)\S*@|(?<=password=)[^\s&]*", "", said := error.format_message())
            if shown == said:
                raise
            raise click.UsageError(shown, error.ctx) from None


@click.group(
    cls=_Commands,
    commands=[
        *solving.COMMANDS,
        *batch.COMMANDS,
        chat.chat,
        serving.serve,
        mcp.mcp,
        verifying.verify,
        *inspecting.COMMANDS,
        stats.stats,
        *reviewing.COMMANDS,
        *documents.COMMANDS,
        *maintenance.COMMANDS,
        demo.demo,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="kvmemory")
@click.pass_context
def cli(context: click.Context) -> None:
    """Agent memory that keeps only verified solutions, and grafts their attention state bit for bit.

    In solve, deposit, verify, recall and ask, one argument may be "-", which reads standard input. Put "--" before a
    task that begins with a minus sign. Input is UTF-8, with or without a byte order mark, unless --encoding names
    another. Nothing is guessed: other bytes are an error that names their line. A file of --tests or --tools is always
    UTF-8.

    An answer that goes to a file or a pipe is written exactly, in UTF-8. All other output shows escapes for control
    characters, for invisible ones such as marks of direction, and for whatever its encoding lacks. Progress bars appear
    when standard error is a terminal.

    \b
    Exit status:
      0    Done. That includes a recall that finds nothing.
      1    A verdict or an audit did not pass, learn left a task unlearned,
           an approval was refused, check left damage, or warm ran out of budget.
      2    An error, which standard error explains, an invalid row, a file that
           docs add refused, or standard output on a full disk.
      141  The reader closed the pipe, as head does.
    """
    context.with_resource(watching(progress_bars()))


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"Warning: {record.getMessage()}")


def main() -> None:
    streams.guard()
    logging.getLogger("kvmemory").addHandler(_Warnings())
    try:
        # On Windows, click would put files' names for a * in a task, and a variable's value for its %NAME% or $NAME.
        cli(prog_name="kvmemory", windows_expand_args=False)
    except KVMemoryError as error:
        note(f"Error: {error}")
        sys.exit(streams.ERROR)
