import numpy as np
import polars as pl
import pytest

from service.engine import Model, train
from service.engine.learn.updating.update import update
from service.engine.model.warnings import protected_traits
from service.errors import Invalid
from tests.engine.report.loans import POLICY, fit, loans

PROTECTED = {"sex": {"protected": True}}
RULE = {"id": "r", "when": "debt > 0.9 or sex == 'F'", "then": "watch"}


def with_sex(frame):
    """The trait gives the outcome away, so any learner that could read it would."""
    return frame.with_columns(sex=pl.col("status").replace({"bad": "F", "good": "M"}))


FRAME = with_sex(loans(0, 600))


def warned(model):
    return [own["feature"] for own in model.card()["warnings"] if own["code"] == "protected_trait"]


@pytest.mark.parametrize("algorithm", ["cart", "gbdt", "scorecard"])
def test_a_protected_column_changes_nothing_in_the_model(algorithm):
    model = fit(FRAME, algorithm=algorithm, params={}, columns=PROTECTED)
    without = fit(FRAME.drop("sex"), algorithm=algorithm, params={})
    assert np.array_equal(model.predict_proba(loans(1)), without.predict_proba(loans(1)))
    assert "sex" not in model.recorded and not warned(model)
    assert Model.from_json(model.to_json()).options.protected == ["sex"]


@pytest.mark.parametrize(
    "use",
    [
        {"features": ["debt", "sex"], "ignore": []},
        {"weight": "sex"},
        {"validation": {"group": "sex"}},
        {"validation": {"column": "sex", "from": "M"}},
        {"policy": POLICY | {"rules": [RULE]}},
    ],
)
def test_no_option_gets_a_protected_column_read(use):
    with pytest.raises(Invalid, match="`sex`, which is `protected`"):
        fit(FRAME, columns=PROTECTED, **use)


def test_later_versions_keep_it_out():
    model = fit(FRAME, columns=PROTECTED)
    for later in train(FRAME, based_on=model), update(model, with_sex(loans(1, 600))):
        assert later.options.protected == ["sex"] and "sex" not in later.recorded
    with pytest.raises(Invalid, match="no rule may read it"):
        model.revised(policy={"rules": [RULE]})
    assert "sex" in model.revised(policy={"keep": ["sex"]}).recorded


def test_an_input_becomes_protected_only_by_training_again():
    model = fit(FRAME, features=["debt", "sex"], ignore=[])
    assert warned(model) == ["sex"]
    assert not warned(model.revised(columns={"sex": {"protected": False}}))
    with pytest.raises(Invalid, match="Training read `sex`"):
        model.revised(columns=PROTECTED)
    with pytest.raises(Invalid, match="Did you mean `sex`"):
        model.revised(columns={"Sex": {"protected": True}})
    assert train(FRAME, based_on=model, columns=PROTECTED).recorded == ["debt"]


def test_a_revision_protects_a_column_unless_a_rule_reads_it():
    model = fit(FRAME, features=["debt"], ignore=[])
    assert model.revised(columns=PROTECTED).options.protected == ["sex"]
    ruled = model.revised(policy={"rules": [RULE]})
    assert warned(ruled) == ["sex"] and not warned(ruled.revised(columns={"sex": {"protected": False}}))
    with pytest.raises(Invalid, match="no rule may read it"):
        ruled.revised(columns=PROTECTED)


def test_names_of_traits_are_told_from_names_that_only_contain_one():
    traits = [
        *["sex", "SEX", "CODE_GENDER", "applicantSex", "custsex", "sex1", "is_female", "derived_race"],
        *["co-applicant_ethnicity", "Religion", "MaritalStatus", "MARRIAGE", "NAME_FAMILY_STATUS"],
        *[
            "national origin",
            "native-country",
            "country_of_birth",
            "客户性别",
            "民族",
            "宗教信仰",
            "婚姻状况",
        ],
    ]
    others = [
        "trace_id",
        "Essex",
        "grace_period",
        "terrace",
        "sextile",
        "engendered",
        "maleate",
        "origination",
    ]
    names = [*traits, *others, "region", "loan_status", "country", "级别", "属性"]
    assert [notice.feature for notice in protected_traits((name, None) for name in names)] == traits
