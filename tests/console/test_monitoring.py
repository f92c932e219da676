"""Outcomes, vintages, drift and updates."""

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from tests.calls import POLICY, new_key, ok, train, upload
from tests.console.analysis import give_file, percent, result, shows_rows
from tests.console.loans import loans as loan_table
from tests.console.visitor import TRAINING_MS


@pytest.mark.soak
def test_outcomes_are_reported_measured_and_learned_from(visit, sqlite_server, loans, name):
    api, cases = sqlite_server.http, loan_table(900)
    train(api, name, dataset=loans, **POLICY | {"params": {"max_depth": 3}})
    references = [f"{number:05}" for number in range(cases.height)]
    request = {"model": name, "records": cases.to_dicts(), "references": references, "explain": False}
    ok(api.post("/predict", json=request))
    book = pl.DataFrame({"reference": [*references, "stray"], "outcome": [*cases["status"], "good"]})
    analyst = visit()
    analyst.open(f"#/models/{name}:1/outcomes")
    give_file(analyst.field("File of outcomes"), "book.csv", book.write_csv().encode())
    analyst.press("Upload outcomes")
    analyst.sees("Outcomes recorded: 900", "References with no decision: 1 (stray)")
    analyst.field("Days until an outcome is known").fill("0")
    analyst.field("A vintage is a").select_option("year")
    analyst.press("Measure")
    found = result(api, f"/models/{name}/performance", mature_days=0, period="year")
    (vintage,) = found["groups"]
    rates = [percent(vintage["metrics"][rate]) for rate in ("bad_rate", "mean_risk")]
    row = (vintage["value"], 900, percent(vintage["approval_rate"]), vintage["metrics"]["rows"], *rates)
    shows_rows(analyst.panel("Vintages"), [row])
    expect(analyst.find("img", "Bad rate by vintage")).to_be_visible()

    analyst.follow("Update")
    expect(analyst.field("Days until an outcome is known")).to_have_value("0")
    analyst.press("Make a dataset")
    analyst.sees("Rows: 900.")
    analyst.press("Update the model")
    expect(analyst.find("link", f"{name}:2")).to_be_visible(timeout=TRAINING_MS)
    changes = ok(api.get(f"/models/{name}:2"))["changes"]
    shows_rows(
        analyst.panel("Update 1 since training"), [[change["detail"].replace("`", "")] for change in changes]
    )

    logged = ok(api.get(f"/models/{name}:2"))["lineage"]["dataset"]
    analyst.open(f"#/models/{name}:1/cutoffs?dataset={logged}")
    units = analyst.field("Counted for")
    expect(units).to_contain_text("Each unit of income")
    assert not {"Each unit of reference", "Each unit of risk"} & {*units.locator("option").all_inner_texts()}


@pytest.mark.soak
def test_drift_opens_an_input_in_view_and_says_what_it_left_out(visit, sqlite_server, name):
    api = sqlite_server.http
    wide = pl.DataFrame(np.random.default_rng(0).integers(0, 9, (200, 40))).with_columns(
        status=pl.when(pl.col("column_0") > 5).then(pl.lit("bad")).otherwise(pl.lit("good"))
    )
    train(api, name, dataset=upload(api, wide.write_csv()))
    request = {"model": name, "records": wide.head(45).to_dicts(), "references": list(map(str, range(45)))}
    ok(api.post("/predict", json=request))
    _, header = new_key(sqlite_server, "train", name)
    drift = ok(api.get(f"/models/{name}/drift", headers=header))
    analyst = visit(key=header["Authorization"].removeprefix("Bearer "))
    analyst.open(f"#/models/{name}:1/drift")
    analyst.sees(drift["detail"])
    last = drift["inputs"][-1]["name"]
    analyst.press(last)
    expect(analyst.find("heading", last)).to_be_in_viewport()

    unreadable = upload(api, wide.head(30).with_columns(column_0=pl.lit("n/a?")).write_csv())
    analyst.open(f"#/models/{name}:1/drift?dataset={unreadable}")
    analyst.sees("Rows left out, for a value that its input cannot take: 30")
