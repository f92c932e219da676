"""From records to answers."""

import json
from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from service.engine.compiled import Array, in_threads
from service.engine.data.column import Column
from service.engine.data.encoding import RecordEncoder, decode
from service.engine.data.target import Target
from service.engine.explain.answers import ExplainOptions, Language
from service.engine.explain.budget import Budget
from service.engine.explain.contributions import base_of
from service.engine.explain.counterfactual import Counterfactuals
from service.engine.explain.findings import Findings, Terms, blank_findings, examine
from service.engine.explain.paths import Paths
from service.engine.explain.policy import APPROVE, DECISIONS, cutoffs, grade_bands, reviews_unfamiliar
from service.engine.explain.reasons import Reasons, noise_of
from service.engine.explain.steps import shown
from service.engine.explain.tour import build_tour
from service.engine.explain.warnings import limits_of, warnings_of
from service.engine.options import Policy
from service.engine.tree.nodes import Tree
from service.engine.tree.predictor import Predictor
from service.errors import Invalid, WhytreeError

_BLOCK_NODES = 1 << 18  # A thread's share of a batch: about a millisecond of work.


class Summary(NamedTuple):
    """A shallow tree fitted to an ensemble's outputs, and its R² against them."""

    tree: Tree
    fidelity: float


class _Batch(NamedTuple):
    rows: Array
    found: Findings
    marks: Array | None
    parts: Collection[str]
    language: Language
    budget: Budget


