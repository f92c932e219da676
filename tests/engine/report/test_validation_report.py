import ast
import hashlib
import io
import re
import zipfile
from functools import cache
from pathlib import Path
from typing import get_args

import openpyxl
import polars as pl
import pytest

from service import engine
from service.engine import Model, screen, update, validation_report
from service.engine.data import large
from service.engine.data.notice import Notice
from service.engine.options import Params, TrainOptions
from service.engine.report import partitioned
from service.engine.report.drift import drift
from service.engine.report.edits import Edit, edited
from service.engine.report.evaluate import EvaluateOptions, evaluate
from service.engine.report.exploring import ScreenFlag
from service.engine.report.rules import RulesOptions, rules
from service.engine.report.validation import ReportOptions
from service.engine.validation import findings
from service.engine.validation.settings import SETTINGS
from service.engine.validation.words import CHINESE, WARNINGS, Words, placeholders
from service.errors import Invalid
from tests.engine.report.loans import POLICY, fit, forest, loans, scorecard, tree

ENGINE = Path(engine.__file__).parent
PAYOFFS = {"good": 0.1, "bad": -0.3}
RULE = {"id": "deep_debt", "when": "debt > 0.9", "then": "decline", "reason": {"code": "K01"}}


class Report:
    """A report as openpyxl reads it: each sheet's rows, without their empty cells."""

    def __init__(self, model, frame=None, history=(), **options):
        self.content = validation_report(model, frame, ReportOptions(**options), history=history)
        self.book = openpyxl.load_workbook(io.BytesIO(self.content))
        self.sheets = {
            sheet.title: [[cell for cell in row if cell not in (None, "")] for row in sheet.values]
            for sheet in self.book
        }

    def row(self, sheet, first, nth=0):
        return [row[1:] for row in self.sheets[sheet] if row[:1] == [first]][nth]

    def text(self, sheet):
        return "\n".join(str(cell) for row in self.sheets[sheet] for cell in row)

    @property
    def gaps(self):
        rows = self.sheets["Summary"]
        return [row[0] for row in rows[rows.index(["Sheet", "Why"]) + 1 : rows.index(["Signatures"])]]


def figures(source, *names):
    return pytest.approx([dict(source)[name] for name in names])


@cache
def fair():
    """It is validated out of time, and has a rule and a protected column."""
    policy, validation = POLICY | {"rules": [RULE]}, {"column": "month", "from": "2024-05-01"}
    return fit(policy=policy, columns={"job": {"protected": True}}, validation=validation)


