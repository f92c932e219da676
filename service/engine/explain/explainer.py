"""A model's explainer: the tables that its kernels read, and the calls that examine rows."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from service.engine.conditions.evaluator import UNKNOWN
from service.engine.data.column import Column, named_fields
from service.engine.data.sparse import Rows, SparseRows
from service.engine.data.target import Target
from service.engine.explain.batch import BatchResult, Decisions, in_chunks
from service.engine.explain.counterfactual import Counterfactuals
from service.engine.explain.examine import ModelTables, empty_result, examine
from service.engine.explain.moves import Mover
from service.engine.explain.overrides import apply_rules, rule_tables
from service.engine.explain.paths import Paths
from service.engine.explain.points import points_lost
from service.engine.explain.points_search import PointsSearch
from service.engine.explain.policy import cutoffs_of
from service.engine.explain.profiles import Profiles
from service.engine.explain.rulebook import Rulebook
from service.engine.explain.shap import preorder_layout
from service.engine.explain.tree_search import TreeSearch
from service.engine.explain.warnings import limits_of, warnings_of
from service.engine.explain.wording import Reasons
from service.engine.jit import Array, Bound
from service.engine.options import Policy
from service.engine.tree.nodes import Tree
from service.engine.tree.predictor import Predictor
from service.errors import Invalid

_CHUNK_VISITS = 1 << 20  # A thread takes a batch in chunks of a few milliseconds of work.


class Summary(NamedTuple):
    """A shallow tree fitted to an ensemble's outputs, and its R² against them."""

    tree: Tree
    fidelity: float


class Explainer:
    def __init__(
        self,
        columns: Sequence[Column],
        target: Target,
        predictor: Predictor,
        policy: Policy | None,
        summary: Summary | None,
        profiles: Profiles,
        rulebook: Rulebook,
        groups: Sequence[Sequence[str]] = (),
    ) -> None:
        self.columns, self.target, self.policy = columns, target, policy
        self.predictor, self.summary, self.rulebook = predictor, summary, rulebook
        self.inputs = named_fields(columns)
        self.class_keys = [label if isinstance(label, str) else json.dumps(label) for label in target.classes]
        packed, card = predictor.packed, predictor.scorecard
        visits = len(packed.roots) * packed.most_visits, len(packed.nodes)  # without contributions, and with
        self._chunk_rows = [_CHUNK_VISITS // (count + len(columns)) + 1 for count in visits]
        self.reasons = Reasons(columns, target, packed, profiles, groups, rulebook.rules)
        self._tables = ModelTables(
            limits_of(columns),
            self.reasons.tables,
            preorder_layout(packed, len(predictor.features)),
            predictor.n_outputs,
            cutoffs_of(policy, target.positive_index),
            len(rulebook.rules),
            int(card is not None),
            len(card.tables) if card else 0,
            points_lost(predictor),
        )
        self._examine = Bound(examine, packed, self._tables)
        self._apply_rules = Bound(
            apply_rules, rule_tables(rulebook, self.reasons.tables.codes, self._tables.cutoffs)
        )

    @cached_property
    def paths(self) -> Paths:
        """The paths go through the model's one tree, or through an ensemble's summary tree."""
        if not self.predictor.is_ensemble:
            return Paths(self.predictor, self.columns, self.class_keys)
        if self.summary is None:
            detail = "This ensemble has no summary tree. Ask for `reasons` or `contributions`."
            raise Invalid("no_summary_tree", detail, field="explain")
        return Paths(Predictor([self.summary.tree]), self.columns, self.class_keys)

    @cached_property
    def counterfactuals(self) -> Counterfactuals:
        card = self.predictor.scorecard
        if (self.predictor.is_ensemble and not card) or not self.class_keys:
            detail = (
                "A counterfactual needs a scorecard, or one tree that predicts classes. Ask for `reasons`."
            )
        elif not any(column.mutable for column in self.columns):
            detail = (
                "A counterfactual needs a feature that it may change. Revise the model with a `mutable` one."
            )
        else:
            limits, cutoffs = self._tables.limits, self._tables.cutoffs
            mover = Mover(self.columns, self.reasons.tables, limits, cutoffs.reviews_unfamiliar)
            search = (
                PointsSearch(card, self.predictor.packed, mover, cutoffs)
                if card
                else TreeSearch(self.predictor.trees[0], mover, cutoffs.positive, cutoffs.review)
            )
            return Counterfactuals(search, mover, limits, self.rulebook, self.examine)
        raise Invalid("no_counterfactual", detail, field="explain")

    def examine(
        self, rows: Rows, max_reasons: int = 0, contributions: bool = False, rules: bool = True
    ) -> BatchResult:
        """Return the numbers behind the answers to `rows`, which encode the rulebook's `fields`.

        One record is a batch of one. Without `rules`, the rows need only the model's inputs.
        """
        result = empty_result(len(rows), self._tables, max_reasons, contributions)
        size = self._chunk_rows[bool(max_reasons or contributions)]
        applies = rules and self._tables.n_rules > 0
        if rows.shape[1] < len(self.rulebook.fields if applies else self.columns):  # Kernels check no index.
            raise ValueError("The rows lack some of the model's fields.")
        # Trees that test items are deep, and a batch walks them ten times as fast as its rows do one by one.
        has_outputs = isinstance(rows, SparseRows) and not self._tables.n_scores
        if has_outputs:
            result.outputs[:] = self.predictor.outputs(rows)

        def fill(block: Array, part: BatchResult) -> None:
            self._examine(block, part, has_outputs)
            if applies:
                self._apply_rules(block, part)

        in_chunks(fill, rows, result, size)
        return result

    def decide(self, rows: Rows, risks: Array | None = None) -> Decisions:
        """Apply the policy to encoded rows. Any `risks`, such as those out of fold, replace the model's."""
        found = self.examine(rows)
        if risks is not None:
            found.outputs[:, self._tables.cutoffs.positive] = risks
            in_chunks(self._apply_rules, rows, found, self._chunk_rows[0])
        return Decisions(found.decisions, found.decided_by, found.truths)

    def warnings(self, row: Array, batch: BatchResult, i: int) -> list[dict[str, Any]]:
        """Return the warnings of a row, which was examined at position `i`."""
        found, book = warnings_of(self.inputs, row, batch.unfamiliar[i]), self.rulebook
        unknown = (
            np.flatnonzero((batch.truths[i] == UNKNOWN) & book.must_be_known).tolist() if book.rules else ()
        )
        return found + [book.unknown_warning(rule, row) for rule in unknown]
