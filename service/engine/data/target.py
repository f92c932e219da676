"""What a model predicts."""

from functools import cached_property
from typing import Literal

from pydantic import Field

from service.engine.data.column import Column
from service.engine.data.levels import spelling
from service.engine.data.notice import listed, shown
from service.engine.data.values import parse
from service.engine.files.numbers import Mark
from service.engine.options import Label, Options
from service.errors import Invalid


class Target(Options):
    name: str
    task: Literal["classification", "regression"]
    classes: list[Label] = Field(default_factory=list)  # numbers by value, text by code point
    positive_class: Label | None = None  # set exactly when there are two classes
    case_sensitive: bool = False
    decimal: Mark = "."

    @property
    def positive_index(self) -> int | None:
        return None if self.positive_class is None else self.classes.index(self.positive_class)

    @cached_property
    def column(self) -> Column:
        """Labels are read as any input's values are."""
        return Column(
            name=self.name,
            type="categorical" if self.task == "classification" else "numeric",
            levels=[spelling(label) or "" for label in self.classes],
            case_sensitive=self.case_sensitive,
            decimal=self.decimal,
        )

    def index(self, label: Label, field: str | None = None) -> int:
        """The position of the class that an option names, in any of its spellings."""
        code = parse(label, self.column) if self.classes else -1
        if not code >= 0:
            known = (
                f"Its classes are {listed(self.classes)}." if self.classes else "It is a number to predict."
            )
            raise Invalid(
                "unknown_class", f"{shown(label)} is not a class of `{self.name}`. {known}", field=field
            )
        return int(code)
