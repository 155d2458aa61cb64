"""Who has signed in. A browser holds a random token, and never the key."""

import secrets
import threading
import time
from dataclasses import dataclass, field

from ...util.digest import sha256
from ..keys import Key

LIFETIME_SECONDS = 12 * 3600
MOST_FOR_A_KEY = 100


@dataclass(frozen=True, kw_only=True)
class Notice:
    """What came of a decision. The next page shows it once."""

    title: str
    detail: str = ""
    is_refusal: bool = False
    entry_id: str | None = None
    # The id of what an approval that overrules would let in.
    may_overrule: str | None = None


@dataclass(kw_only=True)
class Session:
    key: Key
    # Whose decisions these are.
    by: str
    ends_at: float
    # Every form carries it, and a page elsewhere cannot read it.
    form_token: str = field(default_factory=secrets.token_urlsafe, repr=False)
    notice: Notice | None = None


class Sessions:
    def __init__(self) -> None:
        # By the hash of their tokens, the oldest first.
        self._open: dict[str, Session] = {}
        self._lock = threading.Lock()

    def begin(self, key: Key, by: str) -> str:
        """Returns its token. A key that has too many loses its own oldest, so it can sign no other key out."""
        token = secrets.token_urlsafe()
        with self._lock:
            self._open[sha256(token)] = Session(key=key, by=by, ends_at=time.time() + LIFETIME_SECONDS)
            own = [hashed for hashed, session in self._open.items() if session.key.name == key.name]
            for hashed in own[:-MOST_FOR_A_KEY]:
                del self._open[hashed]
        return token

    def find(self, token: str) -> Session | None:
        session = self._open.get(sha256(token))
        return session if session and time.time() < session.ends_at else None

    def end(self, token: str) -> None:
        with self._lock:
            self._open.pop(sha256(token), None)
