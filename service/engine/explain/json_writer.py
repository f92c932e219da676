"""From records to answers, as JSON text. One record is a batch of one.

Records with the same paths, prediction, decision and grade share one skeleton, which has all of their answers
but the numbers, the rules, the reasons, the counterfactual and the warnings.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import compress, repeat
from operator import attrgetter, mod
from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np

from service.engine.conditions.evaluator import TRUE, UNKNOWN
from service.engine.data.column import Column
from service.engine.data.encoding import decode, value_as_read
from service.engine.data.records import RecordEncoder
from service.engine.data.target import Target
from service.engine.explain.batch import BatchResult, Record, record_batches
from service.engine.explain.explainer import Explainer
from service.engine.explain.paths import MAX_PATHS
from service.engine.explain.points import PointsLines
from service.engine.explain.points_search import passes
from service.engine.explain.policy import APPROVE, DECIDED_BY, DECISIONS, Grades, cutoffs_of
from service.engine.explain.profiles import build_profiles
from service.engine.explain.rulebook import Rulebook
from service.engine.explain.schemas import MAX_STEPS, Budget, ExplainOptions, Language
from service.engine.explain.shap import expected_value
from service.engine.explain.templates import SLOT, BoundedCache, Renderer, format_string, placeholder, to_json
from service.engine.jit import Array
from service.engine.options import Policy, TrainOptions
from service.engine.tree.nodes import CASE, NODE, TEST, Tree
from service.engine.tree.predictor import Predictor
from service.errors import WhytreeError

_TREE_PARTS, _ENSEMBLE_PARTS = ["rule", "paths", "reasons"], ["points", "reasons"]
_POINTS_PARTS = "points", "paths"  # A scorecard's points are its path.
_format, _decision = attrgetter("format"), attrgetter("decision")
_text, _is_warned = attrgetter("text"), attrgetter("is_warned")


class JsonAnswer(msgspec.Struct, gc=False):
    """An `Answer` as JSON."""

    text: bytes | memoryview
    decision: str | None


class _Matches(NamedTuple):
    """The rules that a record matched."""

    text: bytes  # their ids, as JSON
    is_warned: bool  # whether another is unknown, and so bars approval


class _Request(NamedTuple):
    model: str | None
    parts: frozenset[str]
    n_reasons: int


class _Skeleton(NamedTuple):
    format: bytes  # with the slots that `JsonWriter._slots` fills
    decision: str | None
    cost: int  # in steps


class JsonWriter:
    """The values for a record's placeholders are its row, outputs, reasons' amounts and contributions."""

    def __init__(self, explainer: Explainer) -> None:
        columns, target, policy = explainer.columns, explainer.target, explainer.policy
        self._explainer, self._inputs = explainer, explainer.inputs
        self._target, self._policy = target, policy
        self._rules, fields = explainer.rulebook.rules, explainer.rulebook.fields
        self._encoder, self._renderer, self._width = RecordEncoder(fields), Renderer(columns), len(fields)
        self._matches = lru_cache(1 << 12)(self._matches_of)
        self._grades = Grades(policy)
        self._positive, predictor = target.positive_index, explainer.predictor
        self._card = predictor.scorecard
        self._points = self._card and PointsLines(self._card, columns)
        self._default_parts = frozenset(_ENSEMBLE_PARTS if predictor.is_ensemble else _TREE_PARTS)
        self._first_amount = len(fields) + predictor.n_outputs
        self._outputs = [placeholder(index) for index in range(len(fields), self._first_amount)]
        self._reasons = {
            language: lru_cache(1 << 14)(partial(explainer.reasons.template, self._first_amount, language))
            for language in get_args(Language)
        }
        self._contributions = lru_cache(256)(self._contributions_template)
        self._skeletons: BoundedCache[_Skeleton] = BoundedCache()

    def write(
        self, records: Sequence[Record], options: ExplainOptions, budget: Budget, model: str | None = None
    ) -> list[JsonAnswer | WhytreeError]:
        """Return each record's answer or error. If a `model` name is given, each answer opens with it."""
        if len(records) > 1 and len(batches := record_batches(records, self._width)) > 1:
            return [result for own in batches for result in self.write(own, options, budget, model)]
        parts = self._default_parts if options.explain is True else frozenset(options.explain or ())
        most_reasons = min(options.max_reasons, len(self._inputs) + len(self._rules) + 1)
        request = _Request(model, parts, most_reasons if "reasons" in parts else 0)
        rows, errors = self._encoder.encode_all(records, options.absent)
        if errors:
            records = [record for place, record in enumerate(records) if place not in errors]
        batch = self._explainer.examine(rows, request.n_reasons, "contributions" in parts)
        skeletons = self._look_up(request, rows, batch, budget)
        slots = self._slots(request, options.language, records, rows, batch, budget)
        templates = map(mod, map(_format, skeletons), zip(*slots, strict=True))
        values = np.concatenate((rows, batch.outputs, batch.amounts, batch.contributions), axis=1)
        texts = self._renderer.render(templates, values, records)
        results: list[JsonAnswer | WhytreeError] = list(map(JsonAnswer, texts, map(_decision, skeletons)))
        for place, error in errors.items():
            results.insert(place, error)
        return results

    def _slots(
        self,
        request: _Request,
        language: Language,
        records: Sequence[Record],
        rows: Array,
        batch: BatchResult,
        budget: Budget,
    ) -> list[Iterable[bytes]]:
        """Return each record's template for each of a skeleton's slots, in the order of the slots."""
        parts = request.parts
        slots: list[Iterable[bytes]] = [map(b"%d".__mod__, batch.scores[:, 0].tolist())] if self._card else []
        matches: list[_Matches] = []
        if self._rules:
            matches = list(map(self._matches, map(bytes, batch.truths)))
            slots.append(map(_text, matches))
        if self._points and "rule" in parts:
            slots.append(self._points.rules(batch.bins))
        if self._points and not parts.isdisjoint(_POINTS_PARTS):
            slots.append(self._points.lines(batch.bins))
        # The reasons' slots share one iterator, so each takes the record's next reason.
        slots += [map(self._reasons[language], batch.reason_keys.ravel().tolist())] * request.n_reasons
        if "counterfactual" in parts:
            search = partial(self._counterfactual, budget=budget)
            slots.append(map(search, records, rows.tolist(), batch.labels, batch.decisions))
        return [*slots, self._warnings(rows, batch, matches)]

    def _look_up(self, request: _Request, rows: Array, batch: BatchResult, budget: Budget) -> list[_Skeleton]:
        has_paths = ("rule" in request.parts or "paths" in request.parts) and not self._card
        hashes = self._explainer.paths.hashes(rows).tolist() if has_paths else repeat(0)
        verdicts = (
            batch.labels.tolist(),
            batch.decisions.tolist(),
            batch.decided_by.tolist(),
            self._bands(batch),
        )
        skeletons: list[_Skeleton] = []
        for key in zip(hashes, repeat(request), *verdicts, strict=False):
            if not (skeleton := self._skeletons.get(key)):
                skeleton = self._skeleton(rows[len(skeletons)], *key[1:])
                self._skeletons.put(key, skeleton, len(skeleton.format))
            budget.spend(skeleton.cost)
            skeletons.append(skeleton)
        return skeletons

    def _skeleton(
        self, row: Array, request: _Request, label: int, decision: int, decided_by: int, band: int
    ) -> _Skeleton:
        answer: dict[str, Any] = {"model": request.model} if request.model else {}
        answer |= self._verdict(label, decision, band, self._outputs)
        if self._card:
            answer["score"] = SLOT
        if self._policy:
            answer["decided_by"] = DECIDED_BY[decided_by]
        if self._rules:
            answer["rules"] = SLOT
        output = label if self._positive is None else self._positive
        explanation, cost = self._path_members(row, request.parts, output)
        if "reasons" in request.parts:
            explanation["reasons"] = [msgspec.Raw(bytes(SLOT) * request.n_reasons)]
        if "contributions" in request.parts:
            explanation["contributions"] = self._contributions(output, self._first_amount + request.n_reasons)
        if "counterfactual" in request.parts:
            explanation["counterfactual"] = SLOT
        if explanation:
            answer["explanation"] = explanation
        text = format_string(answer | {"warnings": SLOT})
        return _Skeleton(text, answer.get("decision"), cost)

    def _matches_of(self, truths: bytes) -> _Matches:
        ids = [rule.id for rule, truth in zip(self._rules, truths, strict=True) if truth == TRUE]
        return _Matches(to_json(ids), UNKNOWN in compress(truths, self._explainer.rulebook.must_be_known))

    def _bands(self, batch: BatchResult) -> Iterable[int]:
        """Return how many of the grades' lower bounds each row's risk reaches."""
        if not self._grades.names:
            return repeat(0)
        return list(self._grades.bands(batch.outputs[:, self._positive]).tolist())

    def _verdict(self, label: int, decision: int, band: int, outputs: Sequence[Any]) -> dict[str, Any]:
        """Return the members of an answer that say what the model concluded."""
        if not self._target.classes:
            return {"prediction": outputs[0]}
        probabilities = dict(zip(self._explainer.class_keys, outputs, strict=True))
        verdict: dict[str, Any] = {"prediction": self._target.classes[label], "probabilities": probabilities}
        if self._positive is not None:
            verdict["risk"] = outputs[self._positive]
            if self._policy:
                verdict["decision"] = DECISIONS[decision]
            if self._grades.names:
                verdict["grade"] = self._grades.by_band[band]
        return verdict

    def _path_members(self, row: Array, parts: frozenset[str], output: int) -> tuple[dict[str, Any], int]:
        """Return the members of an explanation that follow from the row's paths, and their cost in steps."""
        members: dict[str, Any] = {}
        if self._card:
            if "rule" in parts:
                members["rule"] = SLOT
            if not parts.isdisjoint(_POINTS_PARTS):
                members.update(base_points=self._card.base_points, points=[SLOT])
            return members, 0
        if parts.isdisjoint(("rule", "paths")):
            return members, 0
        paths, cost = self._explainer.paths, 0
        taken = paths.of(row, MAX_PATHS if "paths" in parts else 1)
        if "rule" in parts:
            members["rule"] = paths.rule(taken)
        if "paths" in parts:
            members["paths"], cost = paths.listed(taken, output)
        if "paths" in parts and taken.omitted_weight:
            members["omitted_weight"] = taken.omitted_weight
        if summary := self._explainer.summary:
            members.update(approximate=True, fidelity=float(summary.fidelity))
        return members, cost

    def _contributions_template(self, output: int, first: int) -> msgspec.Raw:
        predictor = self._explainer.predictor
        is_boosted = predictor.link in ("logit", "softmax")
        contributions = {
            "base": expected_value(predictor.packed, output),
            "scale": "log_odds" if is_boosted else "probability" if self._target.classes else "value",
            "features": {c.name: placeholder(index) for index, c in enumerate(self._inputs, first)},
        }
        return msgspec.Raw(to_json(contributions))

    def _warnings(self, rows: Array, batch: BatchResult, matches: list[_Matches]) -> list[bytes]:
        texts = [b"[]"] * len(rows)
        warned = set(batch.unfamiliar.nonzero()[0].tolist())
        if matches:
            warned.update(compress(range(len(rows)), map(_is_warned, matches)))
        for i in warned:
            texts[i] = to_json(self._explainer.warnings(rows[i], batch, i))
        return texts

    def _counterfactual(
        self, record: Record, row: list[float], label: int, decision: int, budget: Budget
    ) -> bytes:
        def is_goal(changed: list[float]) -> bool:
            batch = self._explainer.examine(np.array([changed]), rules=False)
            return bool(batch.decisions[0] == APPROVE if self._policy else batch.labels[0] != label)

        search, is_advice = self._explainer.counterfactuals, bool(self._policy) or label == self._positive
        changed = (
            row if self._policy and decision == APPROVE else search.find(row, is_goal, is_advice, budget)
        )
        if changed is None:
            return b"null"
        changes = [
            {"feature": column.name, "from": value_as_read(column, old, record), "to": decode(column, new)}
            for column, old, new in zip(self._inputs, row, changed, strict=False)
            if old != new and not math.isnan(old)
        ]
        batch = self._explainer.examine(np.array([changed]))
        verdict = self._verdict(batch.labels.item(), batch.decisions.item(), 0, batch.outputs[0].tolist())
        shown = {key: verdict.get(key) for key in ("prediction", "risk", "decision")}
        return to_json({"changes": changes} | shown | ({"score": batch.scores.item()} if self._card else {}))


