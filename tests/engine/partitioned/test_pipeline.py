"""The partitioned pipeline on small tables, with its thresholds and samples lowered to suit."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from service.engine import Model, train
from service.engine.data import large
from service.engine.data.partitioned import groups, preparation
from service.engine.data.partitioned.passes import VALIDATION, Passes
from service.engine.data.partitions import LocalWorkers, SlicedFrame
from service.engine.data.statistics import bin_counts
from service.engine.learn.training import fit_partitioned, resolve_keywords
from service.engine.report import partitioned
from service.engine.report.assess import training_split
from service.engine.report.display import DisplayTree
from service.engine.report.display import bin_counts as points_counts
from service.engine.report.metrics import compute_metrics, outcomes_of
from service.errors import Invalid

ROWS = 6000
QUICK = {"target": "status", "algorithm": "gbdt", "params": {"n_estimators": 8, "max_depth": 3}}
IGNORED = ["opened", "w", "loss", "grade", "channel", "branch"]


def loans(n=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    income, score = rng.lognormal(10, 0.5, n).round(2), rng.normal(600, 50, n).round()
    job, city = rng.choice(["clerk", "Clerk ", "driver", "owner", ""], n), rng.zipf(1.3, n) % 700
    odds = -1.5 + (600 - score) / 40 + (job == "driver") + (city % 3 == 0) * 0.5 - np.log(income / 22_000)
    status = np.where(rng.random(n) < 1 / (1 + np.exp(-odds)), "bad", "good")
    return pl.DataFrame(
        {
            "loan_id": np.arange(n),
            "income": pl.Series(np.where(rng.random(n) < 0.1, np.nan, income), nan_to_null=True),
            "score": np.where(rng.random(n) < 0.05, -999, score).astype(int),
            "ratio": [f"{value:.3f}".replace(".", ",") + "0" for value in rng.random(n)],
            "job": job,
            "city": [f"c{code}" for code in city],
            "opened": [date(2023, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 500, n)],
            "w": rng.choice([0, 0.1, 1.7, 30.3], n),
            "loss": odds * 1000.1,
            "grade": np.digitize(odds, [-2, 0]),
            "channel": np.where(np.arange(n) % 2000 == 7, "fax", rng.choice(["web", "app"], n)),
            "branch": rng.integers(0, 40, n),
            "status": pl.Series(np.where(rng.random(n) < 0.1, rng.choice(["", "grey"], n), status)),
        }
    )


LOANS = loans()


@pytest.fixture(autouse=True)
def lowered(monkeypatch):
    monkeypatch.setattr(large, "MOST_ROWS", 1000)
    monkeypatch.setattr(preparation, "SAMPLE_ROWS", 1500)
    monkeypatch.setattr(groups, "SAMPLE_ROWS", 1000)


def asked(**options):
    return QUICK | {"exclude_labels": ["grey", "void"], "ignore": IGNORED} | options


def by_partitions(frame, count=1, batch_rows=None, progress=None, **options):
    parsed, validation, inherited = resolve_keywords(asked(**options), options.pop("based_on", None))
    workers = LocalWorkers(SlicedFrame(frame, batch_rows), count)
    return fit_partitioned(workers, parsed, validation, progress, inherited)


def whole(frame, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large, "MOST_ROWS", 10**9)
        return train(frame, **asked(**options))


def codes(model):
    return [notice.code for notice in model.warnings]


def without(*names):
    return [name for name in IGNORED if name not in names]


def with_customers(frame):
    ids = np.random.default_rng(1).integers(0, 2000, len(frame))
    texts = [None if own < 50 else "unknown" if own < 400 else f"C{own}" for own in ids]
    return frame.with_columns(customer_id=pl.Series(texts))


def with_copies(frame):
    return pl.concat([frame, frame.head(1500)]).drop("loan_id").sample(fraction=1, shuffle=True, seed=1)


CASES = {
    "default": (LOANS, {"columns": {"score": {"special": [-999]}}}),
    "weights": (
        LOANS,
        {"weight": "w", "ignore": without("w"), "params": QUICK["params"] | {"class_weight": "balanced"}},
    ),
    "number": (
        LOANS,
        {"target": "loss", "weight": "w", "ignore": [*without("w", "loss"), "status"], "exclude_labels": []},
    ),
    "classes": (LOANS, {"target": "grade", "ignore": without("grade"), "validation": {"fraction": 0.3}}),
    "time": (LOANS, {"validation": {"column": "opened", "from": "2024-01-01"}, "ignore": without("opened")}),
    "none": (LOANS, {"validation": "none"}),
    "scorecard": (LOANS, {"algorithm": "scorecard", "params": {}}),
    "cart": (LOANS, {"algorithm": "cart", "params": {"max_bins": 32}}),
}
GROUPED = {
    "ids": (with_customers(LOANS), {}),
    "ids in a scorecard": (with_customers(LOANS), {"algorithm": "scorecard", "params": {}}),
    "copies": (with_copies(LOANS), {}),
    "group": (LOANS, {"validation": {"group": "branch"}, "ignore": without("branch")}),
}


@pytest.mark.parametrize("case", CASES | GROUPED)
def test_the_model_depends_on_neither_the_workers_nor_the_batches(case, monkeypatch):
    monkeypatch.setattr(partitioned, "MEASURED_ROWS", 1000)
    frame, options = (CASES | GROUPED)[case]
    text = train(frame, **asked(**options)).to_json()
    assert by_partitions(frame, 3, 1999, **options).to_json() == text
    assert Model.from_json(text).to_json() == text


@pytest.mark.parametrize("case", CASES)
def test_the_split_and_the_exact_figures_are_those_of_the_whole_table(case):
    frame, options = CASES[case]
    model, expected = by_partitions(frame, 2, **options), whole(frame, **options)
    assert model.evaluation.fingerprint == expected.evaluation.fingerprint
    assert model.card()["validation"] == expected.card()["validation"]
    assert (model.target, model.other_columns) == (expected.target, expected.other_columns)
    assert model.warnings == expected.warnings
    sampled = {"percentiles", "edges", "counts"}
    assert [own.model_dump(exclude=sampled) for own in model.columns] == [
        own.model_dump(exclude=sampled) for own in expected.columns
    ]
    check_recount(model, frame)


def check_recount(model, frame):
    training, validation = training_split(model, frame)
    stored, display = model.evaluation, DisplayTree(model)
    for column, values in zip(model.columns, training.values.T, strict=True):
        assert column.counts == bin_counts(column, values)
    for figures, sample in [
        (stored.metrics, validation or training),
        (stored.metrics.get("training"), training),
    ]:
        for name, value in compute_metrics(outcomes_of(model, sample)).items() if figures else ():
            assert figures[name] == value
    pairs = [(stored.summary_nodes, display.count(training))] if model.summary else []
    if card := model.predictor.scorecard:
        pairs += zip(stored.validation_bins, points_counts(card, validation), strict=True)
    elif validation:
        pairs.append((stored.validation_nodes, display.count(validation)))
    for found, expected in pairs:
        assert found.samples == expected.samples
        assert np.allclose(found.weight, expected.weight) and np.allclose(found.totals, expected.totals)
    return training, validation


@pytest.mark.parametrize("case", ["ids", "copies", "group"])
def test_a_group_stays_on_one_side_and_is_found_again(case):
    frame, options = GROUPED[case]
    model, expected = by_partitions(frame, 2, **options), whole(frame, **options)
    training, validation = check_recount(Model.from_json(model.to_json()), frame)
    key = {"ids": "customer_id", "copies": "loss", "group": "branch"}[case]
    shared = set(frame[key][training.rows]) & set(frame[key][validation.rows])
    assert shared == ({None, "unknown"} if case == "ids" else set())
    assert len(validation) / (len(training) + len(validation)) == pytest.approx(0.2, abs=0.04)
    assert codes(model) == codes(expected) and model.card()["validation"]["estimated"]
    assert model.grouping.groups == pytest.approx(expected.grouping.groups, rel=0.1)
    assert model.grouping.copies == pytest.approx(expected.grouping.copies, rel=0.25)


@pytest.mark.parametrize(("frame", "options"), [CASES["default"], CASES["time"], GROUPED["ids"]])
def test_partitions_recognise_the_training_table(frame, options):
    model = by_partitions(frame, **options)
    workers = LocalWorkers(SlicedFrame(frame, 2500), 2)
    assert partitioned.is_own_table(Passes(workers, lambda _: None), model)
    roles = np.concatenate([own.state["rows"].role for own in workers.partitions])
    assert np.array_equal(np.flatnonzero(roles == VALIDATION), training_split(model, frame)[1].rows)
    for other in (frame.reverse(), frame.drop("status")):
        assert not partitioned.is_own_table(Passes(LocalWorkers(SlicedFrame(other)), lambda _: None), model)


def test_metrics_from_a_sample_say_so_and_keep_the_share_of_each_class(monkeypatch):
    exact = by_partitions(LOANS).evaluation.metrics
    monkeypatch.setattr(partitioned, "MEASURED_ROWS", 800)
    found = by_partitions(LOANS).evaluation.metrics
    assert "sample_rows" not in exact and found["sample_rows"] < 900 < found["rows"] == exact["rows"]
    assert found["bad_rate"] == pytest.approx(exact["bad_rate"])
    assert found["auc"] == pytest.approx(exact["auc"], abs=0.02)


def test_a_validation_dataset_is_measured_whole_and_checked_for_training_rows():
    other = loans(800, seed=1)
    model = by_partitions(LOANS, validation={"dataset": other})
    assert model.evaluation.metrics["auc"] == model.evaluate(other).metrics["auc"]
    assert "in_sample_validation" not in codes(model)
    leaky = by_partitions(LOANS, validation={"dataset": pl.concat([other, LOANS.tail(150)])})
    assert codes(leaky).count("in_sample_validation") == 1


def test_what_the_sample_misses_is_still_known():
    rows = pl.int_range(ROWS)
    frame = LOANS.with_columns(
        rare=pl.when(rows.is_in([5001, 5002, 5003])).then(rows / 8),
        note=pl.when(rows.is_in(range(4000, 4006))).then(pl.lit("seen")),
        grade=pl.when(rows.is_in(range(3000, 3004))).then(9).otherwise("grade"),
        status=pl.lit("x"),
    )
    options = {"target": "grade", "ignore": [*without("grade"), "note", "status"], "validation": "none"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(preparation, "SAMPLE_ROWS", 200)
        model = by_partitions(frame, 2, **options)
    rare = model.columns[-1]
    assert (rare.low, rare.high, rare.decimals, rare.edges, rare.counts) == (
        *(625.125, 625.375, 3),
        *([625.375], [3, 0, ROWS - 3]),
    )
    assert model.classes == [0, 1, 2, 9] and model.other_columns == whole(frame, **options).other_columns
    check_recount(Model.from_json(model.to_json()), frame)


def test_a_large_table_with_few_labels_is_fitted_as_a_small_one(monkeypatch):
    monkeypatch.setattr(large, "MOST_ROWS", 40_000)
    frame = pl.concat([LOANS.head(1400), *[LOANS.with_columns(status=pl.lit(""))] * 7]).drop("loan_id")
    model, expected = by_partitions(frame, 2), whole(frame)
    assert model.evaluation == expected.evaluation and model.training.tuning == expected.training.tuning


def test_a_code_with_many_rows_to_each_value_is_no_id():
    frame = LOANS.with_columns(officer_id=pl.int_range(ROWS) % 300)
    assert "officer_id" in [column.name for column in by_partitions(frame).columns]


@pytest.mark.parametrize(
    ("name", "cell", "code", "options"),
    [
        ("ratio", "oops", "mixed_column", {}),
        ("income", np.inf, "invalid_value", {}),
        ("w", -1.0, "invalid_weight", {"weight": "w", "ignore": without("w")}),
        ("opened", None, "invalid_validation", CASES["time"][1]),
        ("loss", np.inf, "invalid_value", CASES["number"][1] | {"weight": None}),
    ],
)
def test_a_faulty_cell_is_named_by_its_row_in_the_table(name, cell, code, options):
    row = int(np.flatnonzero((LOANS["status"] == "bad").to_numpy())[-1])
    frame = LOANS.with_columns(LOANS[name].clone().scatter(row, cell))
    for attempt in (
        lambda: by_partitions(frame, 3, 700, **options),
        lambda: train(frame, **asked(**options)),
    ):
        with pytest.raises(Invalid, match=f"in row {row + 1}") as caught:
            attempt()
        assert (caught.value.code, caught.value.where["row"]) == (code, row + 1)


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (LOANS, {"validation": {"folds": 2}}),
        (LOANS, {"algorithm": "id3", "params": {"max_depth": 1}}),
        (LOANS.with_columns(apps=pl.concat_list("job", "channel")), {}),
        (LOANS.head(900).with_columns(apps=pl.concat_list("job", "channel")), {}),
        (with_customers(with_copies(LOANS)), {}),
    ],
)
def test_what_partitions_cannot_do_is_refused_but_trains_in_memory(frame, options):
    with pytest.raises(Invalid, match="A folder trains") as caught:
        by_partitions(frame, **options)
    assert caught.value.code == "unsupported_on_folder"
    assert train(frame, **asked(**options)).to_json() == whole(frame, **options).to_json()


@pytest.mark.parametrize(("blank", "cell"), [(None, "2.5"), ("NA", "2.5"), ("", "2020-01-05")])
def test_text_that_is_blank_in_the_sample_is_not_taken_for_a_category(blank, cell, monkeypatch):
    monkeypatch.setattr(preparation, "SAMPLE_ROWS", 200)
    frame = LOANS.with_columns(rare=pl.Series([blank] * 5000 + [cell] * 4 + [blank] * 996, dtype=pl.String))
    with pytest.raises(Invalid, match="`rare` is nearly empty"):
        by_partitions(frame)


def test_a_small_table_is_gathered_and_some_workers_may_have_no_rows():
    assert by_partitions(LOANS.head(900), 3, 200).to_json() == whole(LOANS.head(900)).to_json()
    workers = LocalWorkers(SlicedFrame(LOANS), 4)
    for partition, bounds in zip(workers.partitions, [(0, 0), (0, 1), (1, 1), (1, ROWS)], strict=True):
        partition.start, partition.stop = bounds
    options = resolve_keywords(asked(), None)[0]
    assert fit_partitioned(workers, options).to_json() == train(LOANS, **asked()).to_json()


def test_any_kind_of_frame_gives_the_same_model():
    expected = train(LOANS, **asked()).to_json()
    assert train(LOANS.to_pandas(), **asked()).to_json() == expected
    assert train(LOANS.to_dicts(), **asked()).to_json() == expected


def test_progress_rises_and_can_cancel():
    seen = []
    by_partitions(LOANS, 2, 300, lambda share, stage: seen.append((share, stage)))
    assert [share for share, _ in seen] == sorted(share for share, _ in seen) and seen[-1] == (1, "assessing")
    assert sum(stage == "preparing" for _, stage in seen) > 10

    def cancel(share, _):
        if share > 0.05:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(LOANS, progress=cancel, **asked())


def test_the_model_can_be_evaluated_updated_and_built_on():
    model = train(LOANS, **asked())
    again = model.evaluate(LOANS).metrics
    assert (again["measured_on"], again["auc"]) == ("validation", model.evaluation.metrics["auc"])
    with pytest.raises(Invalid, match="already learned"):
        model.update(LOANS)
    assert model.update(loans(900, seed=2)).training.update.number == 1
    assert train(LOANS, based_on=model).predictor.outputs(np.zeros((1, 5))).tolist() == (
        model.predictor.outputs(np.zeros((1, 5))).tolist()
    )


@pytest.mark.soak
@pytest.mark.parametrize("algorithm", ["gbdt", "scorecard"])
def test_it_ranks_as_well_as_training_on_the_whole_table(algorithm, monkeypatch):
    monkeypatch.setattr(preparation, "SAMPLE_ROWS", 25_000)
    frame, options = loans(100_000), {"algorithm": algorithm, "params": {}}
    found, expected = (own(frame, **options).evaluation.metrics["auc"] for own in (by_partitions, whole))
    assert found == pytest.approx(expected, abs=0.003)
