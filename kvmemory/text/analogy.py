"""Guesses a task's solution from that of a task in nearly the same words. Nothing checks it, so it is a draft."""

import re
from difflib import SequenceMatcher

_WORD = re.compile(r"\d+(?:\.\d+)*|[^\W\d]+")
# Comparing takes time in proportion to the product of the two lengths.
_MOST_WORDS = 300
_LEAST_SHARED = 0.5


def by_analogy(old_task: str, solution: str, task: str) -> str:
    """The solution with the new task's words in place of those that it took from the old one, or "" if it took none."""
    changes = _changes(old_task, task)
    if not changes:
        return ""
    longest_first = "|".join(map(re.escape, sorted(changes, key=len, reverse=True)))
    whole = rf"(?<![^\W_])(?<!\d\.)(?:{longest_first})(?![^\W_])(?!\.\d)"
    draft, count = re.subn(whole, lambda match: changes[match[0]], solution)
    return draft if count else ""


def _changes(old_task: str, task: str) -> dict[str, str]:
    old, new = list(_WORD.finditer(old_task)), list(_WORD.finditer(task))
    if max(len(old), len(new)) > _MOST_WORDS:
        return {}
    matcher = SequenceMatcher(None, [_kind(word[0]) for word in old], [_kind(word[0]) for word in new], autojunk=False)
    if matcher.ratio() < _LEAST_SHARED:
        return {}
    pairs: list[tuple[str, str]] = []
    for change, start, end, new_start, new_end in matcher.get_opcodes():
        was, now = old[start:end], new[new_start:new_end]
        if len(was) == len(now):
            pairs += [(before[0], after[0]) for before, after in zip(was, now, strict=True)]
        if change == "replace":
            pairs.append((old_task[was[0].start() : was[-1].end()], task[now[0].start() : now[-1].end()]))
    return {before: after for before, after in reversed(pairs) if before != after}


def _kind(word: str) -> str:
    """Numbers are matched by their places, since an old one may turn up again in another."""
    return "0" if word[0].isdigit() else word