def test_every_figure_is_that_of_the_api():
    model, frame = fair(), loans(1)
    report = Report(model, frame, profit=PAYOFFS, amount="amount")
    found, stored = evaluate(model, frame, EvaluateOptions(by="month")), model.card()["metrics"]
    names = "rows", "bad_rate", "mean_risk", "auc", "ks"
    samples = {
        "Training rows (in-sample)": stored["training"],
        "Validation rows": stored,
        "The given dataset": found.metrics,
    }
    for name, metrics in samples.items():
        assert report.row("Summary", name) == figures(metrics, *names)
        assert report.row("Performance", name) == figures(
            metrics, *names, "gini", "brier", "log_loss", "accuracy"
        )
    assert report.row("Performance", "The given dataset", 1)[4:6] == figures(
        found.intervals.auc, "low", "high"
    )
    for group in found.groups:
        assert report.row("Periods", group.value)[:5] == figures(group.metrics, *names)
    bands = [row for row in report.sheets["Calibration"] if len(row) == 9 and row[0] != "Risk"]
    for row, band in zip(bands, found.bands, strict=True):
        assert row[1:5] == figures(band, "rows", "share", "mean_risk", "bad_rate")
    assert report.row("Policy", "Decline") == [0.4]
    assert report.row("Policy", "Decline", 1)[:3] == figures(
        found.decisions["decline"], "rows", "share", "bad_rate"
    )
    assert report.row("Policy", "deep_debt") == ["Decline", "debt > 0.9", "K01", "Not approved"]
    assert report.row("Policy", "deep_debt", 1)[1:4] == figures(found.rules[0], "rows", "share", "bad_rate")
    profit = evaluate(model, frame, EvaluateOptions(profit=PAYOFFS, amount="amount")).profit
    assert report.row("Policy", "Its profit on held-out rows") == figures(profit, "held_out")
    for group in found.fairness[0].groups:
        assert report.row("Fairness", group.value)[:3] == figures(
            group, "rows", "approval_rate", "impact_ratio"
        )
    for shift in drift(model, frame).inputs:
        assert report.row("Stability", shift.name)[:1] == figures(shift, "psi")
    inputs = {"features": ["income", "debt"], "validation": "none"}
    for feature in screen(frame, target="status", positive_class="bad", **inputs).features:
        assert report.row("Screening", feature.name)[:3] == figures(feature, "iv", "ks", "auc")
        for part in feature.bins:
            assert report.row("Screening bins", part.condition) == figures(
                part, "rows", "hit_rate", "bad_rate", "lift", "woe"
            )
    for own, given in zip(
        *(rules(model, RulesOptions(), table).items for table in (None, frame)), strict=True
    ):
        if own.is_leaf:
            parts = [(part.samples, part.bad_rate, part.lift) for part in (own.validation, given.validation)]
            numbers = [cell for cell in report.row("Rules", own.rule) if not isinstance(cell, str)]
            assert numbers == pytest.approx(
                [own.node, own.risk, own.samples, own.bad_rate, *parts[0], *parts[1]]
            )


def test_a_scorecards_sheet_gives_its_scores():
    model = scorecard()
    report, card = Report(model), model.card()["scorecard"]
    assert f"A score is {card['base_points']} plus" in report.text("Scorecard")
    answer = model.explain(loans().row(0, named=True))
    points = [report.row("Scorecard", line["bin"])[0] for line in answer["explanation"]["points"]]
    assert card["base_points"] + sum(points) == answer["score"]
    assert not {"Tree", "Summary tree", "Rules"} & report.sheets.keys()


def test_on_the_training_table_what_was_learned_is_marked():
    report = Report(fair(), loans())
    periods = [row[0] for row in report.sheets["Periods"] if str(row[:1]).startswith("['2024")]
    assert periods == [*(f"2024-0{month} (in-sample)" for month in range(1, 5)), "2024-05", "2024-06"]
    held = fair().card()["metrics"]["rows"]
    for sheet in ("Policy", "Calibration", "Stability", "Fairness"):
        assert f"Validation rows, {held:,} rows." in report.text(sheet)


def test_training_rows_in_another_table_are_marked():
    report = Report(fair(), loans().reverse())
    assert report.row("Summary", "The given dataset (in-sample)")
    assert all("in-sample." in report.text(sheet) for sheet in ("Tree", "Rules", "Stability"))
    assert report.row("Summary", "PSI of the output")[0].endswith("(Stable) (in-sample)")


def test_no_dataset_hides_the_leaves_that_failed_in_validation(monkeypatch):
    params = {"pruning": "none", "min_samples_leaf": 60, "shrinkage": 0}
    model = fit(params=params, validation={"fraction": 0.5})
    for frame in (None, loans(1).head(50), loans().reverse()):
        assert Report(model, frame).row("Summary", "Not holding up") == ["1 of 20 leaves"]
    monkeypatch.setattr(findings, "MOST_NODES", 38)
    assert Report(model).row("Summary", "Not holding up")[0].endswith("rules that are listed")


def test_the_best_cutoff_tells_of_the_approved_who_have_no_outcome():
    frame = loans(1).with_columns(status=pl.when(pl.row_index() % 2 == 0).then("status"))
    profit = evaluate(tree(), frame, EvaluateOptions(profit=PAYOFFS)).profit
    approved = frame.filter(tree().predict_proba(frame)[:, 0] < profit.best_cutoff)
    note = f"{approved['status'].is_null().mean():.1%} of the rows that the best cut-off approves"
    assert note in Report(tree(), frame, profit=PAYOFFS).text("Policy")
    assert "have no outcome" not in Report(tree(), loans(1), profit=PAYOFFS).text("Policy")


