"""A policy as expressions: the decision that its cut-offs, its rules and any warnings give, and the grade."""

import math
from collections.abc import Iterator

from service.engine.conditions.syntax import Expression, Junction, negated
from service.engine.explain.policy import Grades, cutoffs, reviews_unfamiliar
from service.engine.model import Model
from service.engine.options import Policy
from service.engine.report.export.branches import Branches
from service.engine.report.export.formula import Formula
from service.engine.report.export.syntax import NEVER, Name, Predicate, Syntax, Test, all_of, any_of, fails
from service.engine.tree.conditions import children_of
from service.engine.tree.nodes import FRACTIONAL
from service.engine.tree.packed import shares

_MOST_BRACKETS = 10  # in one expression. Before 3.46, SQLite's parser has a stack of 100.


def verdicts(model: Model, formula: Formula, syntax: Syntax, risk: Name) -> dict[str, str]:
    """Return expressions for the `decision`, the `grade` and `decided_by`, where the model has them."""
    policy = model.options.policy
    return {} if policy is None else _Verdicts(model, policy, formula, syntax).write(risk)


class _Verdicts:
    def __init__(self, model: Model, policy: Policy, formula: Formula, syntax: Syntax) -> None:
        self._model, self._policy, self._formula, self._syntax = model, policy, formula, syntax

    def write(self, risk: Name) -> dict[str, str]:
        syntax, formula, causes = self._syntax, self._formula, self._causes(risk)
        decisions = [(when, syntax.value(decision)) for when, decision, _ in causes]
        found = {"decision": formula.answered(syntax.choose(decisions, syntax.value("approve")))}
        if self._policy.grades:
            grades = Grades(self._policy)
            pairs = zip(grades.bounds.tolist(), grades.names, strict=True)
            choices = [(formula.reaches(risk, bound), syntax.value(grade)) for bound, grade in pairs]
            found["grade"] = syntax.choose(choices[::-1], syntax.value(None))
        if self._policy.rules:
            deciders = [(when, syntax.value(decider)) for when, _, decider in causes]
            found["decided_by"] = formula.answered(syntax.choose(deciders, syntax.value("cutoff")))
        return found

    def _causes(self, risk: Name) -> list[tuple[Predicate, str, str]]:
        """List what can decide, each with its decision and its name. The first that holds is taken."""
        review, decline = cutoffs(self._policy)
        approves = self._matches("approve")

        def by_cutoff(bound: float) -> Predicate:
            reached = self._formula.reaches(risk, bound) if bound < math.inf else NEVER
            return all_of([reached, fails(approves)]) if approves else reached

        return [
            (self._matches("decline") or NEVER, "decline", "rule"),
            (by_cutoff(decline), "decline", "cutoff"),
            (self._matches("review") or NEVER, "review", "rule"),
            (by_cutoff(review) if review < decline else NEVER, "review", "cutoff"),
            (any_of([self._is_unfamiliar(), self._is_unchecked()]), "review", "warning"),
            (approves or NEVER, "approve", "rule"),
        ]

    def _matches(self, then: str) -> Test | None:
        """Return the test that a rule of this kind is true, if the policy has any."""
        book, formula = self._model.rulebook, self._formula
        own = [when for rule, when in zip(book.rules, book.conditions, strict=True) if rule.then == then]
        return formula.flag(f"{then}_rule", any_of(map(self._is_true, own))) if own else None

    def _is_unchecked(self) -> Predicate:
        """Return the predicate that a rule which must be known is not false. A true one has decided first."""
        book, formula = self._model.rulebook, self._formula
        needed = [
            negated(when) for when, must in zip(book.conditions, book.must_be_known, strict=True) if must
        ]
        if not needed:
            return NEVER
        return fails(formula.flag("rules_passed", all_of(map(self._is_true, needed))))

    def _is_true(self, condition: Expression, depth: int = 0) -> Predicate:
        if not isinstance(condition, Junction):
            return self._formula.inputs.is_true(condition)
        if depth == _MOST_BRACKETS:
            return self._formula.flag("part", self._is_true(condition))
        join = all_of if condition.by == "and" else any_of
        return join(self._is_true(part, depth + 1) for part in condition.parts)

    def _is_unfamiliar(self) -> Predicate:
        """Return the predicate that a row raises a warning: on its paths, off them, or for being all null."""
        if not reviews_unfamiliar(self._policy):
            return NEVER
        syntax, formula, inputs = self._syntax, self._formula, self._formula.inputs
        nulls = (Test(inputs.names[at], "is null") for at in range(len(self._model.columns)))
        all_null = all_of(nulls) if formula.needs_all else NEVER
        anywhere = any_of([all_null, *map(inputs.is_warned_anywhere, formula.guarded)])
        faults = {at: inputs.is_unfamiliar(at) for at in self._model.predictor.features.tolist()}
        if self._model.predictor.scorecard:  # Every row meets every table's test.
            return any_of([anywhere, *faults.values()])
        terms = [term for tree in formula.trees for term in self._guard_terms(tree, tree.guards(faults))]
        if not terms:
            return anywhere
        has_any = formula.flag("odd", any_of(faults.values()))
        met = syntax.choose([(has_any, formula.sum("unfamiliar", terms, has_any))], syntax.value(0.0))
        return any_of([Test(syntax.define("unfamiliar", met), ">", 0.0), anywhere])

    def _guard_terms(self, branches: Branches, guards: dict[int, Predicate]) -> Iterator[str]:
        """Yield terms of which one is above zero if the row reaches a node and sets off its guard."""
        syntax, tree = self._syntax, branches.tree
        if branches.is_fractional == NEVER:
            if guards:
                yield syntax.tree(branches.lines(guards), [0.0] * len(tree.nodes) + [1.0])
            return
        parts = shares(tree)
        for node, guard in guards.items():
            path = [guard]
            while node:
                parent = int(tree.parents[node])
                fractional = branches.takes(parent, FRACTIONAL) if parts[node] else NEVER
                path.append(any_of([branches.takes(parent, node - children_of(tree, parent)[0]), fractional]))
                node = parent
            yield self._formula.indicator(all_of(path))
