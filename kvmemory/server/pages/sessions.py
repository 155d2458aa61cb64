"""Who has signed in. A browser holds a signed token and never the key, so any server with the same secret knows it."""

import base64
import hmac
import json
import secrets
import time
from collections import defaultdict, deque
from dataclasses import astuple, dataclass, replace
from typing import Any

from ..keys import Key, Keys

LIFETIME_SECONDS = 12 * 3600
# Browsers keep a cookie of up to 4 KB.
LONGEST_NAME, _LONGEST_TITLE, _LONGEST_DETAIL = 200, 100, 500
_MOST_ENDED_FOR_A_KEY = 10_000


@dataclass(frozen=True)
class Notice:
    """What came of a decision. The next page shows it once."""

    title: str
    detail: str = ""
    is_refusal: bool = False
    entry_id: str | None = None
    # The id of what an approval that overrules would let in.
    may_overrule: str | None = None


@dataclass(frozen=True, kw_only=True)
class Session:
    key: Key
    # Whose decisions these are.
    by: str
    # Every form carries it, and a page elsewhere cannot read it.
    form_token: str


class Sessions:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        # The form tokens of those who have signed out here, by their keys' names.
        self._ended: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_MOST_ENDED_FOR_A_KEY))

    def begin(self, key: Key, by: str | None) -> str:
        """Returns its token."""
        ends_at = int(time.time()) + LIFETIME_SECONDS
        return self._sealed("session", [self._keys.alias_of(key), by, ends_at, secrets.token_urlsafe()])

    def find(self, token: str) -> Session | None:
        if (values := self._opened("session", token)) is None:
            return None
        alias, by, ends_at, form_token = values
        key = self._keys.with_alias(alias)
        if key is None or "review" not in key.rights or time.time() >= ends_at or form_token in self._ended[key.name]:
            return None
        return Session(key=key, by=key.speaker(by), form_token=form_token)

    def end(self, session: Session) -> None:
        self._ended[session.key.name].append(session.form_token)

    def sealed_notice(self, session: Session, notice: Notice) -> str:
        short = replace(notice, title=_cut(notice.title, _LONGEST_TITLE), detail=_cut(notice.detail, _LONGEST_DETAIL))
        return self._sealed(session.form_token, astuple(short))

    def notice(self, session: Session, sealed: str) -> Notice | None:
        values = self._opened(session.form_token, sealed)
        return Notice(*values) if values else None

    def _sealed(self, purpose: str, values: object) -> str:
        text = base64.urlsafe_b64encode(json.dumps(values, ensure_ascii=False).encode(errors="replace")).decode()
        return f"{text}.{self._keys.signature(f'{purpose} {text}')}"

    def _opened(self, purpose: str, sealed: str) -> Any:
        """None unless it was sealed with this secret, and for this purpose."""
        text, _, signature = sealed.partition(".")
        if not (sealed.isascii() and hmac.compare_digest(signature, self._keys.signature(f"{purpose} {text}"))):
            return None
        return json.loads(base64.urlsafe_b64decode(text))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
