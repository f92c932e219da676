"""Nobody is approved by accident."""

import numpy as np
import polars as pl
import pytest

from service.demo import synthetic_loans
from service.engine import Model, train
from service.engine.report.score import ScoreOptions, score
from service.errors import Invalid
from tests.segments import BASE, RISK, codes_of, fitted, segments


def outcome(model, **record):
    answer = model.explain(record)
    return answer["decision"], codes_of(answer["warnings"])


def with_age(**age):
    frame = segments(BASE).with_columns(age=30)
    return train(frame, **RISK, columns={"age": age, "x": {"mutable": True}})


def test_a_special_code_that_training_never_saw_is_reviewed():
    model = fitted(BASE | {-1: (1, 50)}, {"special": [-9999, -1]})
    assert outcome(model, x=-9999) == ("review", ["unseen_special"])
    assert outcome(model, x=-1) == ("approve", [])


@pytest.mark.filterwarnings("ignore:unvalidated_leaves")
@pytest.mark.parametrize("algorithm", ["cart", "scorecard"])
def test_a_rare_value_whose_rows_were_all_bad_is_not_approved(algorithm):
    loans, later = synthetic_loans(4000).iter_slices(3000)
    odd = [
        loans[:19].with_columns(employment=pl.lit("fraud"), status=pl.lit("bad")),
        loans[19:38].with_columns(income=pl.lit(-2, loans["income"].dtype), status=pl.lit("bad")),
        loans[38:57].with_columns(employment=pl.lit("retired")),
    ]
    options = {"target": "status", "positive_class": "bad", "columns": {"income": {"special": [-2]}}}
    model = train(pl.concat([loans, *odd]), algorithm=algorithm, policy={"decline": 0.3}, **options)
    model = Model.from_json(model.to_json())
    safe = {"income": 6000, "debt_ratio": 0.3, "late_payments": 0, "employment": "permanent"}
    records = [safe | own for own in ({"employment": "fraud"}, {"income": -2}, {"employment": "retired"}, {})]
    fraud, coded, *others = (outcome(model, **record) for record in records)
    assert fraud == ("review", ["level_underrated"]) and others == [("approve", [])] * 2
    assert coded[0] != "approve" and coded[1] == fraud[1]
    warned = [own["feature"] for own in model.card()["warnings"] if own["code"] == "level_underrated"]
    assert sorted(warned) == ["employment", "income"]
    scored = pl.concat(score(model, [*records, safe | {"employment": "new"}], ScoreOptions()))
    assert scored["warnings"].to_list()[:3] == [
        "level_underrated:employment",
        "level_underrated:income",
        None,
    ]
    assert "underrated" not in (scored["warnings"][4] or "")
    assert outcome(model.update(later), **records[0]) == fraud


def test_luck_marks_none_of_many_rare_levels():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        frame = {
            "shop": rng.integers(0, 300, 3000),
            "w": rng.lognormal(0, 1, 3000),
            "y": rng.random(3000) < 0.05,
        }
        model = train(
            frame,
            target="y",
            weight="w",
            columns={"shop": {"type": "categorical"}},
            params={"max_depth": 1, "pruning": "none"},
        )
        assert not model.columns[0].underrated


def test_a_stated_range_and_an_unseen_code_count_off_the_paths_too():
    model = with_age(range=[18, 70], special=[-1])
    ages = [15, 18, 70, 71, -1, None]
    warnings = ["out_of_range", None, None, "out_of_range", "unseen_special", None]
    expected = [("review", [code]) if code else ("approve", []) for code in warnings]
    assert [outcome(model, x=0, age=age) for age in ages] == expected
    scored = pl.concat(score(model, pl.DataFrame({"x": 0, "age": ages}), ScoreOptions()))
    assert scored["decision"].to_list() == [decision for decision, _ in expected]
    assert scored["warnings"].to_list() == [code and f"{code}:age" for code in warnings]


@pytest.mark.parametrize(("mutable", "changes"), [(False, None), ("up", {"x": 50, "age": 18})])
def test_advice_must_mend_a_value_that_is_out_of_range(mutable, changes):
    model = with_age(range=[18, 70], mutable=mutable)
    found = model.explain({"x": 90, "age": 15}, explain=["counterfactual"])["explanation"]["counterfactual"]
    assert (found and {change["feature"]: change["to"] for change in found["changes"]}) == (
        changes and changes | {"x": model.predictor.trees[0].cases["value"][0]}
    )


def test_a_range_is_never_dropped_in_silence():
    older, frame = with_age(range=[18, 70]), segments(BASE).with_columns(age=30)
    with pytest.raises(Invalid, match="no record is checked against it"):
        train(frame, **RISK, ignore=["age"], columns={"age": {"range": [18, 70]}})
    newer = train(frame, based_on=older, features=["x"])
    assert newer.interface.breaking_changes(older.interface) == ["It does not check the `range` of `age`."]


