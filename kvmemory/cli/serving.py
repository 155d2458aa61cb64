"""The command that serves a memory over HTTP."""

import json as jsonlib
import os
import signal
from contextlib import suppress
from typing import Any

import click

from ..domain.errors import InputError, missing_extra
from ..domain.settings import Settings
from ..memory import Memory
from ..util.progress import watching
from . import display, options


@click.command()
@options.store
@options.blocks
@click.option("--namespace", default="default", show_default=True, help="That of KVMEMORY_SERVER_KEY.")
@options.model
@click.option(
    "--base-url",
    envvar="KVMEMORY_BASE_URL",
    show_envvar=True,
    help="The upstream, such as http://localhost:11434/v1. Its key is read from KVMEMORY_API_KEY.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8642, show_default=True, help="0 takes a free one.")
@click.option("--config", "path", metavar="FILE", help="A TOML file with the verifier, the tools and the keys.")
@options.review
@click.option("--shadow", is_flag=True, help="Change no prompt and no answer, and only compare.")
@options.approvers
@options.families
@click.option("--plan-writes", is_flag=True, help="Let a plan also propose calls of tools that may write.")
@options.disk_budget
@options.effort
@options.json_flag
def serve(
    model: str | None,
    base_url: str | None,
    host: str,
    port: int,
    path: str | None,
    attempts: int,
    seed: int,
    max_new_tokens: int,
    json: bool,
    **choices: Any,
) -> None:
    """Serve the memory behind OpenAI's and Anthropic's APIs, until SIGTERM or Ctrl-C.

    With --base-url it is a proxy, and --model is for requests that name none. Without, it runs --model itself.

    Clients need KVMEMORY_SERVER_KEY or a key of the config file. If there is neither, it makes a key and prints it.
    With --json, it prints one line with its url, and that key or null.
    """
    try:
        from ..server import app, config, keys, running, service, upstream, verifier
    except ImportError as error:
        raise InputError(missing_extra("kvmemory serve", "server", error)) from None

    configured = config.read_config(path)
    checks = verifier.load_verifier(configured.verifier)
    settings = Settings(verifier=checks, attempts=attempts, seed=seed, max_new_tokens=max_new_tokens)
    operators, session_secret = os.environ.get(keys.KEY_VARIABLE), os.environ.get(keys.SECRET_VARIABLE)
    known = keys.Keys(configured.keys, choices["namespace"], operators, session_secret)
    provider = None if base_url is None else upstream.Upstream(base_url, configured.limits.upstream_seconds)
    engine = {name: value for name in options.OF_ENGINE if (value := choices.pop(name))}
    if provider and engine:
        raise InputError(f"--{min(engine)} applies only to a local model. Leave it out, or leave out --base-url.")
    with (
        running.listen(host, port) as listener,
        Memory(model=None if provider else model, engine_options=engine, **choices) as memory,
    ):
        if model and not provider:
            memory.resources.model.engine("The server answers")  # So that a wrong name is found now.
        elif not provider:
            display.note("There is neither --model nor --base-url, so only what the memory holds is answered.")
        memory.resources.store.counters.pace()  # Or each replay would be a write.
        served = service.Service(
            memory=memory, keys=known, config=configured, settings=settings, upstream=provider, model=model
        )
        server = running.server_for(app.create_app(served), configured.limits)
        # uvicorn raises the signal again once it has stopped, which would end the process before the store is closed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), watching(None):
            _announce(running.url_of(listener), known.made, json)
            server.run([listener])


def _announce(url: str, made: str | None, json: bool) -> None:
    if json:
        click.echo(jsonlib.dumps({"url": url, "key": made}))
        return
    if made:
        display.say(f"Key: {made}")
    display.say(f"Serving at {url}")
