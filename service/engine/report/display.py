"""The display tree, which people read: a model's own, or the summary tree that stands for an ensemble."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from service.engine.data.column import Column
from service.engine.data.sample import Sample
from service.engine.explain.policy import decision_of
from service.engine.explain.rules import clauses_of
from service.engine.explain.schemas import Decision
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import StoredCounts
from service.engine.options import Label
from service.engine.tree.conditions import Condition, Conditions, children_of, entry_condition
from service.engine.tree.counts import recounted
from service.engine.tree.nodes import Tree
from service.engine.tree.scorecard import PointsTable, Scorecard
from service.errors import Invalid, TooLarge


@dataclass(frozen=True, eq=False)
class DisplayTree:
    model: Model

    @property
    def fidelity(self) -> float | None:
        """Return a summary tree's R² against its ensemble, or None for a model's own tree."""
        return self.model.summary.fidelity if self.model.summary else None

    @cached_property
    def tree(self) -> Tree:
        """Return the tree, with an output and a count for each class even if it is a summary."""
        if not self.model.predictor.is_ensemble:
            return self.model.predictor.trees[0]
        if self.model.summary is None:
            detail = "This ensemble has no summary tree to show. Export it as `json`, `sql` or `pmml`."
            raise Invalid("no_summary_tree", detail)
        tree, positive = self.model.summary.tree, self.model.target.positive_index
        output = tree.output
        if positive is not None and output.shape[1] == 1:
            output = np.where(np.arange(2) == positive, output, 1 - output)
        return replace(tree, output=output, counts=np.zeros((len(output), len(self.model.classes))))

    @cached_property
    def training(self) -> StoredCounts | None:
        """Return the training rows' counts by node, with their real outcomes."""
        if not self.model.predictor.is_ensemble:
            return counts_of(self.tree)
        return self.model.evaluation.summary_nodes if self.model.evaluation else None

    def count(self, sample: Sample) -> StoredCounts:
        return counts_of(recounted(self.tree, sample))

    @cached_property
    def labels(self) -> Array:
        return self.model.predictor.labels(self.tree.output)

    def prediction(self, node: int) -> Label:
        classes = self.model.target.classes
        return classes[self.labels[node]] if classes else float(self.tree.output[node, 0])

    def risk(self, node: int) -> float | None:
        positive = self.model.target.positive_index
        return None if positive is None else float(self.tree.output.item(node, positive))

    def decision(self, node: int) -> Decision | None:
        """Return the node's decision for a record that raises no warning and matches no rule."""
        policy, risk = self.model.options.policy, self.risk(node)
        return None if policy is None or risk is None else decision_of(policy, risk)

    def condition(self, node: int) -> str:
        """Return the text of the step from a node's parent to it."""
        return " or ".join(self.clauses(dict([self.entry(node)] if node else [])))

    def entry(self, node: int) -> tuple[int, Condition]:
        """Return the step to a node. It leaves out the side that nulls take if no training row was null."""
        feature, condition = entry_condition(self.tree, node)
        is_moot = not self.model.columns[feature].missing_rate and (condition.has_range or condition.accepted)
        return feature, replace(condition, missing=False) if is_moot else condition

    def clauses(self, step: Conditions) -> list[str]:
        """Return the alternatives of a step's one condition. The root's empty step has only `true`."""
        columns = self.model.columns
        return [text for at, condition in step.items() for text in clauses_of(condition, columns[at])] or [
            "true"
        ]

    def depth_that_fits(self, most: int) -> int:
        """Return the greatest depth down to which there are at most so many nodes."""
        return int(np.searchsorted(np.cumsum(np.bincount(self.tree.depths)), most, "right")) - 1

    def nodes(self, max_depth: int | None, most: int) -> list[int]:
        """List the nodes depth first, down to `max_depth`. Raise if there are more than `most`."""
        depths = self.tree.depths
        limit = depths.max() if max_depth is None else max_depth
        if (count := np.count_nonzero(depths <= limit)) > most:
            fits = self.depth_that_fits(most)
            detail = (
                f"That is {count:,} nodes, and the limit is {most:,}. Ask for `max_depth` {fits} or less."
            )
            raise TooLarge("too_many_nodes", detail, field="max_depth")
        order, stack = [], [0]
        while stack:
            order.append(node := stack.pop())
            stack.extend(reversed(children_of(self.tree, node)) if depths[node] < limit else ())
        return order


def counts_of(tree: Tree) -> StoredCounts:
    samples, weight = (tree.nodes[field].tolist() for field in ("samples", "weight"))
    return StoredCounts(samples=samples, weight=weight, totals=tree.totals.tolist())


def bin_text(condition: Condition, column: Column) -> str:
    return " or ".join(clauses_of(condition, column))


def bin_counts(card: Scorecard, sample: Sample) -> list[StoredCounts]:
    """Count a sample's rows of each class in every table."""
    trees = (replace(table.tree, counts=np.zeros((len(table.tree.nodes), 2))) for table in card.tables)
    return [counts_of(recounted(tree, sample)) for tree in trees]


def training_counts(table: PointsTable) -> StoredCounts:
    """Return the table's own counts by class. Its tree keeps only the second class's weight."""
    weight, second = table.tree.nodes["weight"], table.tree.totals[:, 0]
    return counts_of(replace(table.tree, totals=np.column_stack([np.maximum(weight - second, 0), second])))
