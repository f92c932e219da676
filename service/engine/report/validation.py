"""What a validation report is asked. The work is in `engine/validation`, since it screens too."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from service.engine.explain.schemas import Language
from service.engine.model import Model
from service.engine.options import Options
from service.engine.report.evaluate_options import EvaluateOptions, check_evaluation
from service.engine.report.groups import Period
from service.engine.report.profit import Payoffs
from service.errors import Invalid


class ReportOptions(Options):
    language: Language = "en"
    by: str | None = Field(
        default=None, description="The column of periods. By default `validation.column`, or the first date."
    )
    period: Period | None = Field(default=None, description="For a date in `by`. The default is `month`.")
    profit: Payoffs | None = Field(default=None, description="As in an evaluation.")
    amount: str | None = Field(default=None, description="For `profit`. It weights no other figure.")

    @model_validator(mode="after")
    def _amount_has_a_profit(self) -> Self:
        if self.amount is not None and self.profit is None:
            raise ValueError("`amount` needs `profit`")
        return self


def check_report(model: Model, options: ReportOptions, names: Sequence[str] | None) -> None:
    """Raise the errors that the table's column names already show. `names` is None without a table."""
    if names is not None:
        asked = EvaluateOptions(by=options.by, profit=options.profit, amount=options.amount, rules=False)
        check_evaluation(model, asked, names, None, needs_labels=False)
    elif given := [name for name in ("by", "period", "profit") if getattr(options, name) is not None]:
        detail = f"`{given[0]}` needs a dataset. Give one, or leave it out."
        raise Invalid("unused_option", detail, field=given[0])
