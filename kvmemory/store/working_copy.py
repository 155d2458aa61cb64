"""One namespace, copied for a trial run. It is in a file without a name, which goes however the process ends."""

from contextlib import suppress
from pathlib import Path

from ..domain.errors import StoreError
from . import Store
from .folder.unnamed import NOWHERE, BlocksInRows, UnnamedDatabase
from .states import Holder, Need, States


class WorkingCopy(Store):
    """The original is only read. The copy goes by its clock, and starts with none of its state."""

    _database: UnnamedDatabase

    def __init__(self, original: Store, namespace: str) -> None:
        self._original = original
        super().__init__(NOWHERE, None)
        original.copy_namespace(namespace, into=self._database)

    def _open_folder(self, folder: Path, disk_budget: int | None) -> None:
        self._database = UnnamedDatabase(self._original.skew())
        self.states = States(self._database, disk_budget)
        self.blocks = BlocksInRows(self._database, self.states)

    def take_state(self, holder: Holder) -> None:
        """From the original. What cannot be had is left to be computed."""
        if not self.states.blocks_of(holder):
            with suppress(StoreError):
                for name in self._original.states.blocks_of(holder):
                    if found := self._original.blocks.bytes_of(name):
                        self.blocks.write_bytes(holder, name, *found, Need())

    def secrets(self) -> list[tuple[str, float]]:
        """Values that the original loses, and nobody can guess, once any of the namespace's entries is erased."""
        with self._database.reading() as db:
            return db.execute("SELECT id, certified_at FROM entries ORDER BY id").fetchall()

    def close(self) -> None:
        super().close()
        self._database.discard()
