"""What a model predicts."""

from typing import Literal

from service.engine.options import Label, Options


class Target(Options):
    name: str
    task: Literal["classification", "regression"]
    classes: list[Label] = []  # numbers by value, text by code point
    positive_class: Label | None = None  # set exactly when there are two classes

    @property
    def positive_index(self) -> int | None:
        return None if self.positive_class is None else self.classes.index(self.positive_class)
