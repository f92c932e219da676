"""From records to answers, as JSON text. One record is a batch of one.

Records that take the same turns to the same verdict share one form, which has all of their answers but the
numbers, the reasons, the counterfactual and the warnings.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import repeat
from operator import attrgetter, mod
from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np

from service.engine.data.column import Column
from service.engine.data.encoding import RecordEncoder, decode, value_as_read
from service.engine.data.target import Target
from service.engine.explain.explainer import BatchResult, Explainer, class_keys
from service.engine.explain.paths import MAX_PATHS
from service.engine.explain.policy import APPROVE, DECISIONS, grade_bands
from service.engine.explain.profiles import build_profiles
from service.engine.explain.schemas import MAX_STEPS, Budget, ExplainOptions, Language
from service.engine.explain.shap import base_of
from service.engine.explain.templates import SLOT, Filler, Memory, format_of, hole, text_of
from service.engine.explain.warnings import warnings_of
from service.engine.jit import Array
from service.engine.options import Policy
from service.engine.tree.nodes import CASE, NODE, TEST, Tree
from service.engine.tree.predictor import Predictor
from service.errors import WhytreeError

Record = Mapping[str, Any]

_format, _decision = attrgetter("format"), attrgetter("decision")


class JsonAnswer(msgspec.Struct, gc=False):
    """An `Answer` as JSON."""

    text: bytes | memoryview
    decision: str | None


class _Manner(NamedTuple):
    model: str | None
    parts: frozenset[str]
    n_reasons: int


class _Form(NamedTuple):
    format: bytes  # with slots for each reason, any counterfactual, and the warnings
    decision: str | None
    cost: int  # in steps


class JsonWriter:
    """A record's figures are its row, its outputs, its reasons' amounts and its contributions."""

    def __init__(
        self, explainer: Explainer, columns: Sequence[Column], target: Target, policy: Policy | None
    ) -> None:
        self._explainer, self._columns, self._target, self._policy = explainer, columns, target, policy
        self._encoder, self._filler = RecordEncoder(columns), Filler(columns)
        self._verdicts, predictor = Verdicts(target, policy), explainer.predictor
        self._default_parts = frozenset(
            ["reasons"] if predictor.is_ensemble else ["rule", "paths", "reasons"]
        )
        self._first_amount = len(columns) + predictor.n_outputs
        self._outputs = [hole(figure) for figure in range(len(columns), self._first_amount)]
        self._reasons = {
            language: lru_cache(1 << 14)(partial(explainer.reasons.stencil, self._first_amount, language))
            for language in get_args(Language)
        }
        self._contributions = lru_cache(256)(self._contributions_stencil)
        self._forms: Memory[_Form] = Memory()

    def write(
        self, records: Sequence[Record], options: ExplainOptions, budget: Budget, model: str | None = None
    ) -> list[JsonAnswer | WhytreeError]:
        """Given the name of the `model`, each answer opens with it."""
        parts = self._default_parts if options.explain is True else frozenset(options.explain or ())
        n_reasons = min(options.max_reasons, len(self._columns) + 1) if "reasons" in parts else 0
        rows, errors = self._encoder.encode_all(records, options.absent)
        if errors:
            records = [record for place, record in enumerate(records) if place not in errors]
        found = self._explainer.examine(rows, n_reasons, "contributions" in parts)
        forms = self._forms_of(_Manner(model, parts, n_reasons), rows, found, budget)

        slots: list[Iterable[bytes]]
        slots = [map(self._reasons[options.language], found.items.ravel().tolist())] * n_reasons
        if "counterfactual" in parts:
            slots.append(map(self._counterfactual, records, rows.tolist(), found.labels, repeat(budget)))
        slots.append(self._warnings(rows, found.unfamiliar))
        stencils = map(mod, map(_format, forms), zip(*slots, strict=True))
        figures = np.concatenate((rows, found.outputs, found.amounts, found.contributions), axis=1)
        texts = self._filler.fill(stencils, figures, records)
        results: list[JsonAnswer | WhytreeError] = list(map(JsonAnswer, texts, map(_decision, forms)))
        for place, error in errors.items():
            results.insert(place, error)
        return results

    def _forms_of(self, manner: _Manner, rows: Array, found: BatchResult, budget: Budget) -> list[_Form]:
        has_way = "rule" in manner.parts or "paths" in manner.parts
        marks = self._explainer.paths.marks(rows).tolist() if has_way else repeat(0)
        verdicts = found.labels.tolist(), found.decisions.tolist(), self._verdicts.bands(found)
        forms: list[_Form] = []
        for key in zip(marks, repeat(manner), *verdicts, strict=False):
            if not (form := self._forms.get(key)):
                form = self._form(rows[len(forms)], *key[1:])
                self._forms.keep(key, form, len(form.format))
            budget.spend(form.cost)
            forms.append(form)
        return forms

    def _form(self, row: Array, manner: _Manner, label: int, decision: int, band: int) -> _Form:
        answer: dict[str, Any] = {"model": manner.model} if manner.model else {}
        answer |= self._verdicts.of(label, decision, band, self._outputs)
        output = label if self._target.positive_index is None else self._target.positive_index
        explanation, cost = self._way(row, manner.parts, output)
        if "reasons" in manner.parts:
            explanation["reasons"] = [msgspec.Raw(bytes(SLOT) * manner.n_reasons)]
        if "contributions" in manner.parts:
            explanation["contributions"] = self._contributions(output, self._first_amount + manner.n_reasons)
        if "counterfactual" in manner.parts:
            explanation["counterfactual"] = SLOT
        if explanation:
            answer["explanation"] = explanation
        return _Form(format_of(answer | {"warnings": SLOT}), answer.get("decision"), cost)

    def _way(self, row: Array, parts: frozenset[str], output: int) -> tuple[dict[str, Any], int]:
        """The members of an explanation that follow from the turns, and their cost."""
        members: dict[str, Any] = {}
        if parts.isdisjoint(("rule", "paths")):
            return members, 0
        paths, cost = self._explainer.paths, 0
        way = paths.way(row, MAX_PATHS if "paths" in parts else 1)
        if "rule" in parts:
            members["rule"] = paths.rule(way)
        if "paths" in parts:
            members["paths"], cost = paths.listed(way, output)
        if "paths" in parts and way.omitted_weight:
            members["omitted_weight"] = way.omitted_weight
        if summary := self._explainer.summary:
            members.update(approximate=True, fidelity=float(summary.fidelity))
        return members, cost

    def _contributions_stencil(self, output: int, first_figure: int) -> msgspec.Raw:
        predictor = self._explainer.predictor
        is_boosted = predictor.link in ("logit", "softmax")
        contributions = {
            "base": base_of(predictor.packed, output),
            "scale": "log_odds" if is_boosted else "probability" if self._target.classes else "value",
            "features": {c.name: hole(figure) for figure, c in enumerate(self._columns, first_figure)},
        }
        return msgspec.Raw(text_of(contributions))

    def _warnings(self, rows: Array, unfamiliar: Array) -> list[bytes]:
        texts = [b"[]"] * len(rows)
        for i in set(unfamiliar.nonzero()[0].tolist()):
            texts[i] = text_of(warnings_of(self._columns, rows[i], unfamiliar[i]))
        return texts

    def _counterfactual(self, record: Record, row: list[float], label: int, budget: Budget) -> bytes:
        def reaches_goal(changed: list[float]) -> bool:
            found = self._explainer.examine(np.array([changed]))
            return bool(found.decisions[0] == APPROVE if self._policy else found.labels[0] != label)

        is_advice = bool(self._policy) or label == self._target.positive_index
        changed = self._explainer.counterfactuals.find(row, reaches_goal, is_advice, budget)
        if changed is None:
            return b"null"
        changes = [
            {
                "feature": column.name,
                "from": value_as_read(column, before, record),
                "to": decode(column, after),
            }
            for column, before, after in zip(self._columns, row, changed, strict=True)
            if before != after and not math.isnan(before)
        ]
        found = self._explainer.examine(np.array([changed]))
        verdict = self._verdicts.of(found.labels.item(), found.decisions.item(), 0, found.outputs[0].tolist())
        return text_of(
            {"changes": changes} | {key: verdict.get(key) for key in ("prediction", "risk", "decision")}
        )


class Verdicts:
    def __init__(self, target: Target, policy: Policy | None) -> None:
        self._classes, self._keys, self._positive = target.classes, class_keys(target), target.positive_index
        self._policy = policy
        self._bounds, self._grades = grade_bands(policy) if policy else ([], [])

    def bands(self, found: BatchResult) -> Iterable[int]:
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


def warm_up() -> None:
    nodes, counts = np.zeros(3, NODE), np.array([[1.0, 1.0], [1.0, 0.0], [0.0, 1.0]])
    nodes["first_child"][0], nodes["n_children"][0], nodes["n_tests"][0] = 1, 2, 1
    nodes["samples"] = nodes["weight"] = counts.sum(axis=1)
    tests, cases = np.array([(0, 0, 0, 2)], TEST), np.array([(0, 0), (math.inf, 1)], CASE)
    tree = Tree(nodes, tests, cases, counts, counts, counts / nodes["weight"][:, None])
    column = Column(name="x", type="numeric", mutable=True, percentiles=[0, 1])
    target = Target(name="y", task="classification", classes=[0, 1], positive_class=1)
    policy, predictor = Policy(decline=0.5), Predictor([tree])
    profiles = build_profiles(predictor, [column], target)
    writer = JsonWriter(
        Explainer([column], target, predictor, policy, None, profiles), [column], target, policy
    )
    options = ExplainOptions(explain=["paths", "reasons", "contributions", "counterfactual"])
    writer.write([{"x": 1}], options, Budget(MAX_STEPS))
