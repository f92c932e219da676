"""The one evaluator of conditions, for a record and for a table. Its logic has three values, as SQL's has.

Each test is stored as a tree's node whose routes are truths, so it reads a value just as a tree does.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from service.engine.conditions.syntax import ORDERINGS, Expression, Junction, Test
from service.engine.data.sparse import Rows, blocks
from service.engine.jit import Array, in_threads, inlined, kernel, subroutine
from service.engine.tree.nodes import CASE, NODE, TEST
from service.engine.tree.routing import branch

FALSE, UNKNOWN, TRUE = range(3)

_FAILS, _HOLDS = -1, -2  # the jumps that end a walk
_BATCH_ROWS = 16_384


class Program(NamedTuple):
    """Conditions as tests that jump to each other, so that `and` and `or` skip what cannot matter."""

    nodes: Array
    tests: Array
    cases: Array
    jumps: Array  # (tests, 2): where to go if a test fails, and if it holds
    starts: Array  # (conditions,)


def compiled(conditions: Sequence[Expression]) -> Program:
    placed: list[Test] = []
    jumps: list[tuple[int, int]] = []

    def place(node: Expression, fails: int, holds: int) -> int:
        """Lay out a node from its last part to its first, and return where it starts."""
        if not isinstance(node, Junction):
            placed.append(node)
            jumps.append((fails, holds))
            return len(placed) - 1
        start = holds if node.by == "and" else fails
        for part in reversed(node.parts):
            start = place(part, fails, start) if node.by == "and" else place(part, start, holds)
        return start

    starts = np.array([place(condition, _FAILS, _HOLDS) for condition in conditions], np.int32)
    return Program(*_as_nodes(placed), np.array(jumps, np.int32).reshape(-1, 2), starts)


def _as_nodes(placed: list[Test]) -> tuple[Array, Array, Array]:
    nodes, tests = np.zeros(len(placed), NODE), np.zeros(len(placed), TEST)
    cases: list[tuple[float, int]] = []
    nodes["first_test"], nodes["n_tests"] = np.arange(len(placed)), 1
    for index, test in enumerate(placed):
        keys, ranges = _cases(test)
        tests[index] = test.feature, len(cases), len(keys), len(ranges)
        nodes["missing"][index] = {"is missing": TRUE, "is present": FALSE}.get(test.operator, UNKNOWN)
        cases += [*sorted(keys.items()), *ranges]
    return nodes, tests, np.array(cases, CASE)


def _cases(test: Test) -> tuple[dict[float, int], list[tuple[float, int]]]:
    """Return the truth of each exact value, and of each range up to and including a bound."""
    unknown = dict.fromkeys(test.unknown, UNKNOWN)
    first, rest = (TRUE, FALSE) if test.operator in ("<", "<=", "in", "is missing") else (FALSE, TRUE)
    if test.operator not in ORDERINGS:
        return dict.fromkeys(test.values, first) | unknown, [(math.inf, rest)]
    bound = test.values[0] if test.operator in ("<=", ">") else math.nextafter(test.values[0], -math.inf)
    return unknown, [(bound, first), (math.inf, rest)]


@inlined
def _walk(program: Program, at: int, row: Array, least: int) -> tuple[bool, bool]:
    """Return whether a condition holds if each truth from `least` up does, and whether a test was unknown."""
    met_unknown = False
    while at >= 0:
        truth, _, _ = branch(program.nodes, program.tests, program.cases, at, row)
        met_unknown |= truth == UNKNOWN
        at = program.jumps[at, 1 if truth >= least else 0]
    return at == _HOLDS, met_unknown


@subroutine
def evaluate(program: Program, row: Array, truths: Array) -> None:
    """Fill `truths` (conditions,) for one encoded row. Kernels call this.

    No test is negated. So a condition is true if it holds with every unknown test failing, and false if it
    fails with every one holding.
    """
    for index in range(len(program.starts)):
        holds, met_unknown = _walk(program, program.starts[index], row, TRUE)
        truths[index] = TRUE if holds else FALSE
        if met_unknown and not holds and _walk(program, program.starts[index], row, UNKNOWN)[0]:
            truths[index] = UNKNOWN


@kernel
def _evaluate_rows(program: Program, rows: Array, truths: Array) -> None:
    for i in range(len(rows)):
        evaluate(program, rows[i], truths[i])


def truths_of(program: Program, rows: Rows) -> Array:
    """Return FALSE, UNKNOWN or TRUE as int8 (rows, conditions), for encoded `rows` in any layout."""
    truths = np.empty((len(rows), len(program.starts)), np.int8)
    for place, block in blocks(rows):
        _fill(program, block, truths[place])
    return truths


def _fill(program: Program, rows: Array, truths: Array) -> None:
    def fill(start: int) -> None:
        batch = slice(start, start + _BATCH_ROWS)
        _evaluate_rows(program, np.require(rows[batch], np.float64, ["C", "W"]), truths[batch])

    in_threads(fill, range(0, len(rows), _BATCH_ROWS))