class Explainer:
    def __init__(
        self,
        columns: Sequence[Column],
        target: Target,
        predictor: Predictor,
        policy: Policy | None,
        summary: Summary | None,
    ) -> None:
        self._columns, self._predictor, self._policy, self._summary = columns, predictor, policy, summary
        self._classes, self._positive = target.classes, target.positive_index
        self._keys = [label if isinstance(label, str) else json.dumps(label) for label in target.classes]
        self._bands = grade_bands(policy) if policy and policy.grades else None
        self._encoder = RecordEncoder(columns)
        self._packed = packed = predictor.packed
        self._default_parts = {"reasons"} if predictor.is_ensemble else {"rule", "paths", "reasons"}
        visits = len(packed.roots) * packed.most_visits, len(packed.nodes)  # without contributions, and with
        self._blocks = [_BLOCK_NODES // (count + len(columns)) + 1 for count in visits]
        self._bases: dict[int, float] = {}
        self.reasons = Reasons(columns, target)
        self._terms = Terms(
            limits_of(columns),
            self.reasons.groups,
            build_tour(packed, len(predictor.features)),
            noise_of(packed),
            predictor.n_outputs,
            -1 if self._positive is None else self._positive,
            *cutoffs(policy),
            reviews_unfamiliar(policy),
        )

    @cached_property
    def paths(self) -> Paths:
        """Through the model's one tree, or an ensemble's summary tree."""
        if not self._predictor.is_ensemble:
            return Paths(self._predictor, self._columns, self._keys)
        if self._summary is None:
            detail = "This ensemble has no summary tree. Ask for `reasons` or `contributions`."
            raise Invalid("no_summary_tree", detail, field="explain")
        return Paths(Predictor([self._summary.tree]), self._columns, self._keys)

    @cached_property
    def _counterfactuals(self) -> Counterfactuals:
        if self._predictor.is_ensemble or not self._classes:
            detail = "A counterfactual needs a single tree that predicts classes. Ask for `reasons`."
        elif not any(column.mutable for column in self._columns):
            detail = (
                "A counterfactual needs a feature that it may change. Revise the model with a `mutable` one."
            )
        else:
            return Counterfactuals(self._predictor.trees[0], self._columns, self._terms)
        raise Invalid("no_counterfactual", detail, field="explain")

    def examine(self, rows: Array, max_reasons: int = 0, contributions: bool = False) -> Findings:
        """The figures behind the answers to encoded rows, as arrays."""
        found = blank_findings(len(rows), self._terms, max_reasons, contributions)
        size = self._blocks[bool(max_reasons or contributions)]

        def fill(start: int) -> None:
            part = Findings._make(array[start : start + size] for array in found)
            examine(self._packed, self._terms, np.array(rows[start : start + size], float, order="C"), part)

        if len(rows) <= size:
            examine(self._packed, self._terms, np.array(rows, float, order="C"), found)
        else:
            in_threads(fill, range(0, len(rows), size))
        return found

    def _base(self, output: int) -> float:
        if output not in self._bases:
            self._bases[output] = base_of(self._packed, output)
        return self._bases[output]

    def answer(
        self, records: Iterable[Mapping[str, Any]], options: ExplainOptions, budget: Budget
    ) -> list[dict[str, Any] | WhytreeError]:
        parts = self._default_parts if options.explain is True else set(options.explain or ())
        results: list[Any] = []
        valid = []
        for record in records:
            try:
                valid.append((len(results), record, self._encoder.encode(record, options.absent)))
                results.append(None)
            except WhytreeError as error:
                results.append(error)
        rows = np.array([row for _, _, row in valid]) if valid else np.empty((0, len(self._columns)))
        found = self.examine(rows, options.max_reasons * ("reasons" in parts), "contributions" in parts)
        marks = self.paths.marks(rows) if "rule" in parts or "paths" in parts else None
        batch = _Batch(rows, found, marks, parts, options.language, budget)
        for i, (place, record, row) in enumerate(valid):
            results[place] = answer = self._verdict(found, i)
            if parts:
                answer["explanation"] = self._explanation(batch, i, record, row)
            answer["warnings"] = warnings_of(self._columns, row, found.unfamiliar[i])
        return results

    def _explanation(
        self, batch: _Batch, i: int, record: Mapping[str, Any], row: list[float]
    ) -> dict[str, Any]:
        rows, found, marks, parts, language, budget = batch
        label = found.labels.item(i)
        output = label if self._positive is None else self._positive
        explanation: dict[str, Any] = {}
        if marks is not None:
            way = self.paths.way(marks.item(i), rows, i, output)
            if "rule" in parts:
                explanation["rule"] = way.rule
            if "paths" in parts:
                explanation["paths"] = self.paths.render(way, record, row, budget)
            if "paths" in parts and way.omitted_weight:
                explanation["omitted_weight"] = way.omitted_weight
            if self._summary:
                explanation.update(approximate=True, fidelity=self._summary.fidelity)
        if "reasons" in parts:
            reasons, amounts = found.reasons[i].tolist(), found.amounts[i].tolist()
            explanation["reasons"] = self.reasons.render(reasons, amounts, row, language)
        if "contributions" in parts:
            explanation["contributions"] = self._contributions(found.contributions[i], output)
        if "counterfactual" in parts:
            explanation["counterfactual"] = self._counterfactual(record, row, label, budget)
        return explanation

    def _verdict(self, found: Findings, i: int) -> dict[str, Any]:
        outputs = found.outputs[i].tolist()
        if not self._classes:
            return {"prediction": outputs[0]}
        probabilities = dict(zip(self._keys, outputs, strict=True))
        verdict = {"prediction": self._classes[found.labels.item(i)], "probabilities": probabilities}
        if self._positive is not None:
            verdict["risk"] = risk = outputs[self._positive]
            if self._policy:
                verdict["decision"] = DECISIONS[found.decisions.item(i)]
            if self._bands:
                verdict["grade"] = self._bands[1][bisect_right(self._bands[0], risk)]
        return verdict

    def _contributions(self, values: Array, output: int) -> dict[str, Any]:
        is_boosted = self._predictor.link in ("logit", "softmax")
        return {
            "base": self._base(output),
            "scale": "log_odds" if is_boosted else "probability" if self._classes else "value",
            "features": {c.name: value for c, value in zip(self._columns, values.tolist(), strict=True)},
        }

    def _counterfactual(
        self, record: Mapping[str, Any], row: Sequence[float], label: int, budget: Budget
    ) -> dict[str, Any] | None:
        def reaches_goal(changed: list[float]) -> bool:
            found = self.examine(np.array([changed]))
            return bool(found.decisions[0] == APPROVE if self._policy else found.labels[0] != label)

        changed = self._counterfactuals.find(row, reaches_goal, budget)
        if changed is None:
            return None
        changes = [
            {"feature": column.name, "from": shown(column, before, record), "to": decode(column, after)}
            for column, before, after in zip(self._columns, row, changed, strict=True)
            if before != after and not np.isnan(before)
        ]
        verdict = self._verdict(self.examine(np.array([changed])), 0)
        return {"changes": changes, **{key: verdict.get(key) for key in ("prediction", "risk", "decision")}}
