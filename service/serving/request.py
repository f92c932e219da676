"""The body of POST /predict."""

from operator import attrgetter
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, InstanceOf, StringConstraints, model_validator

from service.engine.explain.json_writer import JsonAnswer
from service.engine.explain.schemas import ExplainOptions
from service.errors import WhytreeError

Record = dict[str, Any]
Result = JsonAnswer | WhytreeError
Reference = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]

_options = attrgetter(*ExplainOptions.model_fields)


class PredictRequest(ExplainOptions):
    model_config = ConfigDict(title="Question")  # Generated clients name their class after the title.

    model: str = Field(description="credit, credit:3 or credit@challenger.")
    record: Record | None = Field(
        default=None, description="The model's inputs by name. Other keys are ignored."
    )
    reference: Reference | None = Field(
        default=None, description="Your id for the case. It has the answer recorded."
    )
    # As plain dicts, pydantic would copy them, which takes as long as encoding them.
    records: list[InstanceOf[Record]] | None = Field(
        default=None, description="A batch, in place of `record`."
    )
    references: list[Reference] | None = Field(default=None, description="One for each of `records`.")

    @model_validator(mode="after")
    def _is_one_record_or_a_batch(self) -> Self:
        if (self.record is None) == (self.records is None):
            raise ValueError("Give either `record` or `records`")
        if (self.reference if self.record is None else self.references) is not None:
            raise ValueError("`reference` goes with `record`, and `references` with `records`")
        if self.references is not None and len(self.references) != len(self.records or ()):
            raise ValueError("`references` needs one entry for each of `records`")
        return self

    def cases(self) -> tuple[list[Record], list[str] | None]:
        """Return the records and their references. One record is a batch of one."""
        if self.record is None:
            return self.records or [], self.references
        return [self.record], [self.reference] if self.reference else None

    @property
    def searches(self) -> bool:
        """Whether it asks for a counterfactual, which is a search of unknown length."""
        return isinstance(self.explain, list) and "counterfactual" in self.explain

    @property
    def reads_every_node(self) -> bool:
        """Whether it needs contributions, which visit every node. Reasons rest on them."""
        parts = self.explain
        return parts if isinstance(parts, bool) else "reasons" in parts or "contributions" in parts

    def options_key(self) -> str:
        """Return a key that is equal for two requests that want the same kind of answer."""
        return repr(_options(self))
