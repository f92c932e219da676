"""What training found, kept with the model and shown on its card."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from service.engine.data.notice import Notice
from service.engine.options import Algorithm


class Finding(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, serialize_by_alias=True)


class RootSplit(Finding):
    """A feature's best split of all the training rows."""

    feature: str
    gain: float
    gain_ratio: float | None = None
    threshold: float | None = None


class PruningStep(Finding):
    """The tree that a `ccp_alpha` from this one up to the next step's leaves."""

    ccp_alpha: float
    n_leaves: int
    impurity: float
    cv_error: float | None = Field(
        default=None, description="Cross-validated Brier score, or mean squared error."
    )
    cv_auc: float | None = None


class Tuning(Finding):
    chosen: dict[str, int | float] = Field(
        description="The parameters that were left out, as training chose them."
    )
    method: str
    error: float = Field(description="The held-out error of that choice.")
    left_out: list[str] = Field(default=[], description="Inputs that could not be told from noise.")


class Training(Finding):
    algorithm: Algorithm
    params: dict[str, Any] = Field(description="Every parameter, as resolved.")
    importances: dict[str, float] = Field(
        default={}, description="Each feature's share of the gain, largest first."
    )
    permutation_importances: dict[str, float] | None = Field(
        default=None, description="The rise in validation error when a feature's values are shuffled."
    )
    warnings: list[Notice] = []
    tuning: Tuning | None = None
    pruning_path: list[PruningStep] | None = None
    root_splits: list[RootSplit] | None = None
