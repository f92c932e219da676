"""A scorecard's answers, on seeded tables of points."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from service.engine.explain.schemas import Answer, ExplainOptions
from service.engine.model import Model
from service.engine.report.score import ScoreOptions, score
from service.engine.tree.predictor import Predictor
from service.errors import Invalid
from tests.engine.explain.test_groups import grouped
from tests.engine.random_models import random_records, random_scorecard
from tests.engine.random_trees import numeric
from tests.engine.report.loans import fit, loans

POLICY = {"review": 0.02, "decline": 0.04}


def answers_of(model, seed, **options):
    records = [record for _, record in random_records(seed, 50)]
    return records, model.answer(records, ExplainOptions(**options))


@pytest.mark.parametrize("seed", range(5))
def test_the_printed_points_add_up_to_the_score_which_gives_the_risk(seed):
    model = Model.from_json(random_scorecard(seed, policy=POLICY).to_json())
    card, (records, answers) = model.card()["scorecard"], answers_of(model, seed)
    printed = {(own["feature"], b["bin"]): b["points"] for own in card["tables"] for b in own["bins"]}
    watched = model.revised(
        {"rules": [{"id": str(at), "when": when, "then": "watch"} for at, (_, when) in enumerate(printed)]}
    )
    scored = pl.concat(score(model, records, ScoreOptions()))
    assert scored["score"].to_list() == [answer["score"] for answer in answers]
    for record, answer in zip(records, answers, strict=True):
        Answer.model_validate(answer)
        explanation = answer["explanation"]
        assert set(explanation) == {"base_points", "points", "reasons"}
        lines = explanation["points"]
        assert type(answer["score"]) is int
        assert answer["score"] == card["base_points"] + sum(line["points"] for line in lines)
        assert explanation["base_points"] == card["base_points"]
        assert answer["risk"] == pytest.approx(1 / (1 + 50 * 2 ** ((answer["score"] - 600) / 20)), rel=1e-12)
        assert all(line["value"] == record[line["feature"]] for line in lines)
        assert all(line["points"] == printed[line["feature"], line["bin"]] for line in lines)
        # Of all the printed conditions, just those of its own bins are true of the record.
        true = [list(printed)[int(id)] for id in watched.explain(record)["rules"]]
        assert true == [(line["feature"], line["bin"]) for line in lines]


@pytest.mark.parametrize("seed", range(5))
def test_reasons_are_the_points_lost_against_the_best_ordinary_bin(seed):
    model = random_scorecard(seed)
    records, answers = answers_of(model, seed, max_reasons=3)
    for record, answer in zip(records, answers, strict=True):
        lost = {
            line["feature"]: line["max_points"] - line["points"] for line in answer["explanation"]["points"]
        }
        most = sorted((pair for pair in lost.items() if pair[1]), key=lambda pair: -pair[1])[:3]
        reasons = answer["explanation"]["reasons"]
        assert [(reason["feature"], reason["contribution"]) for reason in reasons] == most
        for reason in reasons:
            if (name := reason["feature"]) in ("income", "debt") and record[name] is not None:
                scores = {value: model.explain(record | {name: value})["score"] for value in range(11)}
                assert max(scores.values()) - answer["score"] == reason["contribution"]
                best = [value for value in scores if scores[value] == max(scores.values())]
                assert reason["direction"] in {"low" if value > record[name] else "high" for value in best}


def test_a_group_gives_one_reason_for_all_that_it_lost():
    for answer in answers_of(grouped(random_scorecard(0), [["debt", "income"]]), 0, max_reasons=9)[1]:
        lines = [line for line in answer["explanation"]["points"] if line["feature"] in ("debt", "income")]
        lost = {line["feature"]: line["max_points"] - line["points"] for line in lines}
        given = [
            (r["feature"], r["contribution"])
            for r in answer["explanation"]["reasons"]
            if r["feature"] in lost
        ]
        assert given == [(max(lost, key=lost.get), sum(lost.values()))] * any(lost.values())


def test_a_trained_scorecard_shows_no_summary_tree():
    model = fit(algorithm="scorecard", params={})
    assert model.card()["summary_tree"] is None
    parts = ["rule", "paths", "contributions"]
    for answer in model.answer(loans().head(20).to_dicts(), ExplainOptions(explain=parts)):
        found = answer["explanation"]
        assert set(found) == {"rule", "base_points", "points", "contributions"}
        assert found["rule"] == " and ".join(line["bin"] for line in found["points"])
        log_odds = found["contributions"]["base"] + sum(found["contributions"]["features"].values())
        assert 1 / (1 + np.exp(-log_odds)) == pytest.approx(answer["risk"])


def test_a_scorecard_that_kept_no_input_still_answers():
    model = random_scorecard(0, [numeric("x", mutable=True)], {"decline": 0.01})
    leaf = model.predictor.trees[0].collapsed(np.ones(9, bool))
    model = replace(model, predictor=Predictor([leaf], "logit", [600], scale=model.predictor.scale))
    answer = model.explain({"x": 1}, explain=["rule", "points", "reasons", "counterfactual"])
    found = answer["explanation"]
    assert (found["rule"], found["points"], found["base_points"]) == ("true", [], answer["score"])
    assert ([reason["code"] for reason in found["reasons"]], found["counterfactual"]) == (
        ["BASELINE_RISK"],
        None,
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file["trees"][0]["output"][0].__setitem__(1, 0.5),
        lambda file: file["trees"].append(file["trees"][0]),
        lambda file: file["trees"][0]["nodes"]["missing"].__setitem__(0, -1),
        lambda file: file["training"]["params"].pop("pdo"),
        lambda file: file["training"]["params"].update(pdo=0),
        lambda file: file["training"]["params"].update(pdo=None),
    ],
)
def test_a_file_that_is_no_scorecard_is_refused(damage):
    document = json.loads(random_scorecard(0).to_json())
    damage(document)
    with pytest.raises(Invalid, match="damaged"):
        Model.from_json(json.dumps(document).encode())


def test_points_lost_against_a_bin_of_very_few_rows_are_a_reason():
    model = random_scorecard(0, [numeric("x", percentiles=[0, *[10] * 100]), numeric("y")])
    model.predictor.trees[0].output[1:, 0] = [0, 40, 0, 0, 0]
    model.predictor.trees[1].output[1:, 0] = [9, 0, 0, 0, 0]
    reasons = model.explain({"x": 10, "y": 10})["explanation"]["reasons"]
    assert [(reason["feature"], reason["contribution"]) for reason in reasons] == [("x", 40), ("y", 9)]
