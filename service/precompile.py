"""Fill the cache of compiled loops ahead of use, by doing each kind of work once on a small table."""

from itertools import product
from typing import Any

import polars as pl

from service.demo import OPTIONS, synthetic_loans
from service.engine import mine_rules, screen, train, warm_up
from service.engine.data.partitions import LocalWorkers, SlicedFrame
from service.engine.explain import json_writer
from service.engine.files.reading import Limits, ReadOptions, read_table
from service.engine.learn.training import fit_large
from service.engine.options import TrainOptions
from service.engine.report.edits import Edit, edited
from service.engine.report.evaluate import EvaluateOptions, evaluate
from service.engine.report.export import export
from service.engine.report.score import ScoreOptions, score

_FEW_TREES = {"n_estimators": 3}
_PARTITIONED_ROWS = 70_000  # With fewer, the coordinator would fit them itself.
_SCORECARD: dict[str, Any] = OPTIONS | {"algorithm": "scorecard", "params": {}}
_TRAININGS: list[dict[str, Any]] = [
    {**OPTIONS, "params": {"missing": "surrogate", "pruning": "mdl"}},
    {"target": "status", "columns": {"debt_ratio": {"monotone": "increasing"}}, "positive_class": "bad"},
    {"target": "status", "algorithm": "c4.5"},
    {"target": "status", "algorithm": "id3"},
    _SCORECARD,
    *(
        {"target": target, "algorithm": algorithm, "params": params}
        for target in ("status", "employment", "debt_ratio")
        for algorithm, params in [("cart", {}), ("random_forest", _FEW_TREES), ("gbdt", _FEW_TREES)]
    ),
]


def compile_all() -> None:
    warm_up()
    json_writer.warm_up()
    loans = synthetic_loans()
    loans[0, "income"] = None
    frame, _ = read_table(loans.write_csv().encode(), ReadOptions(), Limits())
    read_table(b"amount;rate\n1,5;2\n")  # Numbers that stay text have a loop of their own,
    train(loans.cast({"debt_ratio": pl.Float32}), **OPTIONS)  # and so have 32-bit floats.
    for options in _TRAININGS:
        model = train(frame, **options)
        model.predict(frame)
        list(score(model, frame, ScoreOptions()))
    boosted = train(
        frame, target="status", algorithm="gbdt", params={"n_estimators": 20, "early_stopping": False}
    )
    boosted.predict(pl.concat([frame] * 4))  # Many rows of many shallow trees have a loop of their own.
    fair = train(frame, target="status", positive_class="bad", columns={"employment": {"protected": True}})
    evaluate(fair, frame, EvaluateOptions.model_validate({"profit": {"good": 0.1, "bad": -0.6}}))
    screen(frame, target="status")
    mine_rules(frame, target="status", try_=["income < 3000"])
    export(train(frame, **_SCORECARD), "text")
    edited(train(frame, **OPTIONS), [Edit(node=1, prune=True)], frame)
    _compile_items(frame)
    _compile_partitions()


def _compile_items(loans: pl.DataFrame) -> None:
    is_bad = (loans["status"] == "bad").to_list()
    apps = [[f"app{row % 97}", *["loans"] * bad * (row % 3)] for row, bad in enumerate(is_bad)]
    frame = loans.with_columns(apps=pl.Series(apps))
    for target in ("status", "employment"):
        for algorithm, params in [("cart", {}), ("cart", {"pruning": "none"}), ("gbdt", _FEW_TREES)]:
            model = train(frame, target=target, algorithm=algorithm, params=params)
            list(score(model, frame, ScoreOptions()))
            evaluate(model, frame, EvaluateOptions())


def _compile_partitions() -> None:
    rows = pl.int_range(pl.len())
    frame = synthetic_loans(_PARTITIONED_ROWS).with_columns(
        customer_id=pl.format("C{}", rows // 2), branch=pl.format("branch {}", rows % 300)
    )
    for target, algorithm in [*product(("status", "debt_ratio"), ("cart", "gbdt")), ("status", "scorecard")]:
        params = {"cart": {"max_bins": 255}, "gbdt": _FEW_TREES}.get(algorithm, {})
        options = TrainOptions.model_validate({"target": target, "algorithm": algorithm, "params": params})
        fit_large(LocalWorkers(SlicedFrame(frame)), options)
