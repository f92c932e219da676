"""The predicates of an exported model, and the `Syntax` that SQL and PMML each implement."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from service.engine.data.column import Column
from service.engine.options import Label
from service.errors import Invalid

Operator: TypeAlias = Literal["<", "<=", "=", ">", ">=", "in", "not in", "is null", "is not null"]


SPACES = "".join(char for char in map(chr, range(0x3001)) if char.isspace())


@dataclass(frozen=True)
class Name:
    """The name of a value that `Syntax.define` has defined."""

    text: str


@dataclass(frozen=True)
class Test:
    """A null meets no test but `is null`. Nothing is ever negated, so "unknown" always acts as false."""

    subject: Name
    operator: Operator
    operand: float | str | Name | tuple[float | str, ...] = ()


@dataclass(frozen=True)
class Joined:
    by: Literal["and", "or"]
    parts: tuple["Predicate", ...]


Predicate: TypeAlias = Test | Joined
ALWAYS, NEVER = Joined("and", ()), Joined("or", ())


def all_of(parts: Iterable[Predicate]) -> Predicate:
    return _joined(parts, ALWAYS, NEVER)


def any_of(parts: Iterable[Predicate]) -> Predicate:
    return _joined(parts, NEVER, ALWAYS)


def _joined(parts: Iterable[Predicate], neutral: Joined, decisive: Joined) -> Predicate:
    kept: dict[Predicate, None] = {}
    for part in parts:
        kept |= dict.fromkeys(part.parts if isinstance(part, Joined) and part.by == neutral.by else [part])
    if decisive in kept:
        return decisive
    return next(iter(kept)) if len(kept) == 1 else Joined(neutral.by, tuple(kept))


def among(subject: Name, values: Iterable[float | str]) -> Predicate:
    listed = tuple(values)
    return Test(subject, "in", listed) if listed else NEVER


def fails(flag: Test) -> Test:
    """Negate the test of a flag, which is 1 or 0 and never null."""
    return Test(flag.subject, "=", 0.0)


def not_exportable(detail: str) -> Invalid:
    return Invalid("not_exportable", detail, field="format")


class Line(NamedTuple):
    """A choice in a nested list. The first that holds at a level is taken, and the last is ALWAYS."""

    level: int
    when: Predicate
    node: int
    opens: bool  # more choices follow, a level down; otherwise the node answers


class Syntax(ABC):
    """Every `str` that is taken or returned here is an expression, except for labels and characters."""

    @abstractmethod
    def define(self, label: str, expression: str, is_text: bool = False) -> Name:
        """Compute a number or a text once."""

    @abstractmethod
    def reuse(self, expression: str) -> str:
        """Mark a number that recurs. A language names it only if it can afford very many names."""

    @abstractmethod
    def value(self, value: Label | Name | None) -> str: ...

    @abstractmethod
    def call(self, function: Literal["+", "-", "*", "/", "exp", "pow", "max"], *arguments: str) -> str:
        """Apply a function from left to right, an order that decides how a sum is rounded."""

    @abstractmethod
    def choose(self, choices: Sequence[tuple[Predicate, str]], otherwise: str) -> str: ...

    @abstractmethod
    def tree(self, lines: Sequence[Line], answers: Sequence[Label]) -> str:
        """Write nested choices. `answers` has an entry for each node that a line names."""

    @abstractmethod
    def number(self, column: Column) -> Name:
        """Define an input's number, or its days since 1970. It is infinite where the cell is neither."""

    @abstractmethod
    def is_infinite(self, number: Name) -> Predicate: ...

    @abstractmethod
    def text(self, column: Column) -> Name:
        """Define an input's text without the space around it. It is null if that leaves nothing."""

    @abstractmethod
    def translate(self, text: Name, characters: dict[str, str]) -> str:
        """Replace each of these characters by one other."""

    @abstractmethod
    def replace(self, text: str, old: str, new: str) -> str: ...

    @abstractmethod
    def lower(self, text: str) -> str: ...

    @abstractmethod
    def without_end(self, text: str, characters: str) -> str: ...

    @abstractmethod
    def without_zeros(self, text: Name) -> str:
        """Where the text is a decimal number, drop the trailing zeros and point that it does not need."""
