"""The names of fields and of items, as a condition has them."""

import json
import re

WORD = r"[^\W\d]\w*"

_PLAIN_NAME = re.compile(rf"(?!(?i:and|or|not|in|is|true|false)\b){WORD}")


def written_name(name: str, item: str | None = None) -> str:
    """Return a field's name as a condition must have it, or that of its item: `apps["quick_loan"]`."""
    field = name if _PLAIN_NAME.fullmatch(name) else f"`{name.replace('`', '``')}`"
    return field if item is None else f"{field}[{json.dumps(item, ensure_ascii=False)}]"
