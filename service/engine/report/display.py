"""The tree that people read: a model's own, or the summary tree that stands for an ensemble."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from service.engine.data.sample import Sample
from service.engine.explain.policy import decision_of
from service.engine.explain.rules import describe
from service.engine.explain.schemas import Decision
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import StoredCounts
from service.engine.options import Label
from service.engine.tree.conditions import Condition, Conditions, children_of, entry_condition
from service.engine.tree.counts import recounted
from service.engine.tree.nodes import Tree
from service.errors import Invalid, TooLarge


@dataclass(frozen=True, eq=False)
class DisplayTree:
    model: Model

    @property
    def fidelity(self) -> float | None:
        """Only a summary tree has one."""
        return self.model.summary.fidelity if self.model.summary else None

    @cached_property
    def tree(self) -> Tree:
        """With an output for each class, and counts by class."""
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
        """The training rows with their real outcomes."""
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
        """For a record that raises no warning."""
        policy, risk = self.model.options.policy, self.risk(node)
        return None if policy is None or risk is None else decision_of(policy, risk)

    def condition(self, node: int) -> str:
        """What leads to a node from its parent."""
        return self.step(dict([self.entry(node)] if node else []))

    def entry(self, node: int) -> tuple[int, Condition]:
        """Where no training row was null, the side that nulls would take is not worth a clause."""
        feature, condition = entry_condition(self.tree, node)
        is_moot = not self.model.columns[feature].missing_rate and (condition.has_range or condition.accepted)
        return feature, replace(condition, missing=False) if is_moot else condition

    def step(self, conditions: Conditions) -> str:
        """One feature's condition, which alone needs no brackets."""
        text = describe(conditions, self.model.columns)
        is_bracketed = any(
            own.has_range + bool(own.accepted) + own.missing > 1 for own in conditions.values()
        )
        return text[1:-1] if is_bracketed else text

    def nodes(self, max_depth: int | None, most: int) -> list[int]:
        """Depth first, down to `max_depth`."""
        depths = self.tree.depths
        limit = depths.max() if max_depth is None else max_depth
        if (count := np.count_nonzero(depths <= limit)) > most:
            fits = np.searchsorted(np.cumsum(np.bincount(depths)), most, "right") - 1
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
