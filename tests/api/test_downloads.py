"""Tables as XLSX, and the rows on which two versions differ."""

import polars as pl
import pytest

from service.engine.report import spreadsheet
from service.errors import TooLarge
from service.serving.decision_export import write_decisions_xlsx
from service.store.decisions import Search
from tests.book import decide
from tests.calls import POLICY, POOR, RICH, database_of, ok, refused, train, upload
from tests.loans import LATER, answers, run, sheet, table

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])
XLSX = {"format": "xlsx"}


def test_scores_have_texts_and_contributions(api, name, loans):
    frame = LATER.head(40).with_columns(备注=pl.lit("=1+1"))
    options = {"keep": ["id", "备注"], "reason_texts": True, "language": "zh", "contributions": True}
    job = run(api, name, "score", upload(api, frame.write_csv()), **options)
    download = api.get(job["result"]["output"], params=XLSX)
    assert download.headers["content-disposition"] == f'attachment; filename="scores-{job["id"]}.xlsx"'
    rows, asked = sheet(download), {"language": "zh", "explain": ["reasons", "contributions"]}
    assert [(row["id"], row["备注"]) for row in rows] == frame.select("id", "备注").rows()
    for row, answer in zip(rows, answers(api, name, frame, **asked), strict=True):
        reasons, shares = answer["explanation"]["reasons"], answer["explanation"]["contributions"]["features"]
        assert row["reason_1_text"] == (reasons[0]["text"] if reasons else None)
        assert {feature: row[f"contribution_{feature}"] for feature in shares} == pytest.approx(shares)


def test_the_rows_on_which_two_versions_differ(api, name, loans):
    ok(api.post(f"/models/{name}/revise", json={"policy": {"review": 0.05, "decline": 0.2}}), 201)
    options = {"against": f"{name}:2", "keep": ["id"], "profit": {"good": 1, "bad": -4}}
    result = run(api, name, "evaluate", loans.later, **options)["result"]
    ours, theirs = ([each["decision"] for each in answers(api, f"{name}:{n}", LATER)] for n in (1, 2))
    cases = LATER.select("id", "status", ours=pl.Series(ours), theirs=pl.Series(theirs))
    differing = cases.filter(pl.col("ours") != pl.col("theirs")).rows()
    rows = sheet(api.get(result["output"], params=XLSX))
    assert [
        (row["id"], row["outcome"], row["decision"], row["against_decision"]) for row in rows
    ] == differing
    approved = cases.filter(ours="approve")["status"]
    assert differing and result["profit"]["current"] == len(approved) - 5 * (approved == "bad").sum()

    same = table(api.get(run(api, name, "evaluate", loans.later, against=name)["result"]["output"]))
    assert same.is_empty() and "against_risk" in same.columns
    alone = run(api, name, "evaluate", loans.later)
    assert "output" not in alone["result"]
    refused(api.get(f"/jobs/{alone['id']}/output"), 404, "no_output")


def test_a_versions_rules(api, name, loans):
    download, rules = api.get(f"/models/{name}/rules", params=XLSX), ok(api.get(f"/models/{name}/rules"))
    assert download.headers["content-disposition"].endswith(f"{name}-1.rules.xlsx")
    for row, rule in zip(sheet(download), rules["items"], strict=True):
        assert (row["rule"] or "", row["risk"]) == (rule["rule"], pytest.approx(rule["risk"]))


def test_decisions_keep_the_types_that_they_came_with(server, api, name, monkeypatch, tmp_path):
    train(api, name, **POLICY | {"policy": {"decline": 0.5, "keep": ["note"]}})
    search = XLSX | {"model": name}
    assert sheet(api.get("/decisions", params=search)) == []
    notes = ["=cmd|' /C calc'!A0", "007", 7, 110101199003070011, ["北京"], None]
    decide(
        api, name, [(POOR, RICH)[at % 2] | {"note": note} for at, note in enumerate(notes)], list("012345")
    )
    rows = sorted(sheet(api.get("/decisions", params=search)), key=lambda row: row["reference"])
    assert [row["note"] for row in rows] == [*notes[:3], "110101199003070011", '["北京"]', None]
    assert [rows[0][name] for name in ("reference", "income", "risk", "decision")] == [
        "0",
        2000,
        1,
        "decline",
    ]

    monkeypatch.setattr(spreadsheet, "_MOST_ROWS", len(notes) - 1)
    with database_of(server) as database, pytest.raises(TooLarge, match="Excel"):
        write_decisions_xlsx(database, Search(name), tmp_path / "log.xlsx")
    assert not (tmp_path / "log.xlsx").exists()
