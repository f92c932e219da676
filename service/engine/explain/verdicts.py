"""The members of an answer that say what the model concluded."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

from service.engine.data.target import Target
from service.engine.explain.findings import Findings
from service.engine.explain.policy import DECISIONS, grade_bands
from service.engine.options import Policy


def class_keys(target: Target) -> list[str]:
    """The classes as keys of a JSON object."""
    return [label if isinstance(label, str) else json.dumps(label) for label in target.classes]


class Verdicts:
    def __init__(self, target: Target, policy: Policy | None) -> None:
        self._classes, self._keys, self._positive = target.classes, class_keys(target), target.positive_index
        self._policy = policy
        self._bounds, self._grades = grade_bands(policy) if policy else ([], [])

    def bands(self, found: Findings) -> Iterable[int]:
        """How many of the grades' lower bounds each row's risk reaches."""
        if not self._bounds:
            return repeat(0)
        return map(bisect_right, repeat(self._bounds), found.outputs[:, self._positive].tolist())

    def of(self, label: int, decision: int, band: int, outputs: Sequence[Any]) -> dict[str, Any]:
        if not self._classes:
            return {"prediction": outputs[0]}
        probabilities = dict(zip(self._keys, outputs, strict=True))
        verdict: dict[str, Any] = {"prediction": self._classes[label], "probabilities": probabilities}
        if self._positive is not None:
            verdict["risk"] = outputs[self._positive]
            if self._policy:
                verdict["decision"] = DECISIONS[decision]
            if self._bounds:
                verdict["grade"] = self._grades[band]
        return verdict
