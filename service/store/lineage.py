"""Where a version came from."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field


class Lineage(BaseModel):
    origin: Literal["trained", "revised", "imported"]
    created_at: datetime
    created_by: str
    job: str | None = None
    dataset: str | None = None
    dataset_sha256: str | None = None
    validation_dataset: str | None = None
    based_on: str | None = Field(
        None, description="The version that it was revised from, or took settings from."
    )
    revision: dict[str, Any] | None = Field(default=None, description="What the revision changed.")
    file_sha256: str | None = Field(default=None, description="Of the imported file.")
    imported_from: "Source | None" = Field(default=None, description="What the imported file said of itself.")


class Source(Lineage):
    """A version's name and lineage, as its export carries them."""

    model: str
