"""A document and its parts, as they are stored and as they are found."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from ..text.normalising import plain_line_ends
from . import inputs
from .errors import InputError
from .input_files import read_saved
from .stamp_keys import DOCUMENT_KEY

MAX_CHARACTERS = 50_000_000
SUFFIXES = (".txt", ".text", ".md", ".markdown")


@dataclass(frozen=True)
class Document:
    name: str
    # The SHA-256 of its text.
    version: str
    characters: int
    parts: int
    added_at: float
    # The file that the command read it from.
    path: str | None = None
    # That file's encoding, if one was given.
    encoding: str | None = None

    @property
    def stamp(self) -> dict[str, str]:
        """For the `depends_on` of whatever is derived from this text."""
        return {DOCUMENT_KEY + self.name: self.version}


@dataclass(frozen=True)
class Added(Document):
    # Those whose state is still to be built, as the model has not had to read them before.
    changed_parts: int = 0


@dataclass(frozen=True)
class Part:
    # A hash of all else but the line.
    id: str
    # Joined, a document's parts are its text.
    text: str
    # Those of its section, the outermost first: "Handbook > Parking".
    heading: str
    # The header of a table that it begins inside, or "".
    columns: str
    line: int

    @property
    def prompt(self) -> str:
        """The system prompt under which a question is asked of it. Its state is that of this text."""
        # The nearest heading alone, or a new title would outdate the state of every part.
        shown = self.heading.rpartition(" > ")[2], f"{self.columns}\n{self.text.strip()}".lstrip()
        return "\n\n".join(filter(None, ["Answer the question from this text.", *shown]))


@dataclass(frozen=True)
class Passage:
    """A part that was found for a question."""

    name: str
    text: str
    score: float
    line: int
    heading: str
    columns: str
    id: str
    stamp: dict[str, str] = field(compare=False, repr=False)

    @property
    def part(self) -> Part:
        return Part(self.id, self.text, self.heading, self.columns, self.line)


def checked_name(name: object) -> str:
    limit = inputs.MAX_NAME - len(DOCUMENT_KEY)
    return unicodedata.normalize("NFC", inputs.text("The document's name", name, limit=limit))


def checked_text(name: str, text: object) -> str:
    """How a text was saved is no part of it."""
    text = inputs.text(f"The document {name!r}", text, limit=MAX_CHARACTERS).lstrip("\ufeff")
    return inputs.text(
        f"The document {name!r}", plain_line_ends(unicodedata.normalize("NFC", text)), limit=len(text) * 3
    )


def text_of_file(path: Path, encoding: str | None) -> str:
    text = read_saved(path, encoding, 4 * MAX_CHARACTERS)
    if text.startswith(("%PDF-", "{\\rtf")):
        raise InputError(f"{path} is not plain text. Save it as text or Markdown.")
    return text.rstrip("\x1a")
