"""The condition language: `parse` a text, `bind` it to columns, `compiled` many for the one evaluator."""

from service.engine.conditions.syntax import Parsed


def parse(text: str, field: str | None = None) -> Parsed:
    """Parse a condition. `field` says where the request gave it, and its faults name that place."""
    from service.engine.conditions import grammar  # Only a model with rules pays for the parser's import.

    return grammar.parse(text, field)
