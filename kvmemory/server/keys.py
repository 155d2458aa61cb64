"""Who may do what, and in which namespace. Only the keys' hashes are held."""

import hmac
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from ..domain import inputs
from ..domain.errors import InputError
from ..util.digest import sha256
from .config import KeyConfig, Right
from .refusal import Refusal

KEY_VARIABLE = "KVMEMORY_SERVER_KEY"
SECRET_VARIABLE = "KVMEMORY_SESSION_SECRET"
# The name of the key in the first variable, or of the one that the server makes.
OPERATOR = "operator"
_SHORTEST_KEY = 16


@dataclass(frozen=True, kw_only=True)
class Key:
    name: str
    namespace: str
    rights: frozenset[Right]

    def require(self, right: Right) -> None:
        if right not in self.rights:
            raise Refusal(403, f"The key {self.name!r} lacks the right {right!r}. Add that to it in the config file.")

    def namespace_for(self, beneath: str | None) -> str:
        """Its own, or the one of this name beneath it."""
        if beneath is None:
            return self.namespace
        return inputs.name("The namespace", f"{self.namespace}/{inputs.name('The namespace', beneath)}")

    def speaker(self, by: str | None) -> str:
        """Whose decision this is. Else one key could pass for several approvers."""
        return by if by is not None and "speak_for_others" in self.rights else self.name


class Keys:
    def __init__(
        self,
        configured: Mapping[str, KeyConfig],
        namespace: str,
        operators: str | None = None,
        session_secret: str | None = None,
    ) -> None:
        """`operators` is the key that has every right in `namespace`. With no key at all, one is made: see `made`.

        Servers with the same `session_secret` make the same signatures.
        """
        self.made = None if configured or operators else f"kvm-{secrets.token_urlsafe(32)}"
        self._by_hash: dict[str, Key] = {}
        if secret := operators or self.made:
            every_right = frozenset(get_args(Right))
            self._add(_hash_of(KEY_VARIABLE, secret), Key(name=OPERATOR, namespace=namespace, rights=every_right))
        for name, given in configured.items():
            self._add(_hash_in(name, given), Key(name=name, namespace=given.namespace, rights=frozenset(given.rights)))
        self._require_apart()
        self._signing = _hash_of(SECRET_VARIABLE, session_secret or secrets.token_urlsafe())
        if self._signing in self._by_hash:
            raise InputError(f"{SECRET_VARIABLE} is also a key, which could then sign in as any other. Change it.")
        self._by_alias = {self.signature(hashed): key for hashed, key in self._by_hash.items()}

    def find(self, secret: str) -> Key | None:
        """By its hash, so that the time this takes says nothing of any key."""
        return self._by_hash.get(sha256(secret.strip().encode(errors="replace")))

    def signature(self, text: str) -> str:
        return hmac.new(self._signing.encode(), text.encode(), "sha256").hexdigest()

    def alias_of(self, key: Key) -> str:
        """What a cookie calls it. That says nothing of the key, and changes when the key is replaced."""
        return next(alias for alias, known in self._by_alias.items() if known is key)

    def with_alias(self, alias: str) -> Key | None:
        return self._by_alias.get(alias)

    def _add(self, hashed: str, key: Key) -> None:
        if key.name == OPERATOR and any(other.name == OPERATOR for other in self._by_hash.values()):
            raise InputError(f"The name {OPERATOR!r} is that of {KEY_VARIABLE}. Give the file's key another.")
        if (other := self._by_hash.setdefault(hashed, key)) is not key:
            raise InputError(f"The keys {other.name!r} and {key.name!r} are the same. Give each its own.")

    def _require_apart(self) -> None:
        owners = {key.namespace: key.name for key in self._by_hash.values()}
        for namespace, name in owners.items():
            above = namespace
            while above := above.rpartition("/")[0]:
                if above in owners:
                    raise InputError(
                        f"The namespace {namespace!r} of the key {name!r} lies beneath that of {owners[above]!r}, "
                        "which could reach it. Give both the same namespace, or separate ones."
                    )


def _hash_in(name: str, given: KeyConfig) -> str:
    if given.sha256:
        return given.sha256.lower()
    if given.env is None:
        return _hash_of(f"The key {name!r}", given.key or "")
    if not os.environ.get(given.env):
        raise InputError(f"The variable that keys.{name}.env names is not set. Set it to that key.")
    return _hash_of(f"The key {name!r}", os.environ[given.env])


def _hash_of(what: str, secret: str) -> str:
    secret = secret.strip()
    if len(secret) < _SHORTEST_KEY or not (secret.isascii() and secret.isprintable()):
        raise InputError(
            f"{what} must have {_SHORTEST_KEY} or more printable ASCII characters. "
            'Make one with python3 -c "import secrets; print(secrets.token_urlsafe())".'
        )
    return sha256(secret)
