"""One spelling of "the hash of this", for keys, ids and fingerprints."""

import hashlib
import json

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def sha256(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


def digest(*values: object) -> str:
    """The SHA-256 of JSON values. Stored keys depend on this encoding, so it can never change."""
    return sha256(_encode(values))