def test_fairness_says_that_it_counts_the_excluded_rows():
    frame = loans().with_columns(status=pl.when(pl.col("debt") < 0.7).then("status").otherwise(pl.lit("no")))
    model = fit(frame, exclude_labels=["no"], columns={"job": {"protected": True}})
    assert "also counts the rows whose outcome is no." in Report(model, frame).text("Fairness")


def test_the_first_sheet_names_what_needs_a_dataset_or_outcomes():
    assert Report(fair()).gaps == ["Screening", "Policy", "Periods", "Calibration", "Stability", "Fairness"]
    for frame in (loans(1).drop("status"), loans(1).with_columns(status=pl.lit(None, pl.String))):
        report = Report(fair(), frame)
        assert report.gaps == ["Screening", "Calibration"]
        decisions = evaluate(fair(), loans(1), EvaluateOptions()).decisions
        assert report.row("Policy", "Approve") == figures(decisions["approve"], "rows", "share")


def test_a_table_that_lacks_a_rules_field_is_judged_by_the_cutoffs_and_says_so():
    model = tree().revised(policy={"rules": [RULE | {"when": "blacklisted > 0"}]})
    report = Report(model, loans(1))
    assert "Rules read blacklisted, which the dataset lacks" in report.text("Policy")
    assert "by the cut-offs alone" in report.row("Summary", "Decisions")[0]


def test_a_table_with_one_outcome_still_gives_a_report():
    report = Report(tree(), loans(1).filter(status="good"))
    assert "Screening" in report.gaps and "outcomes are all alike" in report.text("Performance")


MODELS = {
    "c4.5": lambda: fit(algorithm="c4.5", params={"max_depth": 2}),
    "id3": lambda: fit(algorithm="id3", params={"max_depth": 2}, validation="none"),
    "forest": forest,
    "gbdt": lambda: fit(algorithm="gbdt", params={"n_estimators": 5}, policy=None),
    "folds": lambda: fit(validation={"folds": 3}, weight="w"),
    "scorecard": scorecard,
    "regression": lambda: tree("loss"),
    "classes": lambda: tree("kind"),
    "one leaf": lambda: fit(params={"min_samples_leaf": 2000}),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "frame",
    [
        pytest.param(lambda: None, marks=pytest.mark.soak),
        pytest.param(loans, marks=pytest.mark.soak),
        pytest.param(lambda: loans(1).drop("status", "loss", "kind"), marks=pytest.mark.soak),
        lambda: loans(1),
    ],
)
def test_every_kind_of_model_has_a_report_that_is_all_in_chinese(name, frame):
    model = MODELS[name]()
    report = Report(model, frame(), language="zh")
    metrics = model.card()["metrics"]
    figure = next(metrics[key] for key in ("auc", "accuracy", "rmse") if key in metrics)
    assert any(cell == pytest.approx(figure) for row in report.sheets["概要"] for cell in row)
    assert not any(map(str.isascii, report.sheets))
    # Options and users' own names and values stay as they are, and none of them has a capital.
    words = set(re.findall(r"\b[A-Z][a-z]+", "\n".join(map(report.text, report.sheets))))
    assert words <= {"Brier"}


def test_an_ensemble_says_what_it_cannot_show():
    report = Report(forest())
    assert "20 trees, so no table can show its rules" in report.text("Importance")
    for name, share in forest().card()["importances"].items():
        assert report.row("Importance", name)[0] == pytest.approx(share)
    for sheet in ("Summary tree", "Rules"):
        assert "Approximate" in report.text(sheet) and "Decline" not in report.text(sheet)


def test_an_ensembles_output_is_not_compared_with_itself():
    assert "The model's output" not in Report(forest(), loans()).text("Stability")
    assert Report(forest(), loans(1)).row("Stability", "The model's output")[0] > 0


