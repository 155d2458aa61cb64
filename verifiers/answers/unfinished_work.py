"""A reply can end on the right value by chance, having only repeated its task, or stopped halfway through its steps."""

import re
from collections import Counter

from .declarations import sentences
from .errors import Unclear
from .words import phrases, prose

_OF_TASK = 20_000
_COUNTS = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5}
_COUNT = rf"([1-9]|{'|'.join(_COUNTS)})"
_ANNOUNCED = phrases(
    rf"{_COUNT}[ -](?:simple |main |easy )?(?:step|stage|part(?=s[.:]\s+part)|thing(?=s:))s?"
    rf"(?=[.:\n]| are| pro)|step \d of {_COUNT}"
)
_THEN = r"\b[^.=\n]{0,200}\b(?:then|afterwards|after that)\b[^.=\n]{0,200}(?=[.\n])"
# A declared answer is doubted only after a promise. Any other is doubted after a mere plan too.
_PROMISED = phrases(rf"I(?:'ll| will){_THEN}")
_PLANNED = phrases(rf"(?:first|will|I'll|we'll|must|need to|let's){_THEN}|first(?=,)")
_STEP = phrases(rf"step {_COUNT}")
_ITEM = re.compile(r"^([1-9])[.)] (.*)", re.MULTILINE)


def require_every_step(text: str, task: str, is_declared: bool) -> None:
    """`text` ends with the answer's sentence. A step is one that is numbered, or else one that gives a number."""
    announced = _ANNOUNCED.search(text) or (_PROMISED if is_declared else _PLANNED).search(text)
    numbered = [_count(step) for step in _STEP.finditer(text)]
    listed = [item for item in _ITEM.finditer(text) if not re.search(r"\d", item[2])]
    if announced and announced[0].lower() not in task.lower():
        wanted, start = _count(announced), announced.end()
    elif numbered and (len(numbered) == 1 or not is_declared):
        wanted, start = max(2, *numbered), 0
    elif listed and not is_declared and not re.search(r"\d", _ITEM.sub(r"\2", text[: listed[-1].end()])):
        wanted, start = min(len(listed), 2), listed[-1].end()
    else:
        return
    later = sentences(text[start:])
    if text.startswith(":", start):  # What follows a colon is still the plan.
        later = later[1:]
    with_numbers = [sentence for sentence in later if re.search(r"\d", sentence)]
    done = numbered[-1] if numbered else max(text.count("=", start), len(with_numbers))
    if done < wanted:
        raise Unclear("the reply stops before its last step")


def _count(found: re.Match[str]) -> int:
    """A plan that gives no count has at least two steps."""
    count = "".join(filter(None, found.groups())).casefold()
    return int(count) if count.isdigit() else _COUNTS.get(count, 2)


def require_new(text: str, task: str, in_any_order: bool) -> None:
    """The task's own words do not answer it, and nor does one of its facts in another order."""
    if len(text) > len(task) + 20:
        return
    said = _terms(text)
    facts = sentences(task[-_OF_TASK:]) if in_any_order and prose(text) else []
    is_fact = any(Counter(said) <= Counter(_terms(fact)) for fact in facts if not re.search(r"\?| or ", fact))
    is_quoted = f" {' '.join(said)} " in f" {' '.join(_terms(task[-_OF_TASK:]))} "
    if len(said) > 2 and (is_quoted or is_fact) and (prose(text) or "=" in text):
        raise Unclear("the reply only repeats the task")


def _terms(text: str) -> list[str]:
    return re.findall(r"\d+(?:[.,]\d+)*|[^\W\d]+|[-+*/=^]", re.sub(r"^(?:so|thus|therefore),? ", "", text.lower()))
