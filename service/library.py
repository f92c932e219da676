"""The library's side of an option and a result: keywords that may be left out, and dicts with attributes."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel


class _Unset:
    def __repr__(self) -> str:
        return "..."


UNSET: Any = _Unset()  # It differs from None, which removes what a `based_on` model had.


def given(arguments: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """Return the options among a function's `locals()`.

    They include its `unknown` keywords, which a type checker refuses and the options' own check explains.
    """
    skipped = {"model", "frame", "progress", "unknown", *others}
    asked = {name: value for name, value in arguments.items() if value is not UNSET and name not in skipped}
    return asked | dict(arguments["unknown"])


class Bunch(dict[str, Any]):
    """A route's result as plain JSON, whose keys are attributes too. Each list in it is a table's rows."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The result has no `{name}`. It has {', '.join(self)}.") from None

    def __dir__(self) -> list[str]:
        return [*self, *super().__dir__()]


def bunched(result: BaseModel) -> Bunch:
    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            return Bunch({name: convert(inner) for name, inner in value.items()})
        return list(map(convert, value)) if isinstance(value, list) else value

    return Bunch(convert(result.model_dump(mode="json")))
