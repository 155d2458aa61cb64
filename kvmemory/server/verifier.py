"""Makes the verifier that the config file names."""

import inspect
import pkgutil
import sys
from pathlib import Path
from typing import Any

from ..domain.errors import InputError
from ..domain.verdict import Verifier
from ..domain.verifier import registered, require_verifier
from .config import VerifierConfig


def load_verifier(config: VerifierConfig | None) -> Verifier | None:
    """MODULE:NAME is a verifier as it is. A class, or anything that is given settings, is called to make one."""
    if config is None:
        return None
    verifier = _import(config.name) if ":" in config.name else registered(config.name)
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


def _import(name: str) -> Any:
    sys.path.insert(0, str(Path.cwd()))  # As for a script.
    try:
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The verifier {name} cannot be imported ({error!r}). Name a module that Python finds from this folder, "
            "without .py, and a verifier in it."
        ) from None
