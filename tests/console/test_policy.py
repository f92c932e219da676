"""Rules and cut-offs, and their preview."""

import pytest
from playwright.sync_api import expect

from tests.calls import ok, train
from tests.console.analysis import percent, result, shows_rows
from tests.console.loans import MARKUP, SCRIPT

REVIEW, DECLINE = "Review from a risk of (%)", "Decline from a risk of (%)"
BOOSTER = {"algorithm": "gbdt", "params": {"n_estimators": 10}, "validation": {"fraction": 0.4}}


def preview_of(analyst):
    analyst.page.locator("[aria-live]:not(.stale) table").wait_for()
    return analyst.page.locator("[aria-live] tbody").inner_text()


@pytest.mark.soak
def test_a_policy_is_previewed_exactly_and_nothing_typed_is_lost(visit, sqlite_server, loans, name):
    api = sqlite_server.http
    train(api, name, dataset=loans, positive_class="bad", columns={"地区": {"protected": True}}, **BOOSTER)
    analyst = visit(refusals=[422])
    analyst.open(f"#/models/{name}:1/cutoffs")
    review, decline, curve = (
        analyst.field(REVIEW),
        analyst.field(DECLINE),
        analyst.find("img", "Approval curve"),
    )

    def click_at(share):
        analyst.click_along(curve, share)

    click_at(0.7)
    first = decline.input_value()
    click_at(0.85)
    second = decline.input_value()
    assert review.input_value() == first and float(second) > float(first)
    review.fill("99")
    analyst.press("Save as a new version")
    expect(analyst.find("alert")).to_have_count(2)  # of the preview, and of saving
    assert (review.input_value(), decline.input_value()) == ("99", second)
    review.fill(first)

    analyst.press("Add a rule")
    analyst.field("Condition").fill(f"`{MARKUP}` > 0.7 and ? > 1")
    analyst.field("English text").fill(SCRIPT)
    expect(analyst.find("group", "Rule 1").locator("code.rule")).to_contain_text("and ? > 1")
    before = analyst.page.locator("mark").evaluate("mark => mark.previousSibling.data")
    assert before == f"`{MARKUP}` > 0.7 and "
    analyst.field("Condition").fill(f"`{MARKUP}` > 0.7")
    analyst.field("A good loan earns").fill("100")
    analyst.field("A bad loan loses").fill("500")
    analyst.page.reload()
    preview_of(analyst)
    analyst.field("Or aim at an approval rate of (%)").fill("60")
    analyst.page.keyboard.press("Enter")
    promised = preview_of(analyst)

    analyst.press("Save as a new version")
    analyst.is_at(f"{name}:2")
    policy = ok(api.get(f"/models/{name}:2"))["policy"]
    assert policy["decline"] == pytest.approx(float(second) / 100)
    assert [(rule["then"], rule["reason"]["text"]) for rule in policy["rules"]] == [("decline", SCRIPT)]
    saved = result(api, f"/models/{name}:2/evaluate", dataset=loans, profit={"good": 100, "bad": -500})
    assert saved["decisions"]["approve"]["share"] == pytest.approx(0.6, abs=0.01)
    for decision, own in saved["decisions"].items():
        assert f"{decision.title()}\t{own['rows']:,}\t{percent(own['share'])}" in promised
    (hits,), (by_region,) = saved["rules"], saved["fairness"]
    shows_rows(analyst.panel("Rules"), [("rule_1", "Decline", hits["rows"], percent(hits["share"]))])
    groups = [(own["value"], own["rows"], percent(own["approval_rate"])) for own in by_region["groups"]]
    shows_rows(analyst.panel("Fairness by 地区"), groups)
    analyst.sees(f"Profit of this policy{saved['profit']['current']:,.0f}")
    analyst.press("Use the best cut-off")
    analyst.sees(f"Profit of this policy{saved['profit']['best']:,.0f}")


@pytest.mark.soak
def test_both_texts_of_a_rule_are_shown_and_a_blank_rule_is_not_dropped(visit, sqlite_server, name):
    api, reason = sqlite_server.http, {"code": "K1", "text": {"en": "Under 2000", "zh": "低于 2000"}}
    rule = {"id": "poor", "when": "income < 2000", "then": "decline", "reason": reason}
    train(api, name, positive_class="bad", policy={"decline": 0.5, "rules": [rule]})
    analyst = visit()
    analyst.open(f"#/models/{name}:1/cutoffs")
    assert analyst.field("Chinese text").input_value(timeout=5000) == "低于 2000"
    analyst.field("Chinese text").fill("低于 3000")
    analyst.field("Condition").fill(" ")
    analyst.press("Save as a new version")
    expect(analyst.field("Condition")).to_be_focused()
    analyst.field("Condition").fill("income < 3000")
    analyst.press("Save as a new version")
    analyst.is_at(f"{name}:2")
    (saved,) = ok(api.get(f"/models/{name}:2"))["policy"]["rules"]
    assert (saved["when"], saved["reason"]["text"]) == (
        "income < 3000",
        {"en": "Under 2000", "zh": "低于 3000"},
    )


@pytest.mark.soak
def test_a_scorecards_bins_are_moved_and_merged(visit, sqlite_server, loans, name):
    api = sqlite_server.http
    train(api, name, dataset=loans, positive_class="bad", algorithm="scorecard", params={})
    analyst = visit()
    analyst.open(f"#/models/{name}:1/points")
    expect(analyst.find("img", f"Bins of {MARKUP}")).to_be_visible()
    for feature in (MARKUP, "late_payments", "employment"):
        analyst.panel(feature).get_by_text("Move or merge bins").click()
    analyst.panel(MARKUP).get_by_label("Bin 0 ends at").fill("0.11")
    analyst.panel("late_payments").get_by_label("Merge bin 0 with").select_option("Bin 1")
    analyst.field("Move self-employed to").select_option("Bin 1")
    analyst.page.reload()
    analyst.press("Save as a new version")
    analyst.is_at(f"{name}:2")
    card = ok(api.get(f"/models/{name}:2"))
    assert sorted(card["lineage"]["revision"]["edits"], key=lambda edit: edit["feature"]) == [
        {"feature": MARKUP, "bin": 0, "threshold": 0.11},
        {"feature": "employment", "bin": 1, "levels": ["self-employed"]},
        {"feature": "late_payments", "bin": 0, "merge": 1},
    ]
    for table in card["scorecard"]["tables"]:
        bins = [(own["bin"], own["points"], f"{own['rows']:,}") for own in table["bins"]]
        shows_rows(analyst.panel(table["feature"]), bins)
    expect(analyst.find("button", "Save as a new version")).to_be_hidden()
