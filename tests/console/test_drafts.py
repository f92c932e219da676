"""Typed work is kept, and the console outlasts a server that is out of reach."""

import re

import pytest
from playwright.sync_api import expect

from tests.calls import CSV, POLICY, ok, train
from tests.console.visitor import TRAINING_MS


@pytest.mark.soak
def test_the_training_form_outlasts_everything_but_signing_out(visit, sqlite_server, name):
    analyst = visit()
    analyst.follow("Data")
    analyst.field("File").set_input_files({"name": "few.csv", "mimeType": "text/csv", "buffer": CSV.encode()})
    analyst.press("Upload")
    analyst.field("Target").select_option("status")
    analyst.field("bad is the bad outcome").check()
    analyst.field("Use: region").uncheck()
    analyst.field("Validation").select_option(label="Out of time")
    analyst.field("Time column").select_option("region")
    typed = {"Special codes: income": "-1", "Maximum depth": "2", "Hold out from": "9", "Model name": name}
    for label, text in typed.items():
        analyst.field(label).fill(text)

    def all_is_there():
        for label, text in (typed | {"Target": "status", "Time column": "region"}).items():
            expect(analyst.field(label)).to_have_value(text)
        expect(analyst.field("bad is the bad outcome")).to_be_checked()
        expect(analyst.field("Use: region")).not_to_be_checked()

    for label, text in {"Missing marker": "?", "Header line": "1"}.items():
        analyst.page.get_by_text("Read it differently").click()
        analyst.field(label).fill(text)
        before = analyst.page.locator("h1").element_handle()
        analyst.press("Read again")
        before.wait_for_element_state("hidden")
    expect(analyst.field("Missing marker")).to_have_value("?")
    all_is_there()
    analyst.open("#/decisions")
    analyst.page.go_back()
    all_is_there()
    analyst.press("中文")  # This reloads the page.
    expect(analyst.field("模型名称")).to_have_value(name)
    analyst.press("English")
    all_is_there()

    analyst.field("Time column").select_option("income")
    analyst.field("Use: region").check()
    analyst.press("Train")  # No row comes before 9, which only the job can find.
    analyst.follow("Back to the form")
    expect(analyst.field("Hold out from")).to_have_value("9")
    job = ok(sqlite_server.http.get("/jobs?limit=1"))["items"][0]
    assert ok(sqlite_server.http.get(f"/jobs/{job['id']}?wait=300"))["status"] == "failed"
    analyst.open(f"#/jobs/{job['id']}")
    expect(analyst.find("alert")).to_be_visible()
    analyst.follow("Back to the form")
    expect(analyst.field("Model name")).to_have_value(name)
    analyst.press("Sign out")
    analyst.is_at("Sign in")
    assert analyst.page.evaluate("sessionStorage.length") == 0


@pytest.mark.soak
def test_texts_grades_edits_and_a_record_outlast_a_change_of_tab(visit, sqlite_server, name):
    api = sqlite_server.http
    train(api, name, columns={"income": {"reason": {"code": "R1", "text": "Low income"}}}, **POLICY)
    analyst = visit()
    analyst.open(f"#/models/{name}:1/tree")
    analyst.field("Cut on income").fill("2000")
    analyst.press("Move the cut")
    analyst.follow("Try a record")
    analyst.field("income").fill("1234")
    analyst.follow("Reasons and grades")
    analyst.field("Chinese text: income, it is too low").fill("收入过低")
    analyst.field("Code: income, it is too high").fill("R9")
    analyst.field("Shown as: region").fill("Area")
    analyst.press("Add a grade")
    analyst.field("Name of grade 1").fill("E")
    analyst.field("Least risk of grade 1").fill("7")
    analyst.follow("Tree")
    analyst.sees("Node 0: cut at 2000")
    analyst.page.reload()
    analyst.follow("Reasons and grades")
    expect(analyst.field("Name of grade 1")).to_have_value("E")
    analyst.press("Save as a new version")
    analyst.is_at(f"{name}:2")
    card = ok(api.get(f"/models/{name}:2"))
    income, region = card["inputs"]
    assert (card["policy"]["grades"], card["policy"]["decline"], region["label"]) == (
        {"E": 0.07},
        0.5,
        "Area",
    )
    assert income["reason"] == {
        "code": "R1",
        "text": {"en": "Low income", "zh": "收入过低"},
        "low": None,
        "high": {"code": "R9", "text": None},
    }
    analyst.follow("Try a record")
    expect(analyst.field("income")).to_have_value("1234")
    analyst.sees("Low income", "GradeE")


@pytest.mark.soak
def test_jobs_are_followed_through_a_lost_connection(visit, sqlite_server, name):
    api = sqlite_server.http
    dataset = ok(api.post("/datasets", files={"file": (f"{name}.csv", CSV)}), 201)["id"]

    job = ok(api.post("/train", json={"name": name, "dataset": dataset, "target": "status"}), 202)
    analyst = visit(refusals=[502])
    page, its_address = analyst.page, re.compile(f"/jobs/{job['id']}")

    # The page hears that the job is running, however soon it ends.
    running = job | {"status": "running", "stage": "training"}
    page.route(its_address, lambda route: route.fulfill(json=running))
    page.route("**/jobs", lambda route: route.fulfill(json={"items": [running], "next": None}))
    page.route("**/key", lambda route: route.fulfill(status=502), times=1)
    page.evaluate("address => location.hash = address", f"#/jobs/{job['id']}")
    page.reload()
    analyst.sees(f"{name} · {name}.csv", "Cancel the job")
    page.route(its_address, lambda route: route.abort(), times=2)
    expect(page.get_by_text("Reconnecting to the server…")).to_be_visible()
    expect(page.get_by_text("Reconnecting to the server…")).to_be_hidden()
    expect(analyst.find("button", "Cancel the job")).to_be_visible()
    analyst.faults[:] = [fault for fault in analyst.faults if "ERR_FAILED" not in fault]

    analyst.follow("Jobs")
    analyst.sees(f"{name}{name}.csvRunning")
    page.unroute(its_address)
    expect(page.locator("tbody tr")).to_contain_text(f"Succeeded{name}:1", timeout=TRAINING_MS)
