"""Guesses the next tokens by finding the latest ones earlier in the text: the example, the prompt or the reply."""

from collections.abc import Iterable

# How many tokens to guess after a match of each length. A short match is weak evidence, and each wrong guess costs
# a row of arithmetic. With the token already chosen, 5 and 11 guesses fill whole tiles.
_GUESSES = {8: 11, 4: 5, 3: 5, 2: 3, 1: 1}


class Guesser:
    def __init__(self, tokens: Iterable[int]) -> None:
        self._tokens: list[int] = []
        self._follows: dict[tuple[int, ...], int] = {}
        self.extend(tokens)

    def extend(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            for length in _GUESSES:
                self._follows[tuple(self._tokens[-length:])] = len(self._tokens)
            self._tokens.append(token)

    def guess(self, most: int) -> list[int]:
        """What followed the longest match, the last time that it occurred."""
        for length, count in _GUESSES.items():
            if (start := self._follows.get(tuple(self._tokens[-length:]))) is not None:
                return self._tokens[start : start + min(count, most)]
        return []
