"""Mine rules, and measure them and the analyst's own by running their text as a policy would."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from service.engine import conditions
from service.engine.conditions.binding import bind, item_columns
from service.engine.conditions.evaluator import TRUE, compiled, truths_of
from service.engine.conditions.syntax import Expression, Parsed
from service.engine.data.checks import NO_OPTIONS
from service.engine.data.column import Column, named_fields
from service.engine.data.encoding import encode_readable, encode_rows
from service.engine.data.frames import Table, as_series
from service.engine.data.notice import Notice
from service.engine.data.other_columns import with_all_levels
from service.engine.data.preparation import check_readable
from service.engine.data.sample import Sample, weights_of
from service.engine.data.sparse import Rows, SparseRows, dense_part
from service.engine.explain.policy import DECISIONS
from service.engine.explain.rules import describe
from service.engine.jit import Array
from service.engine.learn.exploring.candidates import Candidates
from service.engine.learn.exploring.covering import choose
from service.engine.learn.exploring.population import Population, hits_of, population_of
from service.engine.learn.exploring.verdicts import verdicts
from service.engine.learn.training import Progress, stage, without_table
from service.engine.model import Model
from service.engine.options import PolicyRule, Wording, parse
from service.engine.report.exploring import MeasuredRule, MinedRules, MiningOptions, RuleFigures, RuleVerdict
from service.engine.report.preflight import for_mining

_SPARE_ITEMS = 30  # of a column, beyond one for each rule that is asked for
_ORDINARY_NULLS = 1 / 200  # as for a model's warning of an unexpected null


def mine_rules(
    frame: Any, *, after: Model | None = None, progress: Progress | None = None, **options: Any
) -> MinedRules:
    """The keywords are those of `POST /datasets/{id}/rules`, but `after` is a model, `validation.dataset`
    is a table, and `try` may be written `try_`."""
    given, validation_frame = without_table(options)
    asked = parse(MiningOptions, given)
    tries, training = asked.parsed_tries(), for_mining(asked, after, Table(frame).names)
    stage(progress, "preparing", 0, 0.2)
    population = population_of(frame, training, validation_frame)
    if after is not None:
        population = _approved(population, after)
    tried = _measured(population, asked.try_, tries, "T", asked.min_lift)
    texts = _search(population, asked, progress) if asked.max_rules else []
    rules = _measured(population, texts, list(map(conditions.parse, texts)), "M", asked.min_lift)
    return MinedRules(**population.summary(_warnings(population, asked, rules)), rules=rules, tried=tried)


def _search(population: Population, asked: MiningOptions, progress: Progress | None) -> list[str]:
    """Nothing here reads a validation row."""
    # `min_hit_rate` is a share of the weight, so an item with half that share of the rows may reach it.
    least = math.floor(asked.min_hit_rate * len(population.train) / 2)
    population = population.with_strongest_items(_SPARE_ITEMS + asked.max_rules, least, tries_all=True)
    candidates = Candidates(population, asked)
    candidates.add_cuts()
    if asked.max_conditions > 1:
        candidates.add_paths(stage(progress, "mining", 0.3, 0.8))
    stage(progress, "choosing", 0.8, 1)
    return [describe(rule, population.columns) for rule in choose(population, candidates, asked)]


def _approved(population: Population, model: Model) -> Population:
    def approvals(frame: Any) -> Array:
        rows, errors = encode_readable(model.fields, frame)
        rows = rows if isinstance(rows, SparseRows) else np.ascontiguousarray(rows)
        decisions = model.explainer.decide(rows).decisions
        marked = np.zeros(len(rows) + len(errors), np.bool_)
        marked[np.delete(np.arange(len(marked)), list(errors))] = decisions == DECISIONS.index("approve")
        return marked

    (frame, other), train, validation = population.frames, population.train, population.validation
    marked = approvals(frame)
    if validation:
        validation = validation.where((marked if other is frame else approvals(other))[validation.rows])
    return replace(population, train=train.where(marked[train.rows]), validation=validation or None)


def _measured(
    population: Population, texts: list[str], parsed: list[Parsed], prefix: str, min_lift: float
) -> list[MeasuredRule]:
    if not texts:
        return []
    columns, bound = _bound(population, parsed)
    program, train, validation = compiled(bound), population.train, population.validation
    values = _values(columns, population.frames[0], train)
    figures = _figures(truths_of(program, values).T == TRUE, train)
    held: Sequence[RuleFigures | None] = [None] * len(texts)
    judged: list[RuleVerdict] = ["untested"] * len(texts)
    if validation:
        hits = truths_of(program, _values(columns, population.frames[1], validation)).T == TRUE
        held, judged = _figures(hits, validation), verdicts(np.ascontiguousarray(hits), validation, min_lift)
    unusable = {
        column.name: np.mean(np.isnan(own) | np.isin(own, column.special))
        for own, column in zip(dense_part(values).T, named_fields(columns), strict=True)
    }
    rules = []
    for at, text in enumerate(texts):
        id = f"{prefix}{at + 1:02}"
        has_nulls = any(unusable[name] >= _ORDINARY_NULLS for name in parsed[at].names)
        pasted = PolicyRule(
            id=id,
            when=text,
            then="decline" if judged[at] == "holds" else "watch",
            reason=Wording(code=id),
            unknown="pass" if has_nulls else "review",
        )
        rules.append(
            MeasuredRule(
                **vars(figures[at]), when=text, validation=held[at], verdict=judged[at], policy_rule=pasted
            )
        )
    return rules


def _bound(population: Population, parsed: list[Parsed]) -> tuple[list[Column], list[Expression]]:
    """Return the columns that the conditions read. As in a policy, these need not be inputs."""
    table, names = Table(population.frames[0]), {name for condition in parsed for name in condition.names}

    def completed(column: Column) -> Column:
        """Add the levels that only held-out rows have, and those that are not kept of an id."""
        if column.type != "categorical":
            return column
        asked = population.options.columns.get(column.name, NO_OPTIONS)
        return with_all_levels(
            column.name, pl.Series(as_series(table[column.name])).unique(maintain_order=True), asked
        )

    known = [*named_fields(population.columns), *population.prepared.other_columns]
    columns = [completed(column) for column in known if column.name in names]
    columns += item_columns(parsed, columns)
    others = [column for column in known if column.name not in names]  # A fault may suggest one of these.
    return columns, [bind(condition, columns + others) for condition in parsed]


def _values(columns: list[Column], frame: Any, sample: Sample) -> Rows:
    table = Table(frame)
    values = encode_rows(columns, table, sample.rows)
    check_readable(columns, table, replace(sample, values=values))
    return values


def _figures(hits: Array, sample: Sample) -> list[RuleFigures]:
    weight = weights_of(sample)
    counts = np.array([np.ones(len(sample)), weight, weight * sample.y])
    whole, above, figures = counts.sum(axis=1), np.zeros(len(sample), np.bool_), []
    for own in hits:
        alone, marginal, cumulative = (
            hits_of(counts.compress(rows, axis=1).sum(axis=1), whole)
            for rows in (own, own & ~above, own | above)
        )
        figures.append(RuleFigures(**vars(alone), marginal=marginal, cumulative=cumulative))
        above |= own
    return figures


def _warnings(population: Population, asked: MiningOptions, rules: list[MeasuredRule]) -> list[Notice]:
    found = []
    if asked.max_rules and not rules:
        most = 1 / np.average(population.train.y, weights=population.train.weight)
        detail = "No rule reaches `min_lift` and `min_hit_rate` by more than chance would."
        detail += f" At this bad rate no lift can be above {most:.2f}." * bool(most < 1.5 * asked.min_lift)
        found.append(Notice(code="no_rules", detail=detail))
    if population.validation is None:
        detail = "No rows were held out, so the figures flatter the mined rules, and none is tested."
        found.append(Notice(code="no_validation", detail=detail))
    return found
