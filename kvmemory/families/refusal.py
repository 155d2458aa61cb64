"""How a guard stops a family."""

from ..domain.causes import Cause


class Refusal(Exception):
    """The task may be this family's, but the model has to decide."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


class Unfit(Refusal):
    """The task is not this family's, so another may have it."""
