"""Comparing versions, releasing one, and what callers were then told."""

import csv
from io import BytesIO
from zipfile import is_zipfile

import pytest
from playwright.sync_api import expect

from tests.calls import POLICY, POOR, ok, predict, train, upload


@pytest.mark.soak
def test_a_comparison_has_every_difference_and_only_those(visit, sqlite_server, name):
    api = sqlite_server.http
    dataset = upload(api)
    train(api, name, dataset=dataset, positive_class="bad")
    changes = {
        "edits": [{"node": 0, "threshold": 6000}],
        "columns": {"income": {"required": True, "reason": {"text": "Too poor"}}},
        "policy": {"decline": 0.5},
    }
    ok(api.post(f"/models/{name}:1/revise", json=changes), 201)
    ok(api.post(f"/models/{name}:1/revise", json={"policy": {"decline": 0.5}}), 201)
    train(api, name, dataset=dataset, positive_class="good", columns={"income": {"type": "categorical"}})
    analyst = visit(refusals=[422])  # Versions with opposite bad outcomes cannot be evaluated together.
    analyst.open(f"#/models/{name}:4/compare?against={name}:1")
    analyst.sees("Bad outcomegoodbad", "incomeTypeCategoryNumber")
    analyst.open(f"#/models/{name}:3/compare?against={name}:1")
    analyst.sees("They give the same answer to every row.", "PolicyDecline50%–")
    analyst.open(f"#/models/{name}:2/compare?against={name}:1")
    analyst.sees(
        "incomeRequiredYesNo", "Too poor", "Node 0Branchesincome <= 6000", f"Accepted only by {name}:12"
    )
    expect(analyst.panel("Where the answers differ").locator("table")).to_have_count(0)
    analyst.press("Open the rows that differ")
    expect(analyst.panel("For whom it changes").locator("tbody tr")).to_contain_text(["5900", "5900"])
    rows = csv.DictReader(analyst.download("Download CSV").decode("utf-8-sig").splitlines())
    assert [(row["income"], row["decision"]) for row in rows] == [("5900", "decline")] * 2

    analyst.follow("Report")
    analyst.press("Write the report")
    analyst.sees("The report is ready.")
    analyst.page.reload()
    assert is_zipfile(BytesIO(analyst.download("Download the report")))


@pytest.mark.soak
def test_a_release_never_undoes_another_and_a_challenger_gets_its_share(visit, sqlite_server, name):
    api = sqlite_server.http
    for _ in range(4):
        train(api, name)

    def release(version):
        ok(api.put(f"/models/{name}/aliases/live", json={"version": version}))

    def confirm(verb):
        admin.find("dialog").get_by_role("button", name=verb).click()

    release(2)
    ok(api.delete(f"/models/{name}:1"), 204)
    admin = visit(refusals=[409, 422])
    admin.open(f"#/models/{name}:2/versions")
    expect(admin.page.get_by_role("button", name="Roll back")).to_have_count(0)
    admin.press(f"Promote {name}:4")
    admin.field("Alias").fill("Live")
    confirm("Promote")
    expect(admin.find("alert")).to_contain_text("in lower case")
    release(3)
    admin.field("Alias").fill("live")
    confirm("Promote")
    admin.press("Show the latest")
    admin.sees("Roll back to version 2")
    release(4)
    admin.press("Roll back to version 2")
    confirm("Roll back")
    admin.press("Show the latest")
    admin.sees("Roll back to version 3")

    admin.press("Add a challenger")
    admin.field("Challenger").select_option(label=f"{name}:2")
    admin.field("Share of applications (%)").fill("7")
    confirm("Confirm")
    admin.sees(f"{name}:2 answers 7% of the live applications.")
    admin.is_at("challenger, 7%")
    now = ok(api.get(f"/models/{name}/aliases"))
    assert (now["aliases"], now["challengers"]) == ({"live": 4}, {"live": {"version": 2, "share": 0.07}})
    admin.press("End the challenger")
    confirm("Confirm")
    admin.sees("Add a challenger")
    assert ok(api.get(f"/models/{name}/aliases"))["challengers"] == {}


def test_a_decision_is_found_and_shown_as_it_was_given(visit, sqlite_server, name):
    api = sqlite_server.http
    train(api, name, **POLICY)
    answer = ok(predict(api, name, POOR, reference=f"{name}-1", explain=["rule"]))
    ok(predict(api, name, POOR, reference=f"{name}-2"))
    admin = visit()
    admin.open("#/decisions")
    admin.field("Reference").fill(f" {name}-1 ")
    admin.page.reload()
    _, line = admin.download("Download as CSV").decode().splitlines()
    assert answer["decision_id"] in line
    admin.press("Search")
    expect(admin.page.locator("tbody tr")).to_have_count(1)
    admin.follow(f"{name}-1")
    admin.sees(answer["explanation"]["rule"])

    admin.open(f"#/models/{name}/try")
    admin.field("income").fill("900000")  # Its leaf approves, but a warning has it reviewed.
    admin.press("Predict")
    admin.sees("A warning")
    admin.lit_nodes()
    expect(admin.page.locator("main .badge:is(.good, .warn, .bad):not(h1 *)")).to_have_text(["Review"])

    admin.follow("Card")
    admin.press("SQL")
    admin.field("Dialect").select_option("hive")
    admin.field("Table").fill("risk.loans")
    expected = api.get(f"/models/{name}/export?format=sql&dialect=hive&table=risk.loans").content
    assert admin.download("Download") == expected
