"""Compile the kernels that answering needs, before the first request waits for them."""

import math

import numpy as np

from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.explain.answers import ExplainOptions
from service.engine.explain.budget import MAX_STEPS, Budget
from service.engine.explain.explainer import Explainer
from service.engine.explain.profiles import build_profiles
from service.engine.explain.writer import Writer
from service.engine.options import Policy
from service.engine.tree.nodes import CASE, NODE, TEST, Tree
from service.engine.tree.predictor import Predictor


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
    writer = Writer(Explainer([column], target, predictor, policy, None, profiles), [column], target, policy)
    options = ExplainOptions(explain=["paths", "reasons", "contributions", "counterfactual"])
    writer.write([{"x": 1}], options, Budget(MAX_STEPS))
