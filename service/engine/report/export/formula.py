"""A model's answer as expressions. They keep the order of the predictor's arithmetic, so ties fall alike."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from service.engine.explain.policy import cutoffs, reviews_unfamiliar
from service.engine.explain.warnings import is_guarded
from service.engine.model import Model
from service.engine.report.cut_scores import last_bad_score, last_score_at
from service.engine.report.export.branches import Branches
from service.engine.report.export.inputs import Inputs
from service.engine.report.export.syntax import (
    ALWAYS,
    NEVER,
    Line,
    Name,
    Predicate,
    Syntax,
    Test,
    all_of,
    any_of,
    fails,
    not_exportable,
)
from service.engine.tree.conditions import children_of
from service.engine.tree.nodes import FRACTIONAL, STOP
from service.engine.tree.packed import Scale, shares
from service.errors import TooLarge

_MOST_TESTS = 500_000
_MOST_DEPTH = 200
_TERMS = 200  # of one sum. With `_MOST_DEPTH` this stays inside SQLite's expression depth of 1,000.
_LARGEST_EXPONENT = 700.0  # Databases raise an error where a power overflows or underflows.


class Formula:
    def __init__(self, model: Model, syntax: Syntax) -> None:
        _check_size(model)
        self._model, self._syntax = model, syntax
        book, reviews = model.rulebook, reviews_unfamiliar(model.options.policy)
        self.guarded = [at for at, column in enumerate(model.columns) if reviews and is_guarded(column)]
        used = {*model.predictor.features.tolist(), *self.guarded}
        used.update(at for at, column in enumerate(model.fields) if column.required)
        used.update(range(len(model.columns)) if self.needs_all else ())
        for rule, tests in zip(book.rules, book.tests, strict=True):
            used.update(test.feature for test in tests if rule.then != "watch")
        self.inputs = Inputs(syntax, model.fields, sorted(used))
        self.trees = [Branches(tree, self.inputs) for tree in model.predictor.trees]
        self.is_plain = not model.predictor.is_ensemble and self.trees[0].is_fractional == NEVER
        refused = self.inputs.are_refused()
        self._is_answered = ALWAYS if refused == NEVER else fails(self.flag("refused", refused))

    @cached_property
    def needs_all(self) -> bool:
        """Whether a record of nulls is sent to review for that alone, so that unused inputs matter too."""
        model, policy = self._model, self._model.options.policy
        if not reviews_unfamiliar(policy):
            return False
        found = model.explainer.examine(np.full((1, len(model.fields)), np.nan))
        may_pass = found.outputs[0, model.target.positive_index] < cutoffs(policy)[0]
        may_pass |= any(rule.then == "approve" for rule in model.rulebook.rules)
        return bool(may_pass and not found.unfamiliar[0, :-1].any())

    def answered(self, expression: str) -> str:
        """Wrap an expression so that it is null in a row that the model would refuse."""
        return self._when(self._is_answered, expression, self._syntax.value(None))

    def outputs(self) -> list[Name]:
        """Define each class's probability, or for regression the value."""
        predictor = self._model.predictor
        if predictor.scale:
            return self._scaled(predictor.scale)
        define, call, value = self._syntax.define, self._syntax.call, self._syntax.value
        one, scores = value(1.0), []
        for index, base in enumerate(predictor.base.tolist()):
            score = self._score(index)
            if predictor.link == "mean":
                score = call("/", score, value(float(len(self.trees))))
            scores.append(define("score", self.answered(call("+", value(base), score) if base else score)))
        if predictor.link == "logit":
            odds = self._exp(call("-", value(0.0), value(scores[0])))
            second = define("probability", call("/", one, call("+", one, odds)))
            return [define("probability", call("-", one, value(second))), second]
        if predictor.link == "softmax":
            top = value(define("top", call("max", *map(value, scores))))
            parts = [value(define("odds", self._exp(call("-", value(score), top)))) for score in scores]
            whole = value(define("odds", call("+", *parts)))
            return [define("probability", self.answered(call("/", part, whole))) for part in parts]
        if len(scores) == 1:
            return scores
        return [define("probability", self._when(Test(own, ">", 1.0), one, value(own))) for own in scores]

    @cached_property
    def points(self) -> Name:
        """Define a scorecard's whole points."""
        syntax, base = self._syntax, int(self._model.predictor.base[0])
        terms = [syntax.tree(own.lines(), own.tree.output[:, 0].astype(int).tolist()) for own in self.trees]
        return syntax.define("score", self.answered(self.sum("sum", [syntax.value(base), *terms])))

    def _scaled(self, scale: Scale) -> list[Name]:
        define, call, value = self._syntax.define, self._syntax.call, self._syntax.value
        doublings = call("/", call("-", value(self.points), value(scale.base_score)), value(scale.pdo))
        odds = call("*", value(scale.base_odds), call("pow", value(2.0), self._limited(doublings)))
        risk = define("probability", call("/", value(1.0), call("+", value(1.0), odds)))
        other = define("probability", call("-", value(1.0), value(risk)))
        return [other, risk] if scale.positive else [risk, other]

    def _exp(self, exponent: str) -> str:
        return self._syntax.call("exp", self._limited(exponent))

    def _limited(self, exponent: str) -> str:
        syntax, name = self._syntax, self._syntax.define("exponent", exponent)
        limits: list[tuple[Predicate, str]] = [
            (Test(name, ">", _LARGEST_EXPONENT), syntax.value(_LARGEST_EXPONENT)),
            (Test(name, "<", -_LARGEST_EXPONENT), syntax.value(-_LARGEST_EXPONENT)),
        ]
        return syntax.choose(limits, syntax.value(name))

    def _score(self, index: int) -> str:
        syntax, predictor = self._syntax, self._model.predictor
        is_softmax = predictor.link == "softmax"
        trees = self.trees[index :: len(predictor.base)] if is_softmax else self.trees
        outputs = [branches.tree.output[:, 0 if is_softmax else index].tolist() for branches in trees]
        pairs = list(zip(trees, outputs, strict=True))
        direct = self.sum("sum", [syntax.tree(self._lines[branches], output) for branches, output in pairs])
        if self._fractional == NEVER:
            return direct
        terms = [
            syntax.call("*", weight, syntax.value(output[node]))
            for branches, output in pairs
            for node, weight in self._ends[branches]
            if output[node]
        ]
        return self._when(self._fractional, self.sum("blend", terms, self._fractional), direct)

    @cached_property
    def _lines(self) -> dict[Branches, list[Line]]:
        return {branches: branches.lines() for branches in self.trees}

    @cached_property
    def _fractional(self) -> Predicate:
        fractional = any_of(branches.is_fractional for branches in self.trees)
        return NEVER if fractional == NEVER else self.flag("blends", fractional)

    @cached_property
    def _ends(self) -> dict[Branches, list[tuple[int, str]]]:
        return {branches: list(self._weighted_ends(branches)) for branches in self.trees}

    def _weighted_ends(self, branches: Branches) -> Iterator[tuple[int, str]]:
        """Yield the nodes where a row can end, breadth first, each with the share of the row that does."""
        syntax, parts = self._syntax, shares(branches.tree).tolist()
        zero, one = syntax.value(0.0), syntax.value(1.0)
        for node, weight in (queue := [(0, one)]):
            if branches.tree.is_leaf[node]:
                yield node, weight
            elif (stops := branches.takes(node, STOP)) != NEVER:
                yield node, syntax.call("*", weight, self.indicator(stops))
            for route, child in enumerate(children_of(branches.tree, node)):
                ways = [
                    (branches.takes(node, route), one),
                    (branches.takes(node, FRACTIONAL), syntax.value(parts[child])),
                ]
                share = syntax.choose(ways, zero)
                queue.append((child, syntax.reuse(syntax.call("*", weight, share) if node else share)))

    def sum(self, label: str, terms: Sequence[str], only: Predicate = ALWAYS) -> str:
        """Add the terms in order. A long sum is defined in parts, each of which starts from the last."""
        syntax, carried = self._syntax, list[str]()
        for start in range(0, len(terms), _TERMS):
            part = syntax.call("+", *carried, *terms[start : start + _TERMS])
            if start + _TERMS >= len(terms):
                return part
            carried = [syntax.value(syntax.define(label, self._when(only, part, syntax.value(0.0))))]
        return syntax.value(0.0)

    def prediction(self, outputs: Sequence[Name]) -> str:
        """Return the value, or the first class that no later one beats on probability or on expected cost."""
        syntax, costs, classes = self._syntax, self._model.predictor.costs, self._model.classes
        if not classes:
            return syntax.value(outputs[0])
        if card := self._model.predictor.scorecard:
            is_bad = Test(self.points, "<=", float(last_bad_score(card, self._model.predictor)))
            bad, good = (syntax.value(classes[at]) for at in (card.scale.positive, 1 - card.scale.positive))
            return self.answered(syntax.choose([(is_bad, bad)], good))
        if costs is not None:
            outputs = [self._expected_cost(outputs, column) for column in costs.T.tolist()]
        choices = []
        for at, own in enumerate(outputs[:-1]):
            wins = all_of(Test(own, ">=" if costs is None else "<=", other) for other in outputs[at + 1 :])
            choices.append((wins, syntax.value(classes[at])))
        return self.answered(syntax.choose(choices, syntax.value(classes[-1])))

    def _expected_cost(self, probabilities: Sequence[Name], costs: Sequence[float]) -> Name:
        syntax, pairs = self._syntax, zip(probabilities, costs, strict=True)
        terms = [syntax.call("*", syntax.value(share), syntax.value(cost)) for share, cost in pairs]
        return syntax.define("cost", syntax.call("+", *terms))

    def reaches(self, risk: Name, bound: float) -> Predicate:
        """Return the predicate that the risk is `bound` or more."""
        if card := self._model.predictor.scorecard:
            return Test(self.points, "<=", float(last_score_at(card, bound)))
        return Test(risk, ">=", bound)

    def flag(self, label: str, predicate: Predicate) -> Test:
        """Compute a predicate once, as 1 or 0, and return the test for 1."""
        return Test(self._syntax.define(label, self.indicator(predicate)), "=", 1.0)

    def indicator(self, predicate: Predicate) -> str:
        return self._syntax.choose([(predicate, self._syntax.value(1.0))], self._syntax.value(0.0))

    def _when(self, predicate: Predicate, then: str, otherwise: str) -> str:
        return then if predicate == ALWAYS else self._syntax.choose([(predicate, then)], otherwise)


def _check_size(model: Model) -> None:
    trees = model.predictor.trees
    fractional = [tree for tree in trees if tree.is_fractional.any()]
    if (depth := max((tree.depths.max() for tree in fractional), default=0)) > _MOST_DEPTH:
        detail = (
            f"This tree blends its branches for a missing value, and is {depth:,} deep. Databases and PMML "
            f"engines cannot nest a blend past {_MOST_DEPTH}. Train with a `max_depth`, or export `json`."
        )
        raise not_exportable(detail)
    width = trees[0].output.shape[1] if fractional or model.predictor.is_ensemble else 1
    tests = width * (model.n_nodes + sum(int(tree.depths[tree.is_leaf].sum()) for tree in fractional))
    if tests > _MOST_TESTS:
        detail = (
            f"This model would need {tests:,} tests in one statement, and the limit is {_MOST_TESTS:,}. "
            "Train fewer or smaller trees, or score a file instead."
        )
        raise TooLarge("not_exportable", detail, field="format")
