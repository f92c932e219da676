"""What an export request may say."""

from typing import Literal

from pydantic import Field

from service.engine.explain.answers import Language
from service.engine.options import Options


class ExportOptions(Options):
    format: Literal["json", "text"] = "json"
    max_depth: int | None = Field(
        default=None, ge=0, description="`text` and `svg`: leave out the deeper nodes."
    )
    language: Language | None = Field(default=None, description="`text` and `svg`. The default is `en`.")
