"""A condition as a tree: as it was written, and as it reads the encoded rows of some columns.

Neither tree has a `not`. De Morgan's laws hold for unknown values too, so it moves into the operators.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

from service.errors import Invalid

Operator: TypeAlias = Literal["<", "<=", ">", ">=", "in", "not in", "is missing", "is present"]

ORDERINGS = ("<", "<=", ">", ">=")

_PAIRS: list[tuple[Operator, Operator]] = [
    ("<", ">="), (">", "<="), ("in", "not in"), ("is missing", "is present"),
]  # fmt: skip
_OPPOSITES = dict(_PAIRS) | {second: first for first, second in _PAIRS}


class Value(NamedTuple):
    value: bool | int | float | str | date
    position: int


@dataclass(frozen=True)
class Comparison:
    """A test as it was written. `==` is `in` with one value. A position counts characters from 1."""

    name: str
    position: int
    operator: Operator
    values: tuple[Value, ...] = ()
    item: str | None = None  # in `apps["quick_loan"] > 0`, whose `name` is `apps`


@dataclass(frozen=True)
class Test:
    """A test of one encoded value. Only `is missing` and `is present` say anything of a null."""

    feature: int
    operator: Operator
    values: tuple[float, ...] = ()  # one threshold, or the ascending members of a list
    unknown: tuple[float, ...] = ()  # the special codes, or the unseen level, of which it says nothing


Leaf = TypeVar("Leaf", Comparison, Test)


@dataclass(frozen=True)
class Junction(Generic[Leaf]):
    """An `and` of no parts is true, and an `or` of none is false."""

    by: Literal["and", "or"]
    parts: tuple["Leaf | Junction[Leaf]", ...]


Written: TypeAlias = Comparison | Junction[Comparison]
Expression: TypeAlias = Test | Junction[Test]


@dataclass(frozen=True)
class Parsed:
    root: Written
    field: str | None

    @property
    def names(self) -> list[str]:
        """Return the fields that it reads, in the order of their first use."""
        return list(dict.fromkeys(comparison.name for comparison in leaves(self.root)))


def leaves(node: Leaf | Junction[Leaf]) -> Iterator[Leaf]:
    if isinstance(node, Junction):
        for part in node.parts:
            yield from leaves(part)
    else:
        yield node


def negated(node: Leaf | Junction[Leaf]) -> Leaf | Junction[Leaf]:
    """Return what is true where the node is false, and unknown where it is unknown."""
    if isinstance(node, Junction):
        return Junction("or" if node.by == "and" else "and", tuple(negated(part) for part in node.parts))
    return replace(node, operator=_OPPOSITES[node.operator])


def fault(field: str | None, position: int, cause: str, code: str = "invalid_condition") -> Invalid:
    place = f"`{field}`" if field else "The condition"
    return Invalid(code, f"{place}, at character {position}: {cause}", field=field, position=position)
