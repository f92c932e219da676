"""How a training request is read, and filled in from an earlier one."""

import numpy as np
import pytest

from service.engine.model.revision import inherit
from service.engine.options import TrainOptions, parse
from service.engine.params import check_params
from service.errors import Invalid

EARLIER = {
    "target": "y",
    "positive_class": "bad",
    "params": {"max_depth": 4, "ccp_alpha": 0.01, "class_weight": "balanced"},
    "columns": {"score": {"special": [-1], "label": "Score"}, "grade": {"order": ["A", "B"]}},
    "validation": {"column": "opened", "from": "2024-07-01"},
    "policy": {"review": 0.1, "decline": 0.3},
}


def inherited(**asked):
    return inherit(asked, parse(TrainOptions, EARLIER))


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"algorithm": "j48"}, "algorithm"),
        ({"params": {"max_depth": 0}}, "params.max_depth"),
        ({"params": {"max_depth": True}}, "params.max_depth"),
        ({"params": {"max_depth": "3"}}, "params.max_depth"),
        ({"params": {"min_samples_leaf": 1.5}}, "params.min_samples_leaf"),
        ({"params": {"max_bins": 256}}, "params.max_bins"),
        ({"params": {"ccp_alpha": float("nan")}}, "params.ccp_alpha"),
        ({"params": {"class_weight": {"bad": 0}}}, "params.class_weight.bad"),
        ({"params": {"costs": [[0, -1], [1, 0]]}}, "params.costs.0.1"),
        ({"columns": {"x": {"monotone": "up"}}}, "columns.x.monotone"),
        ({"validation": {"fraction": 1}}, "validation.fraction"),
        ({"validation": {"fraction": 0.2, "folds": 3}}, "validation"),
        ({"validation": {"column": "opened"}}, "validation"),
        ({"policy": {"review": 0.5, "decline": 0.2}}, "policy"),
        ({"policy": {}}, "policy"),
    ],
)
def test_a_bad_value_is_refused_by_its_path(options, field):
    with pytest.raises(Invalid) as refusal:
        parse(TrainOptions, {"target": "y"} | options)
    assert (refusal.value.code, refusal.value.where) == ("invalid_option", {"field": field})


def test_a_missing_target_is_named():
    with pytest.raises(Invalid, match="`target`"):
        parse(TrainOptions, {})


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(Invalid, match=r"`params\.max_dept` is not an option\. Did you mean `max_depth`"):
        parse(TrainOptions, {"target": "y", "params": {"max_dept": 3}})


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"max_depth": 3}, "Did you mean `params.max_depth`?"),
        ({"decline": 0.3}, "Did you mean `policy.decline`?"),
        ({"params": {"ignore": []}}, "Did you mean `ignore`?"),
        ({"note": "May"}, "Leave it out."),
    ],
)
def test_a_misplaced_option_is_shown_its_place_and_no_other_is_guessed_at(options, cure):
    with pytest.raises(Invalid) as refusal:
        parse(TrainOptions, {"target": "y", **options})
    assert refusal.value.detail.endswith(cure)


def test_a_count_a_share_and_a_null_stay_apart_when_stored():
    given = {"min_samples_leaf": 1, "max_features": 1.0, "max_depth": None}
    stored = parse(TrainOptions, {"target": "y", "params": given}).model_dump_json()
    read = TrainOptions.model_validate_json(stored).params.given
    assert {name: repr(value) for name, value in read.items()} == {name: repr(given[name]) for name in given}


def test_numpy_numbers_are_numbers():
    given = {"max_depth": np.int64(3), "ccp_alpha": np.float32(0.5)}
    assert parse(TrainOptions, {"target": "y", "params": given}).params.given == given


def test_asking_for_nothing_inherits_everything():
    assert inherited().model_dump() == parse(TrainOptions, EARLIER).model_dump()


def test_parameters_and_columns_are_inherited_one_setting_at_a_time():
    options = inherited(params={"max_depth": None}, columns={"score": {"label": "Bureau score"}})
    assert options.params.given == EARLIER["params"] | {"max_depth": None}
    assert (options.columns["score"].label, options.columns["score"].special) == ("Bureau score", [-1])
    assert options.columns["grade"].order == ["A", "B"]


def test_a_validation_is_replaced_whole_and_a_policy_is_merged():
    options = inherited(validation={"folds": 3}, policy={"decline": 0.5})
    assert (options.validation.column, options.policy.review) == (None, 0.1)


def test_another_algorithm_inherits_only_the_parameters_that_mean_the_same():
    assert inherited(algorithm="gbdt").params.given == {"class_weight": "balanced"}


def test_another_pruning_leaves_the_earlier_ones_parameter_behind():
    assert check_params(inherited(params={"pruning": "mdl"}))["pruning"] == "mdl"
