"""Say what an update moved, and why."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from service.engine.data.column import Column
from service.engine.data.notice import quoted
from service.engine.explain.policy import decision_of
from service.engine.jit import Array
from service.engine.learn.updating.grafting import subtree_mask
from service.engine.learn.updating.restructuring import Graft
from service.engine.model import Model
from service.engine.model.card import ModelChange
from service.engine.tree.estimates import observed
from service.engine.tree.nodes import Tree

_MOST_LEAVES = 64  # that are listed, of each kind
_NOTABLE = 0.05  # of the spread of the outputs


def figure(model: Model, value: float) -> str:
    return f"{value:.1%}" if model.classes else f"{value:,.4g}" if abs(value) < 1e4 else f"{value:,.0f}"


def measure(model: Model, output: int) -> str:
    if len(model.classes) > 2:
        return f"probability of {quoted(model.classes[output])}"
    return "risk" if model.classes else "estimate"


def keep_change(keep: float, is_chosen: bool, rows: int) -> ModelChange:
    if not is_chosen:
        why = "as was asked"
    elif keep == 1:
        why = "since on the whole the new rows bear the earlier version out"
    else:
        why = "since the new outcomes differ from those expected by more than chance explains"
    counted = {0.0: "no longer count", 1.0: "count in full"}.get(keep, f"count {keep:.0%} as much as before")
    return ModelChange(kind="keep", after=keep, rows=rows, detail=f"The earlier rows {counted}, {why}.")


@dataclass(frozen=True, eq=False)
class TreeChanges:
    model: Model  # the earlier version
    columns: Sequence[Column]
    tree: Tree
    origins: Array  # each node's number in the earlier tree, or -1
    seen: Tree  # the earlier tree, with the counts of the new rows

    def all(self, grafts: Mapping[int, Graft], is_held: Array, was_reset: Array) -> list[ModelChange]:
        """`is_held` marks nodes of the new tree, and `was_reset` those of the old."""
        places = {origin: node for node, origin in enumerate(self.origins.tolist())}
        shapes = [self._graft(places[origin], graft) for origin, graft in sorted(grafts.items())]
        is_same = self.tree.is_leaf & (self.origins >= 0) & ~np.isin(self.origins, list(grafts))
        held = map(self._held, np.flatnonzero(is_held)[:_MOST_LEAVES].tolist())
        return [*shapes, *self._rates(np.flatnonzero(is_same & ~is_held), was_reset), *held]

    def _rows(self, node: int) -> int:
        origin = self.origins[node]
        tree, at = (self.tree, node) if origin < 0 else (self.seen, origin)
        return round(float(tree.nodes["samples"][at]))

    def _inputs(self, tree: Tree, node: int) -> list[str]:
        features = tree.tests["feature"][tree.nodes["first_test"][subtree_mask(tree, node) & ~tree.is_leaf]]
        return [self.columns[feature].name for feature in dict.fromkeys(features.tolist())]

    def _graft(self, node: int, graft: Graft) -> ModelChange:
        old, origin = self.seen, self.origins[node]
        was, now = self._inputs(old, origin), self._inputs(self.tree, node)
        before, after = (
            int((subtree_mask(own, at) & own.is_leaf).sum()) for own, at in ((old, origin), (self.tree, node))
        )
        z = f"{graft.z:.1f} standard errors"
        kind: Any = "pruned" if not now else "regrown" if was else "split"
        why = {
            "regrown": f"on new rows that it had not seen, that was better by {z}",
            "split": f"the new rows show a pattern within the leaves, and here its two sides differ by {z}",
            "pruned": f"the difference between its leaves is gone from the new rows, by {z}",
            "merged": "its two leaves differ little, and a better split needed the room",
        }[graft.kind]
        what = {
            "regrown": f"was regrown, from {before} leaves on {_named(was)} to {after} on {_named(now)}",
            "split": f"was split into {after} leaves on {_named(now)}",
            "pruned": f"no longer splits on {_named(was)}",
        }[kind]
        fields: dict[str, Any] = {
            "before": before,
            "after": after,
            "rows": self._rows(node),
            "feature": (now or was)[0],
        }
        return ModelChange(kind=kind, node=node, detail=f"Node {node} {what}: {why}.", **fields)

    def _rates(self, leaves: Array, was_reset: Array) -> Iterator[ModelChange]:
        """List the leaves that moved notably or changed their answer, those that matter most first."""
        old, tree = self.model.predictor.trees[0], self.tree
        before, after = old.output[self.origins[leaves]], tree.output[leaves]
        moves = np.abs(after - before).max(axis=1)
        weight = old.nodes["weight"] * old.is_leaf
        spread = np.sqrt(np.average((old.output - old.output[0]) ** 2, 0, weight).max())
        answers = list(zip(self._answers(before), self._answers(after), strict=True))
        turned = np.array([was != now for was, now in answers], np.bool_)
        order = np.lexsort((-moves * tree.nodes["weight"][leaves], ~turned))
        means = observed(self.seen)
        for at in order[(turned | (moves > _NOTABLE * spread))[order]][:_MOST_LEAVES].tolist():
            node, output = int(leaves[at]), self.model.target.positive_index
            output = int(np.abs(after[at] - before[at]).argmax()) if output is None else output
            was, now, origin = float(before[at, output]), float(after[at, output]), self.origins[node]
            detail = f"{self._moved(node, output, was, now)}: "
            if rows := self._rows(node):
                detail += f"its {rows:,} new rows show {figure(self.model, means[origin, output])}"
                if was_reset[origin]:
                    detail += ", which is so far off that its earlier rows were set aside"
            else:
                detail += "it has no new rows, and `monotone` ties it to leaves that have"
            detail += ". Its answer goes from {} to {}.".format(*answers[at]) if turned[at] else "."
            yield ModelChange(kind="rate", node=node, before=was, after=now, rows=rows, detail=detail)

    def _answers(self, outputs: Array) -> list[str]:
        model, positive = self.model, self.model.target.positive_index
        if model.options.policy and positive is not None:
            return [decision_of(model.options.policy, risk) for risk in outputs[:, positive].tolist()]
        if not model.classes or not len(outputs):
            return [""] * len(outputs)
        return [quoted(model.classes[label]) for label in model.predictor.labels(outputs).tolist()]

    def _moved(self, node: int, output: int, was: float, now: float) -> str:
        way, ends = "rose" if now > was else "fell", [figure(self.model, own) for own in (was, now)]
        return f"The {measure(self.model, output)} of leaf {node} {way} from {ends[0]} to {ends[1]}"

    def _held(self, node: int) -> ModelChange:
        output, origin = self.model.target.positive_index or 0, self.origins[node]
        now = float(self.tree.output[node, output])
        was = None if origin < 0 else float(self.model.predictor.trees[0].output[origin, output])
        what = f"The risk of leaf {node} is held at {now:.1%}"
        if was is not None and now > was:
            what = self._moved(node, output, was, now)
        why = (
            "it has applicants of a kind that is mostly absent or has no outcome, so it may rise but not fall"
        )
        return ModelChange(
            kind="held", node=node, before=was, after=now, rows=self._rows(node), detail=f"{what}: {why}."
        )


def _named(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(f"`{name}`" for name in names[:5]) + more
