"""From a file to a released model and its decisions, in a real browser. The API is the oracle."""

import re

from playwright.sync_api import expect

from tests.calls import ok, predict
from tests.console.loans import MARKUP, SCRIPT, loans, loans_csv
from tests.console.visitor import TRAINING_MS

RECORD = {"income": 2100, MARKUP: 0.83, "late_payments": 3, "employment": SCRIPT}


def test_the_whole_journey(visit, sqlite_server, name):
    analyst, api = visit(), sqlite_server.http
    upload(analyst)
    train(analyst, api, name)
    edit_the_tree(analyst, api, name)
    choose_cutoffs(analyst, api, name)
    try_a_record(analyst, api, name)
    compare_and_release(analyst, api, name)
    look_up_a_decision(analyst, api, name)
    see_drift(analyst, api, name)


def upload(analyst):
    analyst.follow("Train a model")
    file = {"name": f"{MARKUP}.csv", "mimeType": "text/csv", "buffer": loans_csv().replace(b",", b";")}
    analyst.field("File").set_input_files(file)
    analyst.press("Upload")
    analyst.is_at(f"{MARKUP}.csv")
    analyst.sees("3,000", "Semicolon", "UTF-8", "Ids left out.")


def train(analyst, api, name):
    analyst.field("Target").select_option("status")
    analyst.field("bad is the bad outcome").check()
    expect(analyst.field("Use: loan_id")).not_to_be_checked()
    expect(analyst.field("Use: status")).to_be_disabled()
    analyst.field("Use: 地区").uncheck()
    analyst.field(f"Changeable: {MARKUP}").check()
    analyst.enter("Maximum depth", "3")
    analyst.field("Model name").fill(name)
    analyst.press("Train")
    analyst.is_at(f"{name}:1", TRAINING_MS)
    card = ok(api.get(f"/models/{name}"))
    assert [each["name"] for each in card["inputs"]] == list(RECORD)
    assert (card["positive_class"], card["params"]["max_depth"]) == ("bad", 3)
    analyst.sees(f"AUC{card['metrics']['auc']:.3f}", MARKUP)


def edit_the_tree(analyst, api, name):
    before = rules_of(api, f"{name}:1")
    dropped = next(rule for rule in before if rule["depth"] == 2 and not rule["is_leaf"])
    analyst.follow("Tree")
    expect(analyst.find("treeitem")).to_have_count(len(before))
    analyst.sees(f"`{MARKUP}` <= {before[0]['threshold']}", " or missing")
    analyst.enter(f"Cut on {MARKUP}", "0.5")
    analyst.press("Move the cut")
    analyst.page.locator(f"#node-{dropped['node']}").click()
    rates = f"Bad rate{dropped['bad_rate']:.1%}{dropped['validation']['bad_rate']:.1%}"
    analyst.sees(dropped["rule"], rates)
    analyst.press("Drop this split")
    analyst.press("Save as a new version")
    analyst.is_at(f"{name}:2")
    after = rules_of(api, f"{name}:2")
    assert (after[0]["threshold"], len(after)) == (0.5, len(before) - 2)
    analyst.follow("Card")
    expect(analyst.field("Warnings")).to_contain_text("edited by hand")
    assert analyst.download("TXT") == api.get(f"/models/{name}:2/export?format=text").content
    analyst.press("SQL")
    assert (
        analyst.download("Download")
        == api.get(f"/models/{name}:2/export?format=sql&dialect=postgres").content
    )


