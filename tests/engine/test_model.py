import copy
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numba.core.event import install_recorder

from service.engine import train
from service.engine.explain import explainer
from service.engine.explain.json_writer import warm_up
from service.engine.explain.schemas import Answer, ExplainOptions
from service.engine.model import Model
from service.engine.tree.items import renumbered
from service.engine.tree.predictor import Predictor
from service.errors import Invalid
from tests.engine.random_models import ENSEMBLES, model_of, random_ensemble, random_model, random_records
from tests.engine.random_trees import COLUMNS, SHAPES, categorical, chain, numeric, random_tree

POLICY = {"review": 0.4, "decline": 0.55, "grades": {"A": 0, "B": 0.5}}
RECORDS = [record for _, record in random_records(0, 60)]
MODELS = {
    **{
        shape: random_model(1, shape, policy=POLICY).revised(columns={"debt": {"mutable": True}})
        for shape in SHAPES
    },
    "classes": random_model(1, n_classes=3),
    "numbers": random_model(1, n_classes=0),
    "one leaf": random_model(1, depth=0),
    **{kind: random_ensemble(kind) for kind in ENSEMBLES},
}


@pytest.mark.parametrize("name", MODELS)
def test_one_record_a_batch_a_table_and_a_reloaded_model_agree_bit_for_bit(name):
    model = MODELS[name]
    parts = ["rule", "paths", "reasons", "contributions", *["counterfactual"] * (name in SHAPES)]
    together = model.answer(RECORDS, ExplainOptions(explain=parts))
    reloaded = Model.from_json(model.to_json())
    assert [reloaded.explain(dict(reversed(record.items())), explain=parts) for record in RECORDS] == together
    assert (reloaded.to_json(), reloaded.card()) == (model.to_json(), model.card())
    for answer in together:
        assert Answer.model_validate(answer).model_dump(exclude_unset=True) == answer
        assert json.loads(json.dumps(answer, allow_nan=False)) == answer
    frame = pl.DataFrame(RECORDS, infer_schema_length=None)
    assert reloaded.predict(frame).tolist() == [answer["prediction"] for answer in together]
    if model.classes:
        assert reloaded.predict_proba(frame).tolist() == [list(a["probabilities"].values()) for a in together]


@pytest.mark.parametrize("n", [0, 1, 3, 20_000])
def test_any_kind_of_table_can_be_predicted(n):
    model, x = model_of([chain(8, 2)], [numeric("a"), numeric("b")]), np.arange(n * 2.0).reshape(n, 2) % 9
    table = {"b": x[:, 1], "a": x[:, 0].astype(int), "other": x[:, 0]}
    for frame in (table, pl.DataFrame(table), pd.DataFrame(table), {k: v.tolist() for k, v in table.items()}):
        assert np.array_equal(model.predict_proba(frame), model.predictor.outputs(x))


@pytest.mark.parametrize("n", [1, 20_000])
@pytest.mark.parametrize(("name", "value"), [("a", np.inf), ("unused", -np.inf), ("needed", np.nan)])
@pytest.mark.parametrize("order", "CF")
def test_a_bad_cell_is_named(n, name, value, order):
    model = model_of([chain(2)], [numeric("a"), numeric("unused"), numeric("needed", required=True)])
    table = dict(zip([column.name for column in model.columns], np.zeros((n, 3), order=order).T, strict=True))
    table[name][-1] = value
    with pytest.raises(Invalid) as caught:
        model.predict(table)
    assert caught.value.where == {"field": name, "row": n}


def test_a_model_that_has_answered_can_be_copied():
    answer = MODELS["blend"].explain(RECORDS[0])
    assert copy.deepcopy(MODELS["blend"]).explain(RECORDS[0]) == answer


def test_a_bad_record_spoils_no_other():
    model = MODELS["binary"]
    results = model.answer([RECORDS[0], RECORDS[1] | {"income": "abc"}, {}, RECORDS[2]], ExplainOptions())
    assert [results[0], results[3]] == [model.explain(RECORDS[0]), model.explain(RECORDS[2])]
    assert [error.where["field"] for error in results[1:3]] == ["income", "income"]
    assert model.answer([], ExplainOptions()) == []


def test_options_choose_the_parts():
    model = MODELS["binary"]
    assert list(model.explain(RECORDS[0])["explanation"]) == ["rule", "paths", "reasons"]
    assert list(model.explain(RECORDS[0], explain=["rule"])["explanation"]) == ["rule"]
    assert "explanation" not in model.explain(RECORDS[0], explain=False)
    assert list(MODELS["numbers"].explain(RECORDS[0], explain=False)) == ["prediction", "warnings"]
    assert model.explain({}, absent="missing")["warnings"][-1]["code"] == "all_missing"
    with pytest.raises(Invalid, match="language"):
        model.explain(RECORDS[0], language="fr")


