"""One change by hand, to a node of a tree or to a bin of a scorecard."""

from typing import Self

from pydantic import Field, StrictBool, StrictInt, StrictStr, model_validator

from service.engine.data.column import Column
from service.engine.data.names import written_name
from service.engine.data.parsing import parse
from service.engine.options import Label, Options
from service.errors import Invalid


class Edit(Options):
    node: StrictInt | None = Field(
        default=None, ge=0, description="Of a tree, as numbered in the rules of the version that is revised."
    )
    feature: StrictStr | None = Field(
        default=None, description="The input whose table a scorecard's `bin` is in."
    )
    item: StrictStr | StrictInt | None = Field(
        default=None, description="The table's item, in a column of items."
    )
    bin: StrictInt | None = Field(
        default=None, ge=0, description="Its place in that table on the card, from 0."
    )
    threshold: Label | None = Field(
        default=None, description="A new cut for the node, or a new top for the bin: a number, or a date."
    )
    prune: StrictBool = Field(default=False, description="Make the node a leaf.")
    merge: StrictInt | None = Field(default=None, ge=0, description="Another bin, which joins this one.")
    levels: list[Label] | None = Field(default=None, min_length=1, description="Levels that move to the bin.")

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        given = {name for name, value in self if value is not None} - (set() if self.prune else {"prune"})
        if self.node is not None and given not in ({"node", "threshold"}, {"node", "prune"}):
            raise ValueError('an edit has either a `threshold` or `"prune": true`')
        of_bins = [{"feature", "bin", change} for change in ("threshold", "merge", "levels")]
        if self.node is None and given - {"item"} not in of_bins:
            raise ValueError(
                "an edit has a `node`, or a `feature` and a `bin` with a `threshold`, `merge` or `levels`"
            )
        return self

    @property
    def table(self) -> str:
        """The name of the column whose bin is edited."""
        return str(self.feature) if self.item is None else written_name(str(self.feature), str(self.item))


def encoded(value: Label | None, column: Column) -> float:
    """Return NaN for a value that the column cannot read."""
    try:
        return parse(value, column)
    except Invalid:
        return float("nan")


def refused(detail: str) -> Invalid:
    return Invalid("invalid_edit", detail, field="edits")
