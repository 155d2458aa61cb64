"""A wording: a task with slots where its solution took values from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from ..domain.template import slot_name
from .syntax import closing_quote, is_edge, tokens

MAX_TASK = 10_000
MAX_SLOTS = 24
_MOST_SPLITS = 64
_MOST_TRIES = 2_000


@dataclass(frozen=True)
class Phrasing:
    # The text before, between and after the slots.
    pieces: tuple[str, ...]

    @cached_property
    def features(self) -> list[str]:
        """Any task in this wording has them all."""
        return list(dict.fromkeys(feature for piece in self.pieces for feature in features_of(piece)))

    @cached_property
    def text(self) -> str:
        return " ".join(self.pieces)

    def quote(self, slot: int) -> str:
        """The mark that closes the slot, if it is in quotes."""
        return closing_quote(self.pieces[slot], self.pieces[slot + 1])

    def splits(self, task: str) -> list[tuple[str, ...]]:
        """Each way to read the task as this wording, by what the slots then hold. Too many count as none."""
        first, last = self.pieces[0], self.pieces[-1]
        if len(self.pieces) == 1:
            return [()] * (task == first)
        if not task.startswith(first) or not task.endswith(last):
            return []
        found: list[tuple[str, ...]] = []
        waiting: list[tuple[int, tuple[str, ...]]] = [(len(first), ())]
        for _ in range(_MOST_TRIES):
            if not waiting or len(waiting) > _MOST_TRIES:
                return found if len(found) <= _MOST_SPLITS and not waiting else []
            start, taken = waiting.pop()
            if len(taken) == len(self.pieces) - 2:
                end = len(task) - len(last)
                found += [(*taken, task[start:end])] if _can_be_slot(task, start, end) else []
                continue
            piece = self.pieces[len(taken) + 1]
            waiting += [(end + len(piece), (*taken, task[start:end])) for end in _ends(task, start, piece)]
        return []

    def shown(self, fixed: Sequence[str | None]) -> str:
        """With a slot's text where that is fixed, and else its name."""
        names = [slot_name(slot) if text is None else text for slot, text in enumerate(fixed)]
        return "".join(piece + name for piece, name in zip(self.pieces, [*names, ""], strict=True))


def features_of(text: str) -> list[str]:
    """Its pairs of tokens and its tokens, and one that every text has."""
    found = tokens(text)
    return [*(f"{one} {other}" for one, other in pairwise(found)), *found, ""]


def _ends(task: str, start: int, piece: str) -> Iterator[int]:
    end = task.find(piece, start + 1)
    while end >= 0:
        if _can_be_slot(task, start, end):
            yield end
        end = task.find(piece, end + 1)


def _can_be_slot(task: str, start: int, end: int) -> bool:
    is_trimmed = start < end and not task[start].isspace() and not task[end - 1].isspace()
    return is_trimmed and is_edge(task, start) and is_edge(task, end)