def test_a_large_tree_is_listed_to_a_depth_and_says_so(monkeypatch):
    monkeypatch.setattr(findings, "MOST_NODES", 10)
    report = Report(tree())
    assert "below depth 2 are left out" in report.text("Tree")
    assert sorted(row[1] for row in report.sheets["Rules"] if row[1:] and isinstance(row[1], int)) == [
        3,
        4,
        5,
        6,
    ]


def test_edits_revisions_and_lineage_are_listed():
    edit = {"node": 2, "prune": True}
    model, made = edited(tree(), [Edit(**edit)], loans()), {"created_at": "2025-01-02T18:00:00+08:00"}
    history = [
        made | {"model": "credit:3", "origin": "revised", "revision": {"policy": {"decline": 0.4}}},
        made | {"model": "credit:2", "origin": "revised", "revision": {"edits": [edit]}},
        made | {"model": "credit:1", "origin": "trained", "dataset": ["a", "b"], "created_by": "li"},
    ]
    report = Report(model, history=history)
    assert report.row("Summary", "Model") == ["credit:3"] and report.row("Summary", "Edited by hand")
    assert report.row("Settings", "credit:2") == ["Node 2: drop its split"]
    assert report.row("Settings", "credit:3") == ["policy.decline", "0.4"]
    assert report.row("Settings", "Maximum depth") == ["max_depth", "3", "User"]
    assert report.row("Data", "Created") == ["2025-01-02 10:00 UTC"] and report.row("Data", "Dataset") == [
        "a, b"
    ]
    history[1]["revision"] = {"edits": [{"feature": "apps", "item": "loan", "bin": 0, "merge": 1}]}
    assert 'Bin 0 of `apps["loan"]`' in Report(model, history=history).text("Settings")
    assert "The edits are in the lineage" in Report(model).text("Settings")


def test_an_updates_changes_are_listed():
    model = update(tree(), loans(2).with_columns(pl.col("income") * 2))
    changes, report = model.card()["changes"], Report(model)
    assert len(changes) > 1 and all(change["detail"] in report.text("Settings") for change in changes)
    before = model.card()["update"]["previous_metrics"]
    assert report.row("Performance", "The earlier version")[3:4] == figures(before, "auc")
    assert not re.search(r"\b[A-Z][a-z]+ [a-z]+", Report(model, language="zh").text("设置"))


def test_users_text_stays_text():
    name, level = "=Summary!$A$1", '=HYPERLINK("http://a.example") {0}'
    frame = loans().with_columns(pl.col("job").replace({"temp": level, "stable": "00123"}), **{name: "debt"})
    model = fit(frame.drop("debt"), columns={"job": {"protected": True}})
    history = [{"model": "a&b", "origin": "trained", "created_at": "2025-01-01"}]
    report = Report(model, frame.with_columns(pl.col(name) / 2), history, by=name)
    assert report.row("Fairness", level) and report.row("Fairness", "00123") and report.row("Data", name)
    cells = [cell for sheet in report.book for row in sheet.rows for cell in row]
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in cells)
    with zipfile.ZipFile(io.BytesIO(report.content)) as parts:
        charts = [parts.read(part).decode() for part in parts.namelist() if "charts/chart" in part]
    sources = [source for chart in charts for source in re.findall("<c:f>(.*?)</c:f>", chart)]
    assert len(charts) > 10 and all(source.startswith("'Chart data'!") for source in sources)


def test_the_signed_digest_is_that_of_the_saved_model(tmp_path):
    tree().save(path := tmp_path / "model.json")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert Report(Model.load(path)).row("Summary", "SHA-256 of the model") == [digest]


def test_it_is_ready_to_print():
    book = Report(tree(), loans(1)).book
    assert book.sheetnames[0] == "Summary" and book["Chart data"].sheet_state == "hidden"
    assert all(sheet.sheet_properties.pageSetUpPr.fitToPage for sheet in book.worksheets[:-1])
    assert all(book[name].freeze_panes and book[name].print_title_rows for name in ("Tree", "Rules"))