def test_a_policy_is_merged_field_by_field():
    first = fitted(policy={"review": 0.2, "decline": 0.3, "grades": {"A": 0, "B": 0.1}})
    for change in (
        lambda policy: first.revised(policy),
        lambda policy: train(segments(BASE), based_on=first, policy=policy),
    ):
        assert change({"review": 0.25}).card()["policy"] == first.card()["policy"] | {"review": 0.25}
        bare = change({"review": None, "grades": None}).options.policy
        assert (bare.review, bare.decline, bare.grades) == (None, 0.3, {})
        with pytest.raises(Invalid, match="must not be above"):
            change({"review": 0.4})


def test_a_point_is_not_guessed_in_a_column_of_decimal_commas():
    frame = {"x": ["5200,50", "4,25"] * 20, "y": ["good", "bad"] * 20}
    model = train(frame, **RISK)
    for text in ("5.250", "€ 5.250"):
        for ask in (lambda x: model.explain({"x": x}), lambda x: model.predict({"x": [x] * 100})):
            with pytest.raises(Invalid, match="decimal mark") as refusal:
                ask(text)
            assert refusal.value.code == "ambiguous_number"
    sent = [5.25, 5250, "5.25", "5,250", "5.250,0", "1.005.250"]
    read = [model.explain({"x": x})["explanation"]["paths"][0]["steps"][0]["value"] for x in sent]
    assert read == [5.25, 5250, 5.25, 5.25, 5250, 1005250]


@pytest.mark.parametrize(
    ("name", "common", "rare", "positive"),
    [
        ("y", "bad", "good", "bad"),
        ("y", "Charged Off", "Fully Paid", "Charged Off"),
        ("y", "default", "non-default", "default"),
        ("y", "Nondefault", "Default", "Default"),
        ("y", "unpaid", "paid", "unpaid"),
        ("y", "other", "good", "other"),
        ("y", "坏", "好", "坏"),
        ("y", "违约", "未违约", "违约"),
        ("y", "不良", "正常", "不良"),
        ("default", 1, 0, 1),
        ("isFraud", True, False, True),
        ("not.fully.paid", 1, 0, 1),
        ("是否逾期", "是", "否", "是"),
        ("no_default", "no", "yes", "no"),
        ("有无逾期", 1, 0, 1),
        ("是否逾期未还", 1, 0, 1),
        ("default_or_not", 1, 0, 1),
        ("y", "逾期未还", "已还款", "逾期未还"),
        ("y", "Default - not recovered", "OK", "Default - not recovered"),
        ("y", "没有违约", "违约", "违约"),
        ("y", "不正常", "正常", "不正常"),
        ("current_loss", 0, 1, 1),
        ("repaid", 1, 0, 0),
        ("good_bad", 1, 0, 0),
        ("default", 1, 2, 2),
        ("y", "latest", "earliest", "earliest"),
    ],
)
def test_what_names_the_bad_outcome_wins_over_rarity(name, common, rare, positive):
    model = train({"x": range(100), name: [common] * 55 + [rare] * 45}, target=name, validation="none")
    assert model.target.positive_class == positive


@pytest.mark.parametrize("others", [{}, {5: (8, 10)}])
def test_c45_tells_a_special_code_from_null(others):
    model = fitted({9999: (40, 50), None: (10, 150)} | others, {"special": [9999]}, algorithm="c4.5")
    assert [model.explain({"x": x})["risk"] for x in (9999, None)] == pytest.approx([40 / 50, 10 / 150])
    assert model.explain({"x": None})["explanation"]["rule"] == "x is missing"


@pytest.mark.parametrize(
    ("cells", "x", "difference"),
    [
        ({}, {"required": True}, "makes `x` required"),
        ({"x": pl.format("{},5", "x")}, {}, "with a decimal comma"),
        ({}, {"special": []}, "reads -1 in `x` as an amount"),
        ({}, {"mutable": False}, "refuses to give a `counterfactual`"),
    ],
)
def test_a_change_in_how_an_input_is_taken_is_a_breaking_one(cells, x, difference):
    older = fitted(x={"special": [-1], "mutable": True})
    newer = train(segments(BASE).with_columns(**cells), based_on=older, columns={"x": x})
    (found,) = newer.interface.breaking_changes(older.interface)
    assert difference in found


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"decline": None}, "no `decline`"),
        ({"review": None}, "no `review`"),
        ({"grades": {"B": 0, "A": 0.1}}, "`grades` are 'B', 'A'"),
        ({"grades": None}, "`grades` are gone"),
        ({"grades": {"A": 0, "B": 0.1, "C": 0.2}}, "`grades` are 'A', 'B', 'C'"),
        ({"grades": {"A": 0, "B": 0.15}, "decline": 0.31}, None),
    ],
)
def test_so_is_a_change_in_the_decisions_or_grades_on_offer(change, difference):
    older = fitted(policy={"review": 0.2, "decline": 0.3, "grades": {"A": 0, "B": 0.1}})
    found = older.revised(change).interface.breaking_changes(older.interface)
    assert [difference in text for text in found] == [True] * bool(difference)
