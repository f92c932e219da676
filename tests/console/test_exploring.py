"""Screening columns, mining rules, and scoring a file."""

import io

import openpyxl
import polars as pl
import pytest
from playwright.sync_api import expect

from tests.calls import POLICY, ok, train
from tests.console.analysis import give_file, percent, result, shows_rows
from tests.console.loans import MARKUP
from tests.console.loans import loans as loan_table

ASKED = {"target": "status", "positive_class": "bad"}


@pytest.mark.soak
def test_columns_are_screened_and_rules_reach_a_policy(visit, sqlite_server, loans, name):
    api = sqlite_server.http
    train(api, name, dataset=loans, **POLICY | {"params": {"max_depth": 2}})
    analyst = visit(refusals=[422])
    analyst.open(f"#/data/{loans}/screening")
    analyst.field("Target").select_option("status")
    analyst.field("Bad outcome").select_option(label="bad")
    analyst.press("Screen the columns")
    features = result(api, f"/datasets/{loans}/screen", **ASKED)["features"]
    shows_rows(
        analyst.panel("Strength of each column"), [(own["name"], f"{own['iv']:.3f}") for own in features]
    )
    analyst.press("employment")
    (employment,) = (own for own in features if own["name"] == "employment")
    bins = [(own["condition"], f"{own['rows']:,}", percent(own["bad_rate"])) for own in employment["bins"]]
    shows_rows(analyst.panel("employment"), bins)
    expect(analyst.find("img", "Bins of employment")).to_be_visible()

    analyst.follow("Rule mining")
    conditions = analyst.field("Your own conditions, one on each line")
    conditions.fill("income < 3000\n\nincome ? 5")
    analyst.press("Find rules")
    expect(analyst.page.locator("mark")).to_have_text("?")
    conditions.fill("income < 3000")
    analyst.press("Find rules")
    mined = result(api, f"/datasets/{loans}/rules", **ASKED, **{"try": ["income < 3000"]})
    rules = [(own["when"], own["verdict"].title(), own["validation"]["rows"]) for own in mined["rules"]]
    shows_rows(analyst.panel("Mined rules"), rules)
    analyst.field("For the policy of").select_option(f"{name}:1")
    for title in ("Mined rules", "Your rules"):
        analyst.panel(title).get_by_role("button", name="Add to the policy").first.click()
    analyst.find("link", "Added: open the policy").first.click()
    analyst.press("Save as a new version")
    analyst.is_at(f"{name}:2")
    added = [mined[kind][0]["policy_rule"] for kind in ("rules", "tried")]
    assert ok(api.get(f"/models/{name}:2"))["policy"]["rules"] == added


@pytest.mark.soak
def test_exploring_takes_weights_special_codes_and_protected_columns(visit, sqlite_server, loans):
    analyst = visit()
    analyst.open(f"#/data/{loans}/screening")
    analyst.field("Target").select_option("status")
    analyst.field("Bad outcome").select_option(label="bad")
    analyst.field("Weight column").select_option(MARKUP)
    analyst.page.get_by_text("Columns: leave out").click()
    analyst.field("Protected: employment").check()
    analyst.field("Special codes: late_payments").fill("0")
    analyst.press("Screen the columns")
    columns = {"employment": {"protected": True}, "late_payments": {"special": [0]}}
    found = result(sqlite_server.http, f"/datasets/{loans}/screen", **ASKED, weight=MARKUP, columns=columns)
    strengths = analyst.panel("Strength of each column")
    shows_rows(strengths, [(own["name"], f"{own['iv']:.3f}") for own in found["features"]])
    expect(strengths).not_to_contain_text("employment")
    analyst.press("late_payments")
    (late,) = (own for own in found["features"] if own["name"] == "late_payments")
    shows_rows(analyst.panel("late_payments"), [(own["condition"],) for own in late["bins"]])


@pytest.mark.soak
def test_a_file_is_scored_and_downloaded_with_its_reasons(visit, sqlite_server, loans, name):
    api, cases = sqlite_server.http, loan_table(200).drop("status")
    train(api, name, dataset=loans, **POLICY | {"params": {"max_depth": 3}})
    analyst = visit()
    analyst.open(f"#/models/{name}:1/score")
    give_file(analyst.field("File"), "june.csv", cases.write_csv().encode())
    analyst.press("Upload")
    expect(analyst.field("loan_id")).to_be_checked()
    analyst.field("Language of the reasons").select_option("zh")
    analyst.press("Score the rows")
    analyst.sees("Rows200Not scored0")
    analyst.follow("Model")
    analyst.follow("Score a file")
    scores = pl.read_csv(analyst.download("Download CSV"))
    request = {"model": name, "records": cases.to_dicts(), "language": "zh"}
    answers = ok(api.post("/predict", json=request))["results"]
    assert scores["loan_id"].equals(cases["loan_id"])
    assert scores["decision"].to_list() == [answer["decision"] for answer in answers]
    reasons = [answer["explanation"]["reasons"] for answer in answers]
    assert any(reasons)
    assert all(own[0]["text"] in row for own, row in zip(reasons, scores.rows(), strict=True) if own)
    heading, *rows = openpyxl.load_workbook(io.BytesIO(analyst.download("Download XLSX"))).active.values
    assert (list(heading), len(rows)) == (scores.columns, 200)
