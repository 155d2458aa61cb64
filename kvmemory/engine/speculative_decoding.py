"""Guesses the next tokens by finding the latest ones earlier: in the example, the prompt, a draft or the reply.

This is speculative decoding by prompt lookup. `Engine.generate` checks up to 11 guesses in one pass. The guesser goes
only as far as is likely to stand, so it stops where guesses fail and starts again where they would not.
"""

import sys
from collections.abc import Iterable, Sequence

# For a match of at least this many tokens, the chance that the next one matches too, until the reply shows otherwise.
_PRIOR = {8: 0.93, 4: 0.6, 3: 0.6, 2: 0.55, 1: 0.3}
_LONGEST = max(_PRIOR)
# How far one outcome moves a chance.
_LEARNING = 0.06
# A guess costs a row of arithmetic, so it is made only if it and those before it are this likely to stand. With the
# token already chosen, five guesses ride almost free on the reading of the weights, and each further one does not.
_WORTH = [0.15] * 5 + [0.35] * 6


class Guesser:
    """Learns from every token of the reply whether a guess would have stood, whether or not one was made."""

    def __init__(self, tokens: Iterable[int], draft: Sequence[int] = ()) -> None:
        self._tokens = list(tokens)
        self._draft_end = 0
        if draft:
            # As if the prompt had been answered with the draft and had then ended again. So the draft is the first
            # match, and after a departure it is nearer than the example.
            self._draft_end = len(self._tokens) + len(draft)
            self._tokens += [*draft, *self._tokens[-_LONGEST:]]
        # One character a token, as searching a string needs no index and so no time before the first token.
        self._text = "".join(map(_character, self._tokens))
        self._chances = dict(_PRIOR)
        self._matched, self._source = self._longest_match()

    def extend(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            right = self._matched > 0 and self._tokens[self._source] == token
            if self._matched:
                grade = _grade(self._matched)
                self._chances[grade] += _LEARNING * (right - self._chances[grade])
            self._tokens.append(token)
            self._text += _character(token)
            if right and self._matched >= _LONGEST:
                self._source += 1
            else:
                self._matched, self._source = self._longest_match()

    def guess(self, most: int) -> list[int]:
        """What followed the longest match, the last time that it occurred, for as long as it is likely to stand."""
        if not self._matched:
            return []
        if self._source <= self._draft_end:
            most = min(most, self._draft_end - self._source)
        guesses = []
        chance = 1.0
        for index, worth in enumerate(_WORTH[:most]):
            chance *= self._chances[_grade(self._matched + index)]
            if chance < worth:
                break
            # A match that runs into the end of the text goes on repeating.
            guesses.append(self._tokens[self._source + index % (len(self._tokens) - self._source)])
        return guesses

    def _longest_match(self) -> tuple[int, int]:
        """Its length, and the position after it."""
        matched = end = 0
        for length in range(1, min(_LONGEST + 1, len(self._text))):
            start = self._text.rfind(self._text[-length:], 0, end or -1)
            if start < 0:
                break
            matched = length
            end = start + length
        return matched, end


def _grade(matched: int) -> int:
    return next(length for length in _PRIOR if length <= matched)


def _character(token: int) -> str:
    return chr(token % (sys.maxunicode + 1))
