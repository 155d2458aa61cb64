"""Makes the verifier that the config file names."""

import inspect

from ..domain.errors import InputError
from ..domain.user_modules import import_named
from ..domain.verdict import Verifier
from ..domain.verifier import registered, require_verifier
from .config import VerifierConfig


def load_verifier(config: VerifierConfig | None) -> Verifier | None:
    """MODULE:NAME is a verifier as it is. A class, or anything that is given settings, is called to make one."""
    if config is None:
        return None
    is_own = ":" in config.name
    verifier = import_named("The verifier", config.name, "a verifier") if is_own else registered(config.name)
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
