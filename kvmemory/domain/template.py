"""A program with holes for a task's numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal


@dataclass(frozen=True)
class Number:
    # As it was typed.
    text: str

    @property
    def literal(self) -> str:
        return self.text.replace(",", "").replace("\u2212", "-")

    @property
    def value(self) -> Decimal:
        return Decimal(self.literal)

    @property
    def kind(self) -> str:
        """A comma makes a kind of its own, since "(1,200)" may be two numbers."""
        sign = "a negative" if self.value < 0 else "a positive" if self.value else "a zero"
        return f"{sign} {'decimal' if '.' in self.text else 'whole number'}{' with commas' * (',' in self.text)}"


def slot_name(position: int) -> str:
    return f"{{{position + 1}}}"


@dataclass(frozen=True)
class Slot:
    # Which of the task's numbers goes here.
    position: int
    # The program had it without its sign, or with one that the task's lacked.
    is_negated: bool = False
    # The program had 5.0 for the task's 5.
    is_float: bool = False
    # A negative number would change how the code around it is read.
    needs_brackets: bool = False

    def filled(self, numbers: Sequence[Number]) -> str:
        text = numbers[self.position].literal
        if self.is_negated:
            text = text[1:] if text.startswith("-") else f"-{text}"
        text += ".0" * (self.is_float and "." not in text)
        return f"({text})" if self.needs_brackets and text.startswith("-") else text


@dataclass(frozen=True)
class Template:
    parts: tuple[str | Slot, ...]

    @property
    def positions(self) -> set[int]:
        return {part.position for part in self.parts if isinstance(part, Slot)}

    def filled(self, numbers: Sequence[Number]) -> str:
        return "".join(part if isinstance(part, str) else part.filled(numbers) for part in self.parts)

    def __str__(self) -> str:
        return "".join(
            part if isinstance(part, str) else "-" * part.is_negated + slot_name(part.position) for part in self.parts
        )
