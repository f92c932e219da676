"""A warning on a dataset, a model card or an answer."""

from pydantic import BaseModel, ConfigDict


class Notice(BaseModel):
    model_config = ConfigDict(frozen=True)

    code: str
    feature: str | None = None
    detail: str
