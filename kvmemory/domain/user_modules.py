"""Finds what a command line or a config file names as MODULE:NAME."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from .errors import InputError


def import_named(what: str, name: str, wanted: str) -> Any:
    """For the error, `what` says where the name was given, and `wanted` what the module should hold."""
    here = str(Path.cwd())
    if sys.path[:1] != [here]:
        sys.path.insert(0, here)  # As for a script.
    try:
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{what} {name} cannot be imported ({error!r}). Name a module that Python finds from this folder, "
            f"without .py, and {wanted} in it."
        ) from None
