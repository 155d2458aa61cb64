"""Moves state between an engine and the store, a block at a time. State is matched by token ids, never by text."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from .digest import digest
from .engine.base import BLOCK_TOKENS, Engine, State
from .errors import StoreError
from .store import Store
from .store.blocks import Block, DamagedBlock

logger = logging.getLogger("kvmemory")


@dataclass(frozen=True)
class Restored:
    state: State
    # What the restored blocks took to compute when they were made.
    seconds: float
    # Why the state stops short, or "".
    gap: str


class Shelf:
    """The stored state of one model in one namespace."""

    def __init__(self, store: Store, engine: Engine, namespace: str) -> None:
        self._store, self._engine = store, engine
        self._root = digest(engine.fingerprint, namespace)

    def restore(self, tokens: list[int], *, from_disk: bool = False) -> Restored:
        """The longest start of `tokens` that is stored and sound. `from_disk` passes over the blocks kept in RAM."""
        state, seconds, parts = self._engine.new_state(), 0.0, dict(self._chain(tokens))
        try:
            for block in self._store.blocks.read(list(parts), self._engine.threads, from_disk=from_disk):
                state.append_block(parts[block.name], block.tensors)
                seconds += block.seconds
        except DamagedBlock as error:
            logger.warning("Stored state is damaged: %s", error)
            return Restored(state, seconds, "its stored state was damaged")
        return Restored(state, seconds, "" if len(state) == len(tokens) else "its state was not stored for this model")

    def save(self, entry_id: str, state: State, seconds_per_token: float) -> str:
        """Stores the state as the entry's. Returns why it could not, or "": the entry does without."""
        try:
            for index, (name, part) in enumerate(self._chain(state.tokens)):
                if self._store.blocks.share(entry_id, name):
                    continue
                block = Block(name, state.export_block(index), seconds_per_token * len(part))
                if not self._store.blocks.write(entry_id, block):
                    return "its state was not stored, as it was forgotten meanwhile"
        except StoreError as error:
            logger.warning("The state of entry %s was not stored. %s", entry_id, error)
            return f"its state was not stored ({error})"
        return ""

    def _chain(self, tokens: list[int]) -> Iterator[tuple[str, list[int]]]:
        """A block's name covers every token up to its end, so it can only ever be found at its own position."""
        name = self._root
        for start in range(0, len(tokens), BLOCK_TOKENS):
            part = tokens[start : start + BLOCK_TOKENS]
            name = digest(name, part)
            yield name, part