def warm_up() -> None:
    """Load or compile the kernels that answers need, on a stump that is built without the learner."""
    nodes, counts = np.zeros(3, NODE), np.array([[1.0, 1.0], [1.0, 0.0], [0.0, 1.0]])
    nodes["first_child"][0], nodes["n_children"][0], nodes["n_tests"][0] = 1, 2, 1
    nodes["samples"] = nodes["weight"] = counts.sum(axis=1)
    tests, cases = np.array([(0, 0, 0, 2)], TEST), np.array([(0, 0), (math.inf, 1)], CASE)
    tree = Tree(nodes, tests, cases, counts, counts, counts / nodes["weight"][:, None])
    column = Column(name="x", type="numeric", mutable=True, percentiles=[0, 1])
    target = Target(name="y", task="classification", classes=[0, 1], positive_class=1)
    policy = Policy(decline=0.5)
    predictor, rulebook = Predictor([tree]), Rulebook(TrainOptions(target="y", policy=policy), [column], [])
    profiles = build_profiles(predictor, [column], target)
    explainer = Explainer([column], target, predictor, policy, None, profiles, rulebook)
    options = ExplainOptions(explain=["paths", "reasons", "contributions", "counterfactual"])
    JsonWriter(explainer).write([{"x": 1}], options, Budget(MAX_STEPS))
    explainer.decide(np.ones((1, 1)), np.zeros(1))  # This runs the rules' kernel, and needs no parser.
    passes(predictor.packed, cutoffs_of(policy, 1), np.zeros(2))