def choose_cutoffs(analyst, api, name):
    analyst.follow("Performance")
    for plot in ("ROC curve", "KS curve", "Lift", "Calibration"):
        expect(analyst.panel(plot).get_by_role("img").first).to_be_visible()
    expect(analyst.panel("Importance")).to_contain_text(MARKUP)
    analyst.follow("Policy")
    curve = analyst.find("img", "Approval curve")
    analyst.click_along(curve, 0.85)
    decline = float(analyst.field("Decline from a risk of (%)").input_value())
    analyst.enter("Review from a risk of (%)", "10")
    analyst.page.keyboard.press("Enter")
    promised = shares_and_rates(analyst.page.locator("[aria-live]:not(.stale) table"))
    analyst.press("Save as a new version")
    analyst.is_at(f"{name}:3")
    policy = ok(api.get(f"/models/{name}:3"))["policy"]
    assert (policy["review"], round(policy["decline"] * 100, 9)) == (0.1, decline)
    assert shares_and_rates(analyst.panel(f"With the saved cut-offs of {name}:3")) == promised


def try_a_record(analyst, api, name):
    analyst.follow("Model")
    analyst.follow("Try a record")
    analyst.sees("Contributions")
    for column, value in RECORD.items():
        analyst.page.get_by_label(column).press("ControlOrMeta+a")
        analyst.page.keyboard.type(str(value))
    analyst.press("Predict")
    answer = ok(predict(api, f"{name}:3", RECORD))
    explanation = answer["explanation"]
    analyst.sees(f"{answer['risk']:.2%}Decline", explanation["rule"], explanation["reasons"][0]["text"])
    assert analyst.lit_nodes() == path_of(answer)


def compare_and_release(analyst, api, name):
    analyst.follow("Release")
    aucs = [ok(api.get(f"/models/{name}:{number}"))["metrics"]["auc"] for number in (3, 1)]
    analyst.sees("AUC{:.3f}{:.3f}".format(*aucs), f"Accepted only by {name}:1")
    analyst.follow("Versions")
    analyst.press(f"Promote {name}:2")
    analyst.field("Note for the history").fill(SCRIPT)
    analyst.find("dialog").get_by_role("button", name="Promote").click()
    analyst.sees("1 → 2", SCRIPT)
    assert ok(api.get(f"/models/{name}"))["version"] == 2
    analyst.press("Roll back to version 1")
    analyst.press("Roll back")
    analyst.sees("2 → 1")
    assert ok(api.get(f"/models/{name}"))["version"] == 1
    expect(analyst.page.get_by_role("button", name="Roll back")).to_have_count(0)


def look_up_a_decision(analyst, api, name):
    answer = ok(predict(api, f"{name}:3", RECORD, reference=f"{MARKUP}/?#1"))
    analyst.follow("Decisions")
    analyst.field("Reference").fill(f"{MARKUP}/?#1")
    analyst.press("Search")
    expect(analyst.page).to_have_url(re.compile("reference="))
    expect(analyst.page.locator("tbody tr")).to_have_count(1)
    assert answer["decision_id"] in analyst.download("Download as CSV").decode()
    analyst.follow(f"{MARKUP}/?#1")
    analyst.sees(answer["explanation"]["rule"], SCRIPT)
    assert analyst.lit_nodes() == path_of(answer)


def see_drift(analyst, api, name):
    records = [record | {"income": 900} for record in loans(200).to_dicts()]
    batch = {"model": f"{name}:3", "records": records, "references": [str(n) for n in range(200)]}
    ok(api.post("/predict", json=batch))
    analyst.follow(f"Open {name}:3")
    analyst.follow("Watch")
    analyst.follow("Drift")
    worst = ok(api.get(f"/models/{name}:3/drift"))["inputs"][0]
    analyst.sees("Rows201", f"income{worst['psi']:.3f}Major shift")
    analyst.press("employment")
    expect(analyst.panel("employment")).to_contain_text(SCRIPT)


def rules_of(api, model):
    return ok(api.get(f"/models/{model}/rules"))["items"]


def path_of(answer):
    (path,) = answer["explanation"]["paths"]
    return [step["node"] for step in [*path["steps"], path["leaf"]]]


def shares_and_rates(table):
    table.wait_for()
    return table.locator("tbody td:nth-last-child(-n + 2)").all_inner_texts()
