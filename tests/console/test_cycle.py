"""From a file to a monitored strategy, on Postgres with a separate worker."""

import io
import re
from collections import Counter

import openpyxl
import polars as pl
import pytest
from playwright.sync_api import expect

from tests.calls import ok
from tests.console.analysis import give_file, percent, shows_rows
from tests.console.loans import loans
from tests.console.visitor import TRAINING_MS
from tests.servers import Server, Worker

BOOK = loans(6000)
HISTORY, APPLICATIONS = BOOK.head(4000), BOOK.tail(2000)
# The user's own words, and those of a condition.
WORDS = [*BOOK.columns, *BOOK["employment"], *BOOK["status"], "credit"]
WORDS += ["and", "or", "not", "in", "is", "missing"]
NOT_OURS = re.compile("|".join(rf"(?<![a-z]){re.escape(word)}(?![a-z])" for word in set(WORDS)))


@pytest.fixture
def server(new_database_url, tmp_path):
    url = new_database_url("postgres")
    with Server(tmp_path, "--trainers=0", database_url=url) as server, Worker(tmp_path, database_url=url):
        yield server


@pytest.mark.soak
def test_the_whole_cycle(server, visit):
    analyst, api = visit(server), server.http
    dataset = screen_a_file(analyst, api)
    train(analyst, api)
    rule = mine_a_rule(analyst, api, dataset)
    set_the_policy(analyst, api, rule)
    release_with_a_challenger(analyst, api)
    answers = decide(analyst, api, rule)
    report_outcomes(analyst, answers)
    update(analyst, api)
    download_the_report(analyst)
    read_it_all_in_chinese(analyst, dataset, answers)


def latest_result(api):
    return ok(api.get(f"/jobs/{ok(api.get('/jobs'))['items'][0]['id']}"))["result"]


def screen_a_file(analyst, api):
    analyst.follow("Train a model")
    give_file(analyst.field("File"), "history.csv", HISTORY.write_csv().encode())
    analyst.press("Upload")
    analyst.is_at("history.csv")
    analyst.follow("Explore")
    analyst.find("button", "Screen the columns").wait_for()  # The page before has a Target too.
    analyst.field("Target").select_option("status")
    analyst.field("Bad outcome").select_option(label="bad")
    analyst.press("Screen the columns")
    expect(analyst.panel("Strength of each column")).to_contain_text("IV", timeout=TRAINING_MS)
    features = latest_result(api)["features"]
    shows_rows(
        analyst.panel("Strength of each column"), [(own["name"], f"{own['iv']:.3f}") for own in features]
    )
    assert features[-1]["name"] == "地区"  # It is noise.
    return ok(api.get("/datasets"))["items"][0]["id"]


def train(analyst, api):
    analyst.follow("Train a model")
    analyst.find("button", "Train").wait_for()
    analyst.field("Target").select_option("status")
    analyst.field("bad is the bad outcome").check()
    analyst.field("Use: 地区").uncheck()
    analyst.field("Model name").fill("credit")
    analyst.press("Train")
    analyst.is_at("credit:1", TRAINING_MS)
    analyst.sees(f"AUC{ok(api.get('/models/credit:1'))['metrics']['auc']:.3f}")


def mine_a_rule(analyst, api, dataset):
    analyst.open(f"#/data/{dataset}/screening")
    analyst.follow("Rule mining")
    analyst.press("Find rules")
    analyst.field("For the policy of").select_option("credit:1")
    analyst.panel("Mined rules").get_by_role("button", name="Add to the policy").first.click()
    rule = latest_result(api)["rules"][0]["policy_rule"]
    analyst.find("link", "Added: open the policy").click()
    return rule


def set_the_policy(analyst, api, rule):
    """Version 2 is the champion's strategy, and version 3 a bolder one."""
    for version, decline in ((2, 35), (3, 40)):
        analyst.enter("Review from a risk of (%)", "25")
        analyst.enter("Decline from a risk of (%)", str(decline))
        analyst.press("Save as a new version")
        analyst.is_at(f"credit:{version}")
        policy = ok(api.get(f"/models/credit:{version}"))["policy"]
        assert (policy["review"], policy["decline"], policy["rules"]) == (0.25, decline / 100, [rule])


