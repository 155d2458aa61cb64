"""What a request may choose for itself, in its field `kvmemory`."""

from pydantic import ValidationError

from ..domain import stamp_keys
from ..domain.errors import InputError
from ..domain.verdict import Verifier
from ..domain.verifier import registered
from ..loop import Settings
from .config import Name, Record, VerifierConfig, complaint
from .keys import Key
from .verifier import keyed_verifier

FIELD = "kvmemory"
# The server would look the first three up in its own files and databases. The others are the memory's to set.
_RESERVED = (
    stamp_keys.FILE_KEY,
    stamp_keys.PACKAGE_KEY,
    stamp_keys.TABLE_KEY,
    stamp_keys.ENTRY_KEY,
    stamp_keys.DOCUMENT_KEY,
    stamp_keys.TOOL_KEY,
    stamp_keys.VERIFIER_KEY,
)


class Choices(Record):
    namespace: Name | None = None
    depends_on: dict[str, str] | None = None
    ttl: float | None = None
    system_key: Name | None = None
    # An answer key, or tests as Python source or as a list of asserts.
    expected: str | int | float | None = None
    tests: str | list[str] | None = None
    entry_point: Name | None = None

    @classmethod
    def read(cls, given: object) -> "Choices":
        try:
            return _NONE if given is None else cls.model_validate(given)
        except ValidationError as error:
            raise InputError(f"The field {FIELD} cannot be used. {complaint(error)}") from None

    def applied_to(self, settings: Settings, key: Key, configured: VerifierConfig | None) -> Settings:
        if self is _NONE:
            return settings
        for stamp in self.depends_on or ():
            if stamp.startswith(_RESERVED):
                raise InputError(f"Stamps that begin with {stamp.partition('/')[0]}/ are the server's own. Rename it.")
        chosen = {"depends_on": self.depends_on, "ttl": self.ttl, "system_key": self.system_key}
        return settings.but({**chosen, "verifier": self._verifier(key, configured)})

    def _verifier(self, key: Key, configured: VerifierConfig | None) -> Verifier | None:
        if self.expected is None and self.tests is None:
            return None
        key.require("certify")
        if self.expected is not None and self.tests is not None:
            raise InputError("There is both a key and tests. Give one of them.")
        if self.tests is None:
            return keyed_verifier(configured, self.expected)
        # As a list, so that it is never taken for the path of a file of the server's.
        tests = [self.tests] if isinstance(self.tests, str) else self.tests
        verifier: Verifier = registered("unit-tests")(tests, entry_point=self.entry_point)
        return verifier


_NONE = Choices()
