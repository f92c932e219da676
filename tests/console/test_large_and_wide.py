"""Columns of items, and folders."""

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.apps import applicants
from tests.calls import ok
from tests.clusters import write_folder
from tests.console.analysis import give_file
from tests.console.visitor import TRAINING_MS
from tests.loans import BOOK


def train(analyst, name):
    analyst.field("Target").select_option("status")
    analyst.field("bad is the bad outcome").check()
    analyst.field("Model name").fill(name)
    analyst.press("Train")
    analyst.is_at(f"{name}:1", TRAINING_MS)


@pytest.mark.soak
def test_text_is_split_into_items_which_a_trial_names(visit, sqlite_server, name):
    table = pl.DataFrame(applicants()).with_columns(pl.col("apps").list.join("|"))
    analyst = visit()
    analyst.open("#/data")
    give_file(analyst.field("File"), "apps.csv", table.write_csv().encode())
    analyst.press("Upload")
    analyst.field("Use: apps").check()
    expect(analyst.field("Separator: apps")).to_be_hidden()
    analyst.field("Type: apps").select_option("items")
    analyst.field("Separator: apps").fill("|")
    train(analyst, name)

    analyst.open(f"#/models/{name}:1/try")
    for typed in ("app1，快贷", "app1|快贷", '{"快贷": 1}'):
        analyst.field("apps").fill(typed)
        analyst.press("Predict")
        expect(analyst.panel("Path").locator("tbody tr").first).to_contain_text('apps["快贷"]1> 0')
        expect(analyst.page.locator("ol.reasons")).to_contain_text("Item 快贷")
        analyst.field("apps").fill("[")
        analyst.press("Predict")
        expect(analyst.find("alert")).to_contain_text("starts like JSON")

    analyst.follow("Tree")
    expect(analyst.field('Cut on apps["快贷"]')).to_be_visible()
    analyst.open(f"#/models/{name}:1/update")
    analyst.sees("cannot be updated")

    listed = ok(sqlite_server.http.post("/datasets", json=applicants()), 201)
    analyst.open(f"#/data/{listed['id']}")
    analyst.sees(f"快贷 ({table['apps'].str.contains('快贷').sum()})")


@pytest.mark.soak
def test_a_folder_is_registered_trained_on_and_scored(visit, place, name):
    admin = visit(refusals=[403])
    admin.open("#/data")
    admin.page.get_by_text("Too large to upload?").click()
    admin.field("Location").fill(str(place.parent.parent))
    admin.press("Register")
    expect(admin.find("alert")).to_contain_text("outside WHYTREE_DATA_ROOTS")
    admin.field("Location").fill(location := str(write_folder(BOOK, place / "loans")))
    admin.press("Register")
    admin.is_at(location)
    admin.sees("Rows800")
    expect(admin.find("link", "Explore")).to_have_count(0)
    admin.field("Algorithm").select_option("cart")
    train(admin, name)

    admin.open(f"#/models/{name}:1/tree")
    admin.sees("learned from a folder cannot be edited")
    admin.open(f"#/models/{name}:1/performance")
    admin.sees("learned from a folder")
    admin.open(f"#/models/{name}:1/score")
    admin.field("Or a dataset that is here").select_option(index=1)
    admin.field("New folder for the result").fill(str(place / "scores"))
    admin.press("Score the rows")
    expect(admin.panel("3. The result")).to_contain_text(str(place / "scores"), timeout=TRAINING_MS)
    assert pl.read_parquet(place / "scores/*.parquet")["id"].equals(BOOK["id"])
