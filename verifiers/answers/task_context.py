"""What a task's wording says about the form of its answer."""

import re

from .comparison import Context

_QUESTION = 300  # It stands at the end of the task.
_ASKS_FOR_PERCENT = re.compile(r"(?:what|which|many|an?|in|nearest|the|whole) percent|percentage|in %", re.IGNORECASE)
_ASKS_FOR_UNIT = re.compile(r" (?:many|in|number of)(?: more| total| whole)? ([a-z]+)")
_ORDER_IS_FREE = re.compile(
    r"\b(?:solutions|roots|zeroe?s|values|solve|solving|all|any order|factors|factoring)\b", re.IGNORECASE
)
_ORDER_MATTERS = re.compile(
    r"(?<!any )\border|sort|sequence|respectively|(?:in|de)creasing|(?:a|de)scending|\w+st to", re.IGNORECASE
)
_TWO_UNKNOWNS = re.compile(r"\b(?:of|for|[Ff]ind) \$?[a-z]\$?(?: and|,) ?\$?[a-z]\b")
_ASKS_FOR_NAME = re.compile(r"(?:[Ff]ind|[Ss]olve for|value of|[Ww]hat is) \$?([a-z])\$?[.?]\$?\s*+\Z")
_ASKS_FOR_TUPLE = re.compile(r"\(([a-z](?:, ?[a-z])++)\)")


def context_of(task: str, solution: str, slack: tuple[str, str], is_list: bool) -> Context:
    question = task[-_QUESTION:]
    asks_for_percent = ("ercent" in task or "%" in task) and _ASKS_FOR_PERCENT.search(task)
    order_is_free = is_list and _order_is_free(f"{task}\n{solution}", question)
    units = _ASKS_FOR_UNIT.findall(question)
    return Context(*slack, bool(asks_for_percent), order_is_free, units, _asked_names(question))


def _order_is_free(said: str, question: str) -> bool:
    return bool(_ORDER_IS_FREE.search(said)) and not (_ORDER_MATTERS.search(said) or _TWO_UNKNOWNS.search(question))


def _asked_names(question: str) -> list[str]:
    """The variable that the question ends on, or else those of its last tuple."""
    last_tuple = "".join(_ASKS_FOR_TUPLE.findall(question)[-1:])
    return _ASKS_FOR_NAME.findall(question[-40:]) or re.findall("[a-z]", last_tuple)