def test_the_card_and_the_schema():
    model = model_of([chain(3)], [numeric("x"), categorical("job", ["a", "b"], counts=[1, 5, 0, 0])])
    card, schema = model.card(), model.schema()
    assert (card["n_leaves"], card["depth"], card["positive_class"]) == (4, 3, "bad")
    assert [(i["name"], i["type"], i["used"]) for i in card["inputs"]] == [
        ("x", "numeric", True),
        ("job", "categorical", False),
    ]
    assert schema == {"inputs": card["inputs"], "example": {"x": 5, "job": "b"}}


def test_a_revision_keeps_what_it_leaves_out():
    first = random_model(0).revised(POLICY, {"debt": {"label": "负债", "mutable": True}})
    second = first.revised(columns={"debt": {"required": True}})
    for settings in (second.columns[3], second.options.columns["debt"]):
        assert (settings.label, settings.mutable, settings.required) == ("负债", True, True)
    assert (second.options.policy.decline, first.columns[3].required) == (0.55, False)
    with pytest.raises(Invalid, match="required"):
        second.explain(RECORDS[0] | {"debt": None})


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (MODELS["binary"], {"columns": {"dept": {}}}, "Did you mean `debt`"),
        (MODELS["binary"], {"columns": {"debt": {"special": [1]}}}, "special"),
        (MODELS["binary"], {"columns": {"debt": {"range": [2, 1]}}}, "range"),
        (MODELS["binary"], {"columns": {"job": {"range": [1, 2]}}}, "range"),
        (MODELS["classes"], {"policy": POLICY}, "two classes"),
        (replace(MODELS["binary"], options=MODELS["classes"].options), {"policy": POLICY}, "positive_class"),
    ],
)
def test_a_bad_revision_is_refused(model, changes, message):
    with pytest.raises(Invalid, match=message):
        model.revised(**changes)


def test_breaking_changes():
    old = MODELS["binary"].interface

    def with_target(**changes):
        return old._replace(target=old.target.model_copy(update=changes))

    old = old._replace(has_counterfactuals=False)
    fewer = random_model(5, columns=COLUMNS[:3], policy=POLICY | {"decline": 0.9})
    assert fewer.interface.breaking_changes(old) == []
    assert random_model(5, columns=[numeric("job"), numeric("age")]).interface.breaking_changes(old) == [
        "It reads `job` as numeric, not categorical.",
        "It adds the input `age`.",
        "It has no policy, so its answers have no `decision`.",
    ]
    assert "positive class" in with_target(positive_class="good").breaking_changes(old)[0]
    assert "regression" in MODELS["numbers"].interface.breaking_changes(old)[0]
    assert with_target(classes=[0, 1]).breaking_changes(with_target(classes=[False, True]))


def test_warming_up_leaves_nothing_to_compile():
    warm_up()
    with install_recorder("numba:compile") as compiled:
        for name, model in MODELS.items():
            parts = ["paths", "reasons", "contributions", *["counterfactual"] * (name in SHAPES)]
            Model.from_json(model.to_json()).answer(RECORDS, ExplainOptions(explain=parts))
    assert compiled.buffer == []
    assert len(explainer.examine.signatures) == 1


def test_any_name_and_value_is_written_as_it_is():
    odd = ["50% %b", "\0\1", 'a,]\n"', "小"]
    columns = [categorical(odd[0], odd), numeric(odd[1]), numeric(odd[2], type="date")]
    tree = chain(3, 3)
    tree.cases["value"][::2] = [-2, -1e300, 0]  # Every record passes all three tests.
    model = model_of([tree], columns)
    numbers = [0.1, -0.0, 10.0, 1e15, 2**53 - 1, 2**53 + 1, -1e22, 5e-324]
    shown = [0.1, 0, 10, 10**15, 2**53 - 1, 2.0**53, -1e22, 5e-324]
    levels = [*odd, "new %s \0", 7, *odd[:2]]
    records = [
        dict(zip(odd, [*pair, "2024/3/18"], strict=False)) for pair in zip(levels, numbers, strict=True)
    ]
    answers = model.answer(records, ExplainOptions(explain=["paths", "contributions"]))
    for answer, level, number in zip(answers, levels, shown, strict=True):
        values = [step["value"] for step in answer["explanation"]["paths"][0]["steps"]]
        assert repr(values) == repr([str(level), number, "2024-03-18"])
        assert list(answer["explanation"]["contributions"]["features"]) == odd[:3]
    with pytest.raises(Invalid, match="must be text"):
        model.explain(records[0] | {odd[0]: "\ud800"})


