"""JSON to and from callers.

pydantic's reader and writer keep a caller's long integers exact. msgspec is the fast path for a request, and
holds ready-made fragments of an answer. orjson is only for NumPy arrays, in answers and in the model file.
"""

from typing import Any

import msgspec
import pydantic_core

from service.errors import Invalid

# Most bodies are no deeper than a list of records. msgspec reads those as `load` does, in 3/4 of the time.
_Scalar = int | float | str | bool | None
_Record = dict[str, _Scalar | list[_Scalar] | dict[str, _Scalar]]  # The last two are cells of items.
_flat_body = msgspec.json.Decoder(dict[str, _Scalar | _Record | list[_Scalar | _Record]]).decode


def load_object(text: bytes) -> dict[str, Any]:
    try:
        return _flat_body(text)
    except ValueError:
        value = load(text)
    if not isinstance(value, dict):
        raise Invalid("bad_json", "The body must be a JSON object.")
    return value


def load(text: bytes, field: str | None = None) -> Any:
    """Unlike msgspec, this lets `1e999` and `NaN` reach a check that names their field."""
    try:
        return pydantic_core.from_json(text.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        subject = f"`{field}`" if field else "The body"
        detail = f"{subject} must be JSON in UTF-8, nested at most 200 deep: {error}."
        raise Invalid("bad_json", detail, field=field) from None


def dump(value: Any) -> bytes:
    return pydantic_core.to_json(value, inf_nan_mode="null")