@pytest.mark.parametrize(
    ("target", "frame", "options", "code"),
    [
        ("status", None, {"by": "month"}, "unused_option"),
        ("status", loans, {"by": "moth"}, "unknown_column"),
        ("status", lambda: loans().drop("debt"), {}, "unknown_column"),
        ("loss", loans, {"profit": PAYOFFS}, "needs_two_classes"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(target, frame, options, code):
    with pytest.raises(Invalid) as refusal:
        validation_report(tree(target), frame and frame(), ReportOptions(**options))
    assert refusal.value.code == code


def texts_in(folder):
    """Yield the source's string constants, but for docstrings and the parts of f-strings."""
    for path in folder.glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
        skipped |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        constants = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in skipped)
        yield from (text for text in constants if isinstance(text, str))


def test_every_phrase_and_setting_has_its_chinese():
    texts = set(texts_in(ENGINE / "validation"))
    phrases = {text for text in texts if re.match(r"\(?[A-Z]+[a-z]|[{`]|\w+ \w", text)}
    assert phrases - CHINESE.keys() == {"Arial", "General"} and CHINESE.keys() <= texts
    assert all(len(placeholders(phrase)) == len(placeholders(CHINESE[phrase])) for phrase in CHINESE)
    assert {*Params.model_fields, *TrainOptions.model_fields} - SETTINGS.keys() == {
        "columns",
        "params",
        "policy",
    }


def test_every_warning_has_its_chinese_even_without_facts():
    source = "\n".join(path.read_text("utf-8") for path in ENGINE.rglob("*.py"))
    ways = (
        r'\bcode="(\w+)"',
        r'"code": "(\w+)"',
        r'\bcode, \w+ = "(\w+)"',
        r'\bcode = "(\w+)"',
        r'"(\w+_ignored)"',
    )
    codes = {code for way in ways for code in re.findall(way, source)} | set(get_args(ScreenFlag))
    assert len(codes) > 30 and codes - WARNINGS.keys() == set()
    for code in WARNINGS:
        notice = Notice(code=code, feature="x", detail="In English.")
        assert not any(text.isascii() for text in (Words("zh").title(notice), Words("zh").warning(notice)))
        assert Words("en").warning(notice) == "In English."


def test_every_warning_is_on_the_first_sheet_with_its_facts():
    status = (
        pl.when(pl.int_range(3000) >= 7).then("status").when(pl.int_range(3000) >= 3).then(pl.lit("open"))
    )
    frame = loans().with_columns(status=status, income=pl.col("income").fill_null(-9999))
    model = fit(frame, exclude_labels=["open"], positive_class=None, policy=None, ignore=["loss", "kind"])
    model, warnings = Model.from_json(model.to_json()), model.card()["warnings"]
    english, text = Report(model).text("Summary"), Report(model, language="zh").text("概要")
    assert len(warnings) >= 5 and all(own["detail"] in english for own in warnings)
    assert all(WARNINGS[own["code"]]["title"]["zh"] in text for own in warnings)
    assert all(
        fact in text for fact in ("3000 行中的 4 行", "2996 行中有 3 行", "`income` 中的 -9999", "“bad”")
    )


def test_a_protected_date_is_not_taken_for_the_periods():
    frame = loans().select(pl.col("month").str.replace("2024", "1980").alias("born"), pl.all())
    report = Report(fit(frame, columns={"born": {"protected": True}}), frame)
    assert "2024-01" in report.text("Periods") and "1980" not in report.text("Periods")


def test_figures_from_a_sample_of_a_large_table_say_so(monkeypatch):
    monkeypatch.setattr(large, "MOST_ROWS", 1000)
    monkeypatch.setattr(partitioned, "MEASURED_ROWS", 2000)
    model = engine.train(loans(), target="status", algorithm="scorecard", features=["income", "debt"])
    rows = model.card()["metrics"]["training"]["sample_rows"]
    note = f"Training rows (in-sample): the figures are estimated from a sample of {rows:,} of its rows."
    assert note in Report(model).text("Summary")
    assert "from a sample" not in Report(model, loans()).text("Summary")
