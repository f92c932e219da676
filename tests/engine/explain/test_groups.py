"""A group of correlated inputs gives one reason."""

import json
from dataclasses import replace

import pytest

from service.engine.model import Model
from service.engine.model.card import FeatureGroup
from service.errors import Invalid
from tests.engine.random_models import random_ensemble, random_model, random_records

GROUPS = [["debt", "income", "opened"], ["job", "region"]]
PARTS = {"explain": ["reasons", "contributions"], "max_reasons": 10}


def grouped(model, groups=GROUPS):
    found = [FeatureGroup(features=features, importance=0.3) for features in groups]
    return replace(model, training=model.training.model_copy(update={"feature_groups": found}))


def explanations(model):
    return [model.explain(record, **PARTS)["explanation"] for _, record in random_records(1, 80)]


def most_from_the_first_group(model):
    return max(sum(r["feature"] in GROUPS[0] for r in found["reasons"]) for found in explanations(model))


@pytest.mark.parametrize("kind", ["tree", "boosted", "forest"])
def test_a_group_gives_one_reason_by_its_signed_sum(kind):
    alone = random_model(3, "binary", depth=6) if kind == "tree" else random_ensemble(kind)
    n_offset = 0
    for before, after in zip(explanations(alone), explanations(grouped(alone)), strict=True):
        shap = after["contributions"]["features"]
        assert shap == before["contributions"]["features"]
        given = [reason for reason in after["reasons"] if reason["contribution"] is not None]
        amounts = [reason["contribution"] for reason in given]
        assert amounts == sorted(amounts, reverse=True)
        assert all(amount > 0 for amount in amounts)
        for group in GROUPS:
            own = [reason for reason in given if reason["feature"] in group]
            assert len(own) <= 1
            if own:
                assert own[0]["contribution"] == pytest.approx(sum(shap[name] for name in group))
                n_offset += any(shap[name] < 0 for name in group)
                apart = [reason["feature"] for reason in before["reasons"] if reason["feature"] in group]
                assert all(shap[own[0]["feature"]] >= shap[name] for name in apart)
    assert n_offset
    assert most_from_the_first_group(alone) > 1


@pytest.mark.parametrize(
    ("codes", "most"),
    [({"debt": "R1"}, 1), ({"debt": "R1", "income": "R1"}, 1), ({"debt": "R1", "income": "R2"}, 3)],
)
def test_members_with_different_codes_are_reasons_apart(codes, most):
    columns = {name: {"reason": {"code": code}} for name, code in codes.items()}
    assert most_from_the_first_group(grouped(random_ensemble("boosted")).revised(columns=columns)) == most


@pytest.mark.parametrize("features", [["debt", "nothing"], ["debt", "debt"]])
def test_a_file_whose_groups_are_not_of_its_inputs_is_refused(features):
    document = json.loads(grouped(random_model(0)).to_json())
    document["training"]["feature_groups"][0]["features"] = features
    with pytest.raises(Invalid, match="feature_groups"):
        Model.from_json(json.dumps(document).encode())
