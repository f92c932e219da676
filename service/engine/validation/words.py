"""The report's phrases and the model's warnings, in English and in Chinese."""

import json
from collections.abc import Mapping
from importlib.resources import files
from string import Formatter
from typing import Any

from service.engine.data.notice import Notice, quoted
from service.engine.explain.schemas import Language

# Each phrase's Chinese, by its English.
CHINESE: dict[str, str] = json.loads((files(__package__) / "chinese.json").read_bytes())
# Each warning's `title` and Chinese texts, by its code. Its English text is its own `detail`.
# The console reads the same catalogue, in which errors have no title.
_CODES = json.loads((files("service.engine.report") / "messages.json").read_bytes())["codes"]
WARNINGS: dict[str, Any] = {code: entry for code, entry in _CODES.items() if "title" in entry}

_MOST_LISTED = 8
_NAMES = {
    "cart": "CART tree",
    "c4.5": "C4.5 tree",
    "id3": "ID3 tree",
    "random_forest": "Random forest",
    "gbdt": "Gradient boosting",
    "scorecard": "Scorecard",
    "numeric": "Number",
    "categorical": "Category",
    "date": "Date",
    "items": "Items",
    "approve": "Approve",
    "review": "Review",
    "decline": "Decline",
    "watch": "Watch only",
    "validation": "Validation rows",
    "cross_validation": "Cross-validation",
    "out_of_bag": "Out-of-bag rows",
    "training": "Training rows",
    "all": "All rows",
    "dataset": "The given dataset",
    "trained": "Trained",
    "revised": "Revised",
    "updated": "Updated",
    "imported": "Imported",
    "stable": "Stable",
    "too_few_rows": "Too few rows",
    "moderate": "Moderate shift",
    "major": "Major shift",
    "few_validation_rows": "Few rows",
    "rate_differs": "Differs",
    "reversed": "Reversed",
    "(missing)": "(Missing)",
    "(other)": "(Other)",
    "(unseen)": "(Unseen)",
}


class Verbatim(str):
    """A user's text, in a place that usually takes a phrase."""


class Words:
    def __init__(self, language: Language) -> None:
        self.language = language
        self.is_chinese = language == "zh"

    def say(self, phrase: str, *values: object, **named: object) -> str:
        if isinstance(phrase, Verbatim):
            return str(phrase)
        return (CHINESE.get(phrase, phrase) if self.is_chinese else phrase).format(*values, **named)

    def name(self, code: str) -> str:
        """Name one of the API's codes. An unknown one is shown as it is."""
        return self.say(_NAMES[code]) if code in _NAMES else code

    def bin(self, label: str) -> str:
        """Translate the label of a drift's bin, unless it is a user's own level."""
        return self.name(label) if label.startswith("(") else label

    def value(self, value: str | None) -> str:
        return self.name("(missing)") if value is None else value

    def join(self, parts: list[Any], between: str = ", ") -> str | None:
        return self.say(between).join(map(str, parts)) or None

    def some(self, parts: list[Any]) -> str | None:
        shown, more = self.join(parts[:_MOST_LISTED]), len(parts) - _MOST_LISTED
        return self.say("{} and {} more", shown, f"{more:,}") if more > 0 else shown

    def sample(self, name: str, in_sample: bool) -> str:
        return self.say("{} (in-sample)", name) if in_sample else name

    def title(self, notice: Notice) -> str:
        return str(WARNINGS[notice.code]["title"][self.language]) if notice.code in WARNINGS else notice.code

    def warning(self, notice: Notice) -> str:
        """Use the first text whose facts are all known, since an older model stores none."""
        facts = {"feature": notice.feature, **notice.facts}
        for text in WARNINGS.get(notice.code, {}).get("zh", []) if self.is_chinese else []:
            if all(facts.get(name) is not None for name in placeholders(text)):
                return str(text.format_map({name: self._fact(fact) for name, fact in facts.items()}))
        return notice.detail

    def _fact(self, fact: Any) -> Any:
        return self.join(list(map(quoted, fact))) if isinstance(fact, list) else fact

    def own_text(self, text: str | Mapping[str, str] | None) -> str | None:
        """Choose among a user's texts for a reason."""
        return (
            text.get(self.language) or next(iter(text.values()), None) if isinstance(text, Mapping) else text
        )


def placeholders(text: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(text) if name is not None]
