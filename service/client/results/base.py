"""What all answers share."""

from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

Item = TypeVar("Item")
Label = bool | int | float | str
Value = int | float | str
Verdict = Literal["approve", "review", "decline"]


class Result(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, serialize_by_alias=True, defer_build=True)


class Page(Result, Generic[Item]):
    items: list[Item]
    next: str | None


class Problem(Result):
    status: int
    code: str
    detail: str


class Notice(Result):
    code: str
    feature: str | None = None
    detail: str


class Job(Result):
    id: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    stage: str
    result: dict[str, Any] | None
    error: Problem | None
