"""Looks a slot's value up in the column that its query compares it with."""

from ..databases import Database
from .forms import Site
from .syntax import holds


class Columns:
    """For one call, within which nothing is looked up twice."""

    def __init__(self) -> None:
        self._found: dict[object, list[str]] = {}

    def spellings(self, database: Database, column: tuple[str, str], value: str) -> list[str]:
        key = database.locator, column, value
        if key not in self._found:
            self._found[key] = database.spellings(*column, value)
        return self._found[key]

    def has_words(self, database: Database, site: Site, value: str) -> bool:
        """For a pattern that is open at both ends, whole words of a stored value will do."""
        if site.comparison != "within" or site.column is None:
            return False
        return any(holds(stored, value) for stored in database.containing(*site.column, value))
