"""The tree view: by keyboard, and at size."""

from itertools import combinations
from operator import itemgetter

import pytest
from playwright.sync_api import expect

from tests.calls import POLICY, ok, train, upload
from tests.console.loans import MARKUP, loans_csv


@pytest.mark.soak
def test_the_keyboard_alone_edits_a_tree_and_releases_it(visit, sqlite_server, loans, name):
    api = sqlite_server.http
    train(api, name, dataset=loans, params={"max_depth": 2, "pruning": "none"}, **POLICY)
    analyst = visit(refusals=[409])
    keys = analyst.page.keyboard

    def enter(target):
        analyst.tab_to(target)
        keys.press("Enter")

    enter(analyst.find("link", name))
    enter(analyst.find("link", "Tree"))
    expect(analyst.find("treeitem")).to_have_count(7)
    analyst.tab_to(analyst.find("tree"))
    for key, node, boxes in [("Right", 1, 7), ("Left", 1, 5), ("Down", 2, 5), ("Down", 5, 5), ("Left", 2, 5)]:
        keys.press(f"Arrow{key}")
        expect(analyst.find("tree")).to_have_attribute("aria-activedescendant", f"node-{node}")
        expect(analyst.find("treeitem")).to_have_count(boxes)
    keys.press("-")
    analyst.sees("80%", "Node 2")
    enter(analyst.find("button", "Drop this split"))
    enter(analyst.find("button", "Save as a new version"))
    analyst.is_at(f"{name}:2")

    enter(analyst.find("link", "Policy"))
    analyst.tab_to(analyst.find("slider").last)
    keys.press("ArrowLeft")
    keys.press("End")
    expect(analyst.field("Decline from a risk of (%)")).to_have_value("")
    enter(analyst.find("button", "Save as a new version"))
    analyst.is_at(f"{name}:3")
    enter(analyst.find("button", "Promote"))
    keys.press("Enter")
    expect(analyst.find("alert")).to_contain_text("Its policy has no decline cut-off")
    analyst.tab_to(analyst.field("Do it anyway, though it breaks callers"))
    keys.press("Space")
    keys.press("Enter")
    expect(analyst.page.locator("h1")).to_have_text(f"{name}:3 live")
    card = ok(api.get(f"/models/{name}"))
    assert (card["n_leaves"], card["policy"]["review"], card["policy"]["decline"]) == (3, 0.2, None)


@pytest.mark.soak
def test_of_5000_nodes_only_those_in_sight_are_drawn(visit, sqlite_server, name):
    api = sqlite_server.http
    dataset = ok(api.post("/datasets", content=loans_csv(8000)), 201)["id"]
    train(api, name, dataset=dataset, target=MARKUP, params={"max_leaf_nodes": 2501, "pruning": "none"})
    rules = ok(api.get(f"/models/{name}/rules"))["items"]
    assert len(rules) == 5001
    analyst = visit()
    analyst.open(f"#/models/{name}/tree")
    analyst.press("Expand all")
    analyst.find("tree").press("End")
    expect(analyst.page.locator(f"#node-{rules[-1]['node']}")).to_be_in_viewport(ratio=0.99)
    analyst.sees(rules[-1]["rule"])
    analyst.press("Fit")
    boxes = analyst.find("treeitem").evaluate_all("boxes => boxes.map(box => box.getBoundingClientRect())")
    assert 20 < len(boxes) < 500
    for a, b in combinations(boxes, 2):
        assert a["left"] != b["left"] or a["bottom"] < b["top"] or b["bottom"] < a["top"]


@pytest.mark.soak
def test_the_worst_leaf_is_found_and_edited_on_data_uploaded_again(visit, sqlite_server, name):
    api, content = sqlite_server.http, loans_csv(1500)
    first = upload(api, content)
    train(api, name, dataset=first, params={"max_leaf_nodes": 64, "pruning": "none"}, **POLICY)
    ok(api.delete(f"/datasets/{first}"), 204)
    again = upload(api, content)
    leaves = [rule for rule in ok(api.get(f"/models/{name}/rules"))["items"] if rule["is_leaf"]]
    worst, largest = (max(leaves, key=itemgetter(key)) for key in ("risk", "samples"))
    analyst = visit()
    analyst.open(f"#/models/{name}/tree")
    table = analyst.panel("Leaves")

    def choose_the_top(leaf):
        table.locator("tbody button").first.click()
        box = analyst.page.locator(".node[aria-selected=true]")
        expect(box).to_contain_text(f"#{leaf['node']}")
        expect(box).to_be_in_viewport()
        return box.evaluate("box => +getComputedStyle(box).backgroundColor.match(/[\\d.]+/g)[2]")

    blue_of_worst = choose_the_top(worst)
    table.get_by_role("button", name="Rows").click()
    assert blue_of_worst < choose_the_top(largest)
    analyst.find("tree").press("ArrowLeft")
    analyst.press("Drop this split")
    analyst.field("Training data").select_option(again)
    analyst.press("Save as a new version")
    analyst.is_at(f"{name}:2")
    ok(api.post(f"/models/{name}:2/revise", json={"policy": {"decline": 0.6}}), 201)
    analyst.open(f"#/models/{name}:3")
    expect(analyst.panel("Lineage")).to_contain_text(f"Node {largest['parent']}: drop its split")


@pytest.mark.soak
def test_a_path_is_readable_on_a_phone(visit, sqlite_server, name):
    rows = [{"home_province": f"Province-{n % 24} North", "status": n % 2} for n in range(240)]
    train(sqlite_server.http, name, rows=rows)
    analyst = visit()
    analyst.page.set_viewport_size({"width": 390, "height": 800})
    analyst.open(f"#/models/{name}/try")
    pieces = analyst.panel("Path").locator("td .unbroken, td.number")
    expect(pieces).to_have_count(1 + 12 + 2)
    lines = """pieces => pieces.map(piece => {
        const range = new Range();
        range.selectNodeContents(piece);
        return range.getClientRects().length;
    })"""
    assert set(pieces.evaluate_all(lines)) == {1}
    assert analyst.page.evaluate("document.documentElement.scrollWidth") == 390
