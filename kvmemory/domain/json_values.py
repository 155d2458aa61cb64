"""Any value of a framework's or a provider's, as JSON that is the same in every process."""

import re
from contextlib import suppress
from typing import Any

from ..text.normalising import repaired
from ..util.digest import digest


def as_json(value: object) -> Any:
    from pydantic import BaseModel
    from pydantic_core import to_jsonable_python

    def described(unknown: Any) -> object:
        if isinstance(unknown, type) and issubclass(unknown, BaseModel):
            return unknown.model_json_schema()
        # A repr that holds an address would give each process another key.
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(unknown))

    with suppress(ValueError, TypeError):
        return to_jsonable_python(repaired(value), fallback=described, bytes_mode="base64")
    return ascii(value)


def fingerprint(value: object) -> str:
    """A short hash of any value."""
    return digest(as_json(value))[:16]