def release_with_a_challenger(analyst, api):
    analyst.follow("Release")
    analyst.follow("Versions")
    analyst.press("Promote credit:2")
    analyst.find("dialog").get_by_role("button", name="Promote").click()
    analyst.sees("1 → 2")
    analyst.press("Add a challenger")
    analyst.field("Challenger").select_option(label="credit:3")
    analyst.enter("Share of applications (%)", "30")
    analyst.press("Confirm")
    analyst.sees("30.0% go to version 3")
    assert ok(api.get("/models/credit"))["version"] == 2


def decide(analyst, api, rule):
    references = [str(number) for number in APPLICATIONS["loan_id"]]
    request = {"model": "credit", "records": APPLICATIONS.drop("status").to_dicts(), "references": references}
    answers = dict(zip(references, ok(api.post("/predict", json=request))["results"], strict=True))
    shares = Counter(answer["model"] for answer in answers.values())
    assert shares.keys() == {"credit:2", "credit:3"} and 500 < shares["credit:3"] < 700
    hit = next(reference for reference, answer in answers.items() if rule["id"] in str(answer["rules"]))
    analyst.follow("Decisions")
    analyst.field("Reference").fill(hit)
    analyst.press("Search")
    expect(analyst.page.locator("tbody tr")).to_have_count(1)
    analyst.follow(hit)
    analyst.sees(rule["id"], f"{answers[hit]['risk']:.2%}")
    return answers


def report_outcomes(analyst, answers):
    decisions = pl.Series([answer["decision"] for answer in answers.values()])
    made = APPLICATIONS.filter(decisions != "decline").select(reference="loan_id", outcome="status")
    analyst.open("#/models/credit:2/card")
    analyst.follow("Watch")
    give_file(analyst.field("File of outcomes"), "book.csv", made.write_csv().encode())
    analyst.press("Upload outcomes")
    analyst.sees(f"Outcomes recorded: {made.height:,}")
    analyst.enter("Days until an outcome is known", "0")
    analyst.field("A vintage is a").select_option("year")
    analyst.press("Measure")
    approved, bad = percent((decisions == "approve").mean()), percent((made["outcome"] == "bad").mean())
    shows_rows(analyst.panel("Vintages"), [("2,000", approved, f"{made.height:,}", bad)])


def update(analyst, api):
    analyst.follow("Update")
    analyst.press("Make a dataset")
    analyst.sees("Rows: 2,000.")
    analyst.press("Update the model")
    expect(analyst.find("link", "credit:4")).to_be_visible(timeout=TRAINING_MS)
    moved = analyst.panel("Update 1 since training")
    changes = ok(api.get("/models/credit:4"))["changes"]
    shows_rows(moved, [[change["detail"].replace("`", "")] for change in changes])
    analyst.follow("credit:4")


def download_the_report(analyst):
    analyst.is_at("credit:4")
    analyst.follow("Report")
    analyst.press("Write the report")
    book = openpyxl.load_workbook(io.BytesIO(analyst.download("Download the report")))
    assert any("credit:4" in str(cell) for row in book["Summary"].values for cell in row)


def read_it_all_in_chinese(analyst, dataset, answers):
    """No page has an English phrase, outside the API's conditions and the user's own words."""
    analyst.press("中文")
    analyst.find("button", "English").wait_for()
    tabs = ("card", "tree", "reasons", "performance", "try", "cutoffs", "compare", "versions", "report")
    pages = [
        "models",
        "data",
        "jobs",
        "decisions",
        f"decisions/{next(iter(answers.values()))['decision_id']}",
    ]
    pages += [f"data/{dataset}{tab}" for tab in ("", "/screening", "/mining")]
    pages += [f"models/credit:4/{tab}" for tab in tabs]
    pages += [f"models/credit:2/{tab}" for tab in ("outcomes", "drift", "update", "score")]
    english = {}
    for address in pages:
        analyst.open(f"#/{address}")
        text = NOT_OURS.sub("·", analyst.page.locator("main").inner_text())
        if found := re.findall(r"\b[A-Za-z]+(?: [a-z]+\b)+", text):
            english[address] = set(found)
    assert english == {}
