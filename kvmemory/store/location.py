"""Whether a store is a folder or a fleet's. No error quotes what may hold a password."""

import os
import re
from pathlib import Path

from ..domain.errors import InputError
from ..util.files import expand

BLOCKS_VARIABLE = "KVMEMORY_BLOCKS"
_ADVICE = "Give the path of a folder, or a URL such as postgresql://user:password@host/database as a string."
# A URL inside other text, one that has lost part of its scheme, or a list of settings.
_MISTYPED = re.compile(
    r"\w://|^postgres[\w+]*(:/|//)|^[^/\\:]+:[^/\\]*@|(^|[\s;])(password|dbname)\s*=|^host\s*=[^/]*[\s;]\w+\s*=",
    re.IGNORECASE,
)


def is_fleet(location: object) -> bool:
    """SQLAlchemy's spelling, which names a driver, counts too."""
    return isinstance(location, str) and bool(re.match(r"\s*postgres(ql)?(\+\w+)?://", location, re.IGNORECASE))


def folder_at(location: object) -> Path:
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"The store is {'None' if location is None else type(location).__name__}. {_ADVICE}")
    path = os.fsdecode(location)
    if scheme := re.match(r"\W*([\w+:]{2,}://)", path):
        raise InputError(f"A store cannot be kept at a {scheme[1]} URL, or one in quotes. {_ADVICE}")
    is_mistaken = _MISTYPED.search(path)
    if is_mistaken and not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
        raise InputError(f"The store looks like a database's address, but is not a URL. {_ADVICE}")
    if not path.strip() or "\0" in path:
        raise InputError(f"The store is {location!r}. {_ADVICE}")
    return expand(path).absolute()
