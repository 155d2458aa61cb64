"""The ways in which an answer goes unsettled."""


class Undecided(Exception):
    """Says why nothing can be concluded."""


class Unclear(Undecided):
    """The reply commits to no single answer."""


class WrongForm(Undecided):
    """The value is right. The message finishes the sentence "the answer is not ..."."""


class Unreadable(Undecided):
    """The text is not in the grammar. It may be prose, or notation that is not known here."""


class Malformed(Unreadable):
    """The text is in the grammar's notation, but is cut short, ambiguous or over a limit."""
