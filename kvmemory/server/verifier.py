"""Makes the verifier that the config file names."""

import inspect
from typing import Any

from ..domain.errors import InputError
from ..domain.user_modules import import_named
from ..domain.verdict import Verifier
from ..domain.verifier import registered, require_verifier
from .config import VerifierConfig


def load_verifier(config: VerifierConfig | None) -> Verifier | None:
    """MODULE:NAME is a verifier as it is. A class, or anything that is given settings, is called to make one."""
    if config is None:
        return None
    verifier = _named(config.name)
    if isinstance(verifier, type) or config.settings:
        try:
            inspect.signature(verifier).bind(**config.settings)
        except TypeError as error:
            raise InputError(
                f"The verifier {config.name} cannot be made: {error}. Give its arguments in [verifier.settings]."
            ) from None
        verifier = verifier(**config.settings)
    require_verifier(verifier)
    built: Verifier = registered("program")(verifier) if config.program else verifier
    return built


def keyed_verifier(config: VerifierConfig | None, expected: object) -> Verifier | None:
    """As on the command line, a key goes to a verifier that takes one, such as Sql(database, expected)."""
    named = config and _named(config.name)
    if config and isinstance(named, type) and "expected" in inspect.signature(named).parameters:
        name, settings = config.name, config.settings
    else:
        name, settings = "answer-key", {}
    program = config is not None and config.program
    return load_verifier(VerifierConfig(name=name, settings={**settings, "expected": expected}, program=program))


def _named(name: str) -> Any:
    return import_named("The verifier", name, "a verifier") if ":" in name else registered(name)
