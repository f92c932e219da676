"""Decide which subtrees an update regrows, splits or prunes. Each needs significant evidence.

As in a Hoeffding tree (Domingos and Hulten 2000), a rival is grown beside a subtree, and takes its place only
once it is better by more than chance explains.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from service.engine.jit import Array
from service.engine.learn.updating.grafting import subtree_mask
from service.engine.learn.updating.proposals import Proposer
from service.engine.learn.updating.rates import shifted
from service.engine.learn.updating.statistics import Gain, gain_of, node_means, summed_upward
from service.engine.tree.nodes import Tree
from service.engine.tree.routing import end_nodes

# The evidence that each change needs, in standard errors.
_REGROW_Z = 2.33
_PRUNE_Z, _CHANCE_Z = 3.0, 2.0  # A difference must fall by the first, and to within the second.
_POOLED_Z, _AGREEING_Z, _CLEAR_Z = 2.33, 1.65, 3.0  # for splitting leaves

_FEW_SUBTREES, _MOST_SUBTREES = 3, 7  # that get a rival: while the rates are steady, and once they are not
_FEW_LEAVES, _MOST_LEAVES = 5, 20  # that get one: in a tree with no leaf to spare, and at most
_LEAST_GAIN = 0.4  # of a taught split, in rows' worth of error
_NEARLY = 0.75  # Smaller grafts win if together they gain this share of what a larger one does.
_FEWEST_ROWS = 20


class Graft(NamedTuple):
    kind: Literal["regrown", "split", "pruned", "merged"]
    subtree: Tree | None  # None to make the node a leaf
    gain: float  # the fall in the squared error of the new rows
    z: float  # the evidence for it, in standard errors


class RoutedRows(NamedTuple):
    """The new rows. Each array is (rows,) or (outputs, rows), but `values` is (rows, inputs)."""

    values: Array
    ends: Array  # in the old tree
    y: Array
    weight: Array  # in rows; 0 for one that is held out, or that was censored
    is_judging: Array
    soft_labels: Array | None  # the teacher's outputs, moved to agree with the tree's in each leaf


@dataclass(frozen=True, eq=False)
class Restructuring:
    old: Tree
    refreshed: Tree  # with the new rows in its counts and outputs
    standing: Array  # (nodes, outputs) refreshed without the judging rows
    new: RoutedRows
    is_fixed: Array  # (nodes,)
    is_steady: bool  # whether the new rows bear out all its rates
    proposer: Proposer

    def grafts(self) -> dict[int, Graft]:
        rivals = {node: self._rival(node) for node in self._promising()}
        # A taught leaf's single split has a test of its own, on all the rows.
        fewest = np.where(self.old.is_leaf & (self.new.soft_labels is not None), 3, 2)
        gains = self._best_of(
            {at: self._judged(at, own) for at, own in rivals.items() if own.n_leaves >= fewest[at]}
        )
        grafts = {
            node: Graft(
                "regrown", rivals[node], own.amount / self.new.is_judging.mean(), own.amount / own.error
            )
            for node, own in gains.items()
        }
        if self.new.soft_labels is not None:
            grafts |= self._splits(rivals, ~subtree_mask(self.old, list(grafts)))
        for node, z in self._obsolete().items():
            if not subtree_mask(self.old, list(grafts))[subtree_mask(self.old, node)].any():
                grafts[node] = Graft("pruned", None, 0, z)
        return self._within_limit(grafts)

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        """Each node's rows, their means, and a row's squared error about those."""
        centre = self.old.output[0]
        centred = self.new.y - centre[:, None]
        rows, means = node_means(
            self.old, self.new.ends, self.new.weight, np.vstack([centred, (centred**2).sum(axis=0)])
        )
        noise = means[:, -1] - (means[:, :-1] ** 2).sum(axis=1)
        noise = (rows * noise + noise[0]) / (rows + 1)  # A leaf whose few rows agree is not free of noise.
        return rows, means[:, :-1] + centre, np.maximum(noise, 1e-300)

    @cached_property
    def _n_leaves(self) -> Array:
        return summed_upward(self.old, self.old.is_leaf[:, None])[:, 0]

    @property
    def _spare(self) -> float:
        return float(max(self.proposer.most_leaves - self.old.n_leaves, 0))

    def _promising(self) -> list[int]:
        """Return the nodes in which the teacher varies most within leaves, or else the largest."""
        tree, (rows, _, noise) = self.old, self._moments
        promise = rows
        if self.new.soft_labels is not None:
            left = ((self.new.soft_labels - self.standing[self.new.ends].T) ** 2).sum(axis=0, keepdims=True)
            promise = rows * node_means(tree, self.new.ends, self.new.weight, left)[1][:, 0] / noise
        is_open = ~self.is_fixed & (rows >= _FEWEST_ROWS) & (promise > 2 * _LEAST_GAIN)
        order = np.argsort(-promise, kind="stable")
        order = order[(is_open & (tree.depths < self.proposer.most_depth))[order]]
        inner, leaves = order[~tree.is_leaf[order]].tolist(), order[tree.is_leaf[order]].tolist()
        most_leaves = int(min(self._spare + _FEW_LEAVES, _MOST_LEAVES))
        return [*inner[: _FEW_SUBTREES if self.is_steady else _MOST_SUBTREES], *leaves[:most_leaves]]

    def _rival(self, node: int) -> Tree:
        """It may have the node's leaves, and a share of those that the tree has to spare."""
        rows, _, noise = self._moments
        leaves = max(self._n_leaves[node] + np.floor(self._spare * rows[node] / rows[0]), 2)
        depth = self.old.depths[node]
        weight = self.new.weight * subtree_mask(self.old, node)[self.new.ends]
        if self.new.soft_labels is None:
            return self.proposer.from_labels((weight > 0) & ~self.new.is_judging, depth, leaves)
        least_gain = _LEAST_GAIN * noise[node] / len(self.new.y)
        return self.proposer.from_teacher(self.new.soft_labels[-1], weight, depth, leaves, least_gain)

    def _rows_in(self, node: int, among: Array) -> tuple[Array, Array]:
        rows = np.flatnonzero(subtree_mask(self.old, node)[self.new.ends] & among)
        return rows, self.new.values.T.take(rows, axis=1).T

    def _judged(self, node: int, rival: Tree) -> Gain:
        rows, values = self._rows_in(node, self.new.is_judging)
        before, after = self.standing[self.new.ends[rows]].T, rival.output[end_nodes(rival, values)].T
        return gain_of(before, after, self.new.y[:, rows], self.new.weight[rows])

    def _best_of(self, gains: dict[int, Gain]) -> dict[int, Gain]:
        """Keep a significant gain unless smaller grafts below it achieve nearly as much."""
        chosen: dict[int, Gain] = {}
        for node in sorted(gains, reverse=True):
            if (sure := gains[node].beyond(_REGROW_Z)) > 0:
                is_below = subtree_mask(self.old, node)
                if _NEARLY * sure > sum(own.beyond(_REGROW_Z) for at, own in chosen.items() if is_below[at]):
                    chosen = {at: own for at, own in chosen.items() if not is_below[at]} | {node: gains[node]}
        return chosen

    def _splits(self, rivals: dict[int, Tree], is_left: Array) -> dict[int, Graft]:
        """Split leaves in two. One leaf seldom has the rows to prove a split, so the evidence is pooled: the
        judging rows must confirm what the teacher sees within the leaves, and then a leaf's own rows need
        only agree. Splits that are clear by themselves are set aside first, or one would vouch for all."""
        splits: dict[int, Graft] = {}
        if not self._teacher_knows_more(is_left):
            return splits
        for leaf, rival in rivals.items():
            if self.old.is_leaf[leaf] and is_left[leaf] and rival.n_leaves > 1:
                splits |= self._first_split(leaf, rival)
        clear = {leaf: own for leaf, own in splits.items() if own.z >= _CLEAR_Z}
        return splits if self._teacher_knows_more(is_left & ~subtree_mask(self.old, list(clear))) else clear

    def _teacher_knows_more(self, nodes: Array) -> bool:
        assert self.new.soft_labels is not None
        rows = np.flatnonzero(self.new.is_judging & nodes[self.new.ends])
        before = self.standing[self.new.ends[rows]].T
        nudged = before + (self.new.soft_labels[:, rows] - before) / 100
        return gain_of(before, nudged, self.new.y[:, rows], self.new.weight[rows]).beyond(_POOLED_Z) > 0

    def _first_split(self, leaf: int, rival: Tree) -> dict[int, Graft]:
        """Take the rival's first split alone, if the real outcomes of its two sides differ as it expects."""
        stump = rival.collapsed(np.arange(len(rival.nodes)) > 0)
        rows, values = self._rows_in(leaf, self.new.weight > 0)
        sizes, means = node_means(stump, end_nodes(stump, values), self.new.weight[rows], self.new.y[:, rows])
        expected, found = stump.output[2] - stump.output[1], means[2] - means[1]
        size, length = sizes[1] * sizes[2] / sizes[0], expected @ expected
        error = np.sqrt(size * length * self._moments[2][leaf])
        z = size * (expected @ found) / (error or 1)
        return {leaf: Graft("split", stump, size * min(length, found @ found), z)} if z >= _AGREEING_Z else {}

    def _obsolete(self) -> dict[int, float]:
        """Return the nodes whose leaves once differed, significantly no longer do, and now answer alike.

        A fall in the overall rate narrows every difference between rates. That is no reason to prune, so the
        difference must also fall short of what the old outputs would show at the new overall rate.
        """
        tree, now, (rows, means, _) = self.old, self.refreshed, self._moments
        old_mean = summed_upward(tree, tree.output * rows[:, None])[0] / (rows[0] or 1)
        at_new_rate = shifted(tree.output.T, old_mean[:, None], means[:1].T).T
        (fall, left), (fall_at_new_rate, _) = map(self._fall_and_remainder, (tree.output, at_new_rate))
        fall, freedom = np.minimum(fall, fall_at_new_rate), self._n_leaves - 1
        spread = self._between_leaves(now.output, now.output, now.nodes["samples"])
        is_flat = (left <= _CHANCE_Z) & (spread <= freedom + _CHANCE_Z * np.sqrt(2 * freedom))
        is_obsolete = ~tree.is_leaf & ~self.is_fixed & is_flat & (fall > _PRUNE_Z)
        return {node: fall[node] for node in np.flatnonzero(is_obsolete).tolist()}

    def _fall_and_remainder(self, outputs: Array) -> tuple[Array, Array]:
        """Compare the differences between each node's leaves in `outputs` with those in the new rows.

        Return how much of them is gone, and how much is left, both in standard errors.
        """
        rows, means, _ = self._moments
        expected, found = (self._between_leaves(outputs, own, rows) for own in (outputs, means))
        error = np.sqrt(expected) + 1e-150
        with_old_rows = error * np.sqrt(1 + rows / np.maximum(self.old.nodes["samples"], 1))
        return (expected - found) / with_old_rows, found / error

    def _between_leaves(self, first: Array, second: Array, sizes: Array) -> Array:
        """Return each node's sum of products of two sets of outputs (nodes, outputs) about their means, over
        its leaves of these `sizes`. It is in units of a row's noise, and never below 0."""
        first, second = first - self.old.output[0], second - self.old.output[0]
        table = np.column_stack([(first * second).sum(axis=1), first, second]) * sizes[:, None]
        products, sums = np.split(summed_upward(self.old, table), [1], axis=1)
        of_means = np.multiply(*np.split(sums, 2, axis=1)).sum(axis=1) / np.maximum(sizes, 1e-300)
        return np.asarray(np.maximum(products[:, 0] - of_means, 0) / self._moments[2])

    def _within_limit(self, grafts: dict[int, Graft]) -> dict[int, Graft]:
        """Where the tree has no leaf to spare, a graft displaces splits that are worth far less, or waits."""
        tree, now, rows = self.old, self.refreshed, self._moments[0]
        added = {
            at: (own.subtree.n_leaves if own.subtree else 1) - self._n_leaves[at]
            for at, own in grafts.items()
        }
        spare = self._spare
        if sum(added.values()) <= spare:
            return grafts
        is_taken = subtree_mask(tree, list(grafts))
        twigs = np.flatnonzero((self._n_leaves == 2) & ~self.is_fixed)
        first = tree.nodes["first_child"][twigs]
        apart = ((now.output[first] - now.output[first + 1]) ** 2).sum(axis=1)
        worth = apart * rows[first] * rows[first + 1] / np.maximum(rows[twigs], 1e-300)
        free = ~is_taken[first] & ~is_taken[first + 1]
        weakest = sorted(zip(worth[free].tolist(), twigs[free].tolist(), strict=True))
        chosen: dict[int, Graft] = {}
        for node in sorted(grafts, key=lambda at: (added[at] > 0, -grafts[at].gain)):
            needed = int(max(added[node] - spare, 0))
            lost, gain = sum(own for own, _ in weakest[:needed]), grafts[node].gain
            if needed and (needed > len(weakest) or 2 * lost > gain):
                continue
            chosen |= {node: grafts[node]} | {
                twig: Graft("merged", None, 0, 0) for _, twig in weakest[:needed]
            }
            spare, weakest = spare + needed - added[node], weakest[needed:]
        return chosen