@pytest.mark.parametrize(("kind", "dtype"), [("date", "M8[ns]"), ("numeric", "m8[ns]")])
def test_a_lone_column_of_times_is_read_in_days(kind, dtype):
    model, days = model_of([chain(8)], [numeric("x", type=kind)]), np.array([3, 6])
    cells = (days * 86_400 * 10**9).astype(dtype)
    for frame in ({"x": cells}, pd.DataFrame({"x": cells}), pl.DataFrame({"x": cells})):
        assert np.array_equal(model.predict_proba(frame), model.predictor.outputs(days[:, None]))


@pytest.mark.parametrize("n", [5, 200])
def test_short_and_long_tables_of_any_types_are_read_as_their_records_are(n):
    model, records = MODELS["everything"], [record for _, record in random_records(1, n)]
    expected = [list(model.explain(record)["probabilities"].values()) for record in records]
    text = pl.DataFrame(records, infer_schema_length=None)
    typed = text.with_columns(pl.col("opened").str.to_date(), pl.col("region").cast(float, strict=False))
    typed = typed.with_columns(region=pl.when(text["region"] == "new").then(9).otherwise("region"))
    plain = typed.to_pandas()
    arrays = {name: cells.to_numpy() for name, cells in plain.items()}
    packed = np.rec.fromarrays([np.zeros(n, "u1"), arrays["income"], arrays["score"].astype(">f8")])
    odd = {"income": packed["f1"], "score": packed["f2"], "debt": arrays["debt"][::-1].copy()[::-1]}
    for frame in (text, typed, plain, plain.astype("category"), plain.convert_dtypes(), arrays, arrays | odd):
        assert model.predict_proba(frame).tolist() == expected


@pytest.mark.parametrize(
    ("n_held", "bad_rate", "is_warned"),
    [(100, 0.6, False), (19, 0.6, True), (100, 0.45, False), (100, 0.3, True), (0, 0, True)],
)
def test_the_card_warns_of_declining_leaves_that_held_out_rows_do_not_confirm(n_held, bad_rate, is_warned):
    def frame(n, rate):
        return {"x": [0] * n + [1] * 100, "y": [int(row < rate * n) for row in range(n)] + [0] * 100}

    validation = {"dataset": frame(n_held, bad_rate)} if n_held else "none"
    settings = {"positive_class": 1, "params": {"max_depth": 1}, "policy": {"decline": 0.5}}
    model = train(frame(100, 0.7), target="y", validation=validation, **settings)
    for own, expected in [(model, is_warned), (model.revised({"decline": 0.9}), False)]:
        assert ("unvalidated_leaves" in [warning["code"] for warning in own.card()["warnings"]]) == expected


@pytest.mark.parametrize(
    ("levels", "settings"),
    [
        (["0", "1", "2", "3"], {}),
        (["-1", "2", "10", "700"], {"missing": ["-999", "2"]}),
        (["3", "1", "x", "007", "2."], {"variants": {"10": "x"}}),
        (["false", "true"], {}),
        (["1", "2.5", "3"], {}),
        (["1", "2", "3", str(2**53 + 1)], {}),
    ],
)
@pytest.mark.parametrize("n_trees", [1, 5])
def test_a_column_of_numbered_levels_is_read_as_its_records_are(levels, settings, n_trees):
    columns = [categorical("unused", levels), categorical("c", levels, **settings)]
    trees = [random_tree(seed, "blend", columns[1:], depth=6) for seed in range(n_trees)]
    trees = [renumbered(tree, np.array([1])) for tree in trees]
    model = replace(model_of(trees[:1], columns), predictor=Predictor(trees, "mean"))
    whole = [-1000, -999, -2, -1, 0, 1, 2, 3, 4, 7, 10, 700, 701, 2**53, 2**53 + 1]
    for values in (whole, [*map(float, whole), -0.0, 1e-20, 0.5, 2.5, -1e300, 1e300, np.nan]):
        expected = [model.predict_proba({"unused": [1], "c": [value]})[0].tolist() for value in values] * 500
        matrix = np.column_stack([values * 500] * 2)
        for frame in (
            dict(zip(["unused", "c"], matrix.T, strict=True)),
            pl.DataFrame(matrix, ["unused", "c"]),
        ):
            assert model.predict_proba(frame).tolist() == expected


@pytest.mark.parametrize(("value", "settings"), [(np.inf, {}), (np.nan, {}), (9.0, {"missing": ["9"]})])
def test_a_bad_cell_among_numbered_levels_is_named(value, settings):
    model = model_of([chain(2)], [numeric("a"), categorical("c", ["1", "2"], required=True, **settings)])
    with pytest.raises(Invalid) as caught:
        model.predict({"a": np.zeros(100), "c": np.append(np.ones(99), value)})
    assert caught.value.where == {"field": "c", "row": 100}
