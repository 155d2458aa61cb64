"""A document and its parts, as they are stored and as they are found."""

from dataclasses import dataclass, field

from ..keys import DOCUMENT_KEY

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
