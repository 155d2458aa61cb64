"""What a task's wording says about the form of its answer."""

import re

from .comparing import Context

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
    order_is_free = (
        is_list
        and _ORDER_IS_FREE.search(said := f"{task}\n{solution}")
        and not (_ORDER_MATTERS.search(said) or _TWO_UNKNOWNS.search(question))
    )
    names = _ASKS_FOR_NAME.findall(question[-40:]) or re.findall(
        "[a-z]", "".join(_ASKS_FOR_TUPLE.findall(question)[-1:])
    )
    return Context(*slack, bool(asks_for_percent), bool(order_is_free), _ASKS_FOR_UNIT.findall(question), names)
