"""The training form's harder cases."""

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.calls import POLICY, ROWS, ok, train, upload
from tests.console.analysis import result
from tests.console.loans import SCRIPT
from tests.console.loans import loans as loan_table
from tests.console.visitor import TRAINING_MS


def test_retraining_keeps_the_earlier_settings(visit, sqlite_server, loans, name):
    api = sqlite_server.http
    columns = {
        "income": {"monotone": "decreasing", "special": [-1], "reason": {"code": "R1"}, "mutable": "up"}
    }
    train(api, name, dataset=loans, ignore=["地区"], columns=columns, params={"max_depth": 2}, **POLICY)
    analyst = visit()
    analyst.open(f"#/data/{loans}")
    analyst.field("Start from the settings of").select_option(f"{name}:1")
    expect(analyst.field("Model name")).to_have_value(name)
    analyst.field("Changeable: income").uncheck()
    analyst.field("Changeable: income").check()
    analyst.press("Train")
    analyst.is_at(f"{name}:2", TRAINING_MS)
    first, second = (ok(api.get(f"/models/{name}:{number}")) for number in (1, 2))
    for part in ("policy", "inputs", "params", "positive_class", "metrics"):
        assert first[part] == second[part]


@pytest.mark.soak
def test_retraining_drops_no_setting_that_the_form_does_not_show(visit, sqlite_server, name):
    api, table = sqlite_server.http, loan_table(600).with_columns(customer=pl.col("loan_id") // 3)
    unclear = table.head(9).with_columns(status=pl.lit("unclear"))
    first, second = (upload(api, own.write_csv()) for own in (pl.concat([table, unclear]), table))
    options = {"validation": {"group": "customer"}, "columns": {"income": {"range": [0, 10**6]}}}
    train(api, name, dataset=first, positive_class="bad", exclude_labels=["unclear"], **options)
    analyst = visit()
    analyst.open(f"#/data/{second}?based_on={name}:1")
    analyst.field("Algorithm").select_option("id3")
    expect(analyst.field("Maximum depth")).to_have_attribute("placeholder", "Automatic")
    analyst.field("Algorithm").select_option("cart")
    expect(analyst.field("Maximum depth")).to_have_attribute("placeholder", f"As in {name}:1")
    analyst.field("Use: income").uncheck()  # Its `range` would be refused on a column that is no input.
    analyst.field("Validation").select_option(label="A random share")
    analyst.press("Train")
    analyst.is_at(f"{name}:2", TRAINING_MS)
    options = ok(api.get(f"/models/{name}:2/settings"))["options"]
    assert (options["validation"]["fraction"], options["validation"]["group"]) == (0.2, "customer")
    assert options["exclude_labels"] == ["unclear"]


@pytest.mark.soak
def test_the_ticks_are_the_inputs_on_a_dataset_of_the_log(visit, sqlite_server, name):
    api = sqlite_server.http
    train(api, name, positive_class="bad", policy={"review": 0.5, "keep": ["channel"]})
    records = [row | {"channel": "ab"[at % 2]} for at, row in enumerate(ROWS)]
    references = list(map(str, range(len(ROWS))))
    ok(api.post("/predict", json={"model": name, "records": records, "references": references}))
    outcomes = [{"reference": str(at), "outcome": row["status"]} for at, row in enumerate(ROWS)]
    ok(api.post(f"/models/{name}/outcomes", json={"outcomes": outcomes}))
    analyst = visit()
    analyst.open(f"#/data/{result(api, f'/models/{name}/datasets', mature_days=0)['dataset']}")
    analyst.field("Target").select_option("status")
    analyst.field("bad is the bad outcome").check()
    assert not analyst.field("Use: risk").is_checked()
    analyst.field("Use: channel").check()
    analyst.field("Model name").fill(name)
    analyst.press("Train")
    analyst.is_at(f"{name}:2", TRAINING_MS)
    assert {own["name"] for own in ok(api.get(f"/models/{name}:2"))["inputs"]} == {
        "income",
        "region",
        "channel",
    }


@pytest.mark.soak
def test_a_refusal_loses_nothing_and_a_job_can_be_cancelled(visit, sqlite_server, loans, name):
    analyst = visit(refusals=[422])
    analyst.open(f"#/data/{loans}")
    analyst.field("Target").select_option("employment")
    analyst.field("Use permanent").uncheck()
    analyst.field(f"{SCRIPT} is the bad outcome").check()
    analyst.field("Algorithm").select_option("random_forest")
    analyst.field("Trees").fill("5000")
    analyst.field("Validation").select_option(label="Cross-validation")
    analyst.field("Model name").fill("two words")
    analyst.press("Train")
    expect(analyst.find("alert")).to_contain_text("name must be 1 to 100 letters")
    analyst.field("Model name").fill(name)
    analyst.press("Train")
    expect(analyst.find("progressbar")).to_be_visible()
    analyst.press("Cancel the job")
    analyst.sees("The job was cancelled.")
    assert ok(sqlite_server.http.get(f"/jobs/{analyst.page.url.split('/')[-1]}"))["status"] == "cancelled"


@pytest.mark.soak
def test_a_wide_file_is_read_again_and_trained_on_beyond_its_first_page(visit, sqlite_server, name):
    api, names = sqlite_server.http, [*(f"x{n}" for n in range(120)), "__proto__", "y"]
    lines = [["Report", *names[1:]], names, *([str(row % 2)] * len(names) for row in range(10))]
    file = {"name": "wide.csv", "mimeType": "text/csv", "buffer": "\n".join(map(",".join, lines)).encode()}
    analyst = visit(refusals=[422])
    analyst.follow("Data")
    analyst.field("File").set_input_files(file)
    analyst.press("Upload")
    analyst.sees("both look like column names")
    analyst.page.get_by_text("Reading options").click()
    analyst.field("Header line").fill("1")
    analyst.press("Upload")
    analyst.page.get_by_text("Read it differently").click()
    analyst.field("Header line").fill("2")
    analyst.press("Read again")
    analyst.sees("Header line2")
    analyst.field("Target").select_option("y")
    analyst.field("1 is the bad outcome").check()
    analyst.press("Use none")
    analyst.press("Show more")
    expect(analyst.field("Use: y")).to_be_disabled()
    analyst.field("Use: __proto__").check()
    analyst.field("Model name").fill(name)
    analyst.press("Train")
    analyst.is_at(f"{name}:1", TRAINING_MS)
    card = ok(api.get(f"/models/{name}"))
    assert ([each["name"] for each in card["inputs"]], card["positive_class"]) == (["__proto__"], 1)

    analyst.follow("Open its dataset")
    analyst.press("Delete")
    analyst.find("dialog").get_by_role("button", name="Delete").click()
    analyst.is_at("Data")
    analyst.open(f"#/models/{name}/performance")
    analyst.sees("own data is not here", "Importance")


@pytest.mark.soak
def test_the_form_trains_what_was_meant_and_the_card_says_so(visit, sqlite_server, name):
    api = sqlite_server.http
    labels = ["good", "bad"] * 10 + [f"late {days}" for days in range(10)]
    rows = [
        [n % 2 * 5 + n % 3, "" if n == 7 else n % 9, "FM"[n % 7 % 2], 1 + n % 4, n // 300, labels[n % 30]]
        for n in range(3000)
    ]
    lines = [",".join(map(str, row)) for row in rows]
    dataset = upload(api, "\n".join(["a,b,sex,w,month,y", *lines]))
    validation = {"column": "month", "from": 8}
    train(
        api,
        name,
        dataset=dataset,
        target="y",
        weight="w",
        validation=validation,
        exclude_labels=labels[20:29],
    )
    analyst = visit()
    analyst.open(f"#/models/{name}:1")
    analyst.sees("Weight columnw", "Labels left outlate 0, late 1", "Out of time: month ≥ 8")
    analyst.open(f"#/data/{dataset}")
    row = analyst.find("row").filter(has=analyst.field("Use: b"))
    expect(row.locator(".number").first).to_have_text("1")
    analyst.field("Special codes: a").fill("-9,999")
    analyst.field("Start from the settings of").select_option(f"{name}:1")
    expect(analyst.field("Weight column")).to_have_value("w")
    analyst.field("Weight column").select_option("")
    analyst.field("Use late 9").uncheck()
    analyst.field("bad is the bad outcome").check()
    analyst.field("Special codes: b").fill("-999、-998 997,998")
    analyst.field("Protected: sex").check()
    analyst.field("Teacher").select_option("none")
    analyst.press("Train")
    analyst.is_at(f"{name}:2", TRAINING_MS)
    analyst.sees("Protectedsex", "Out of time: month ≥ 8")
    card, options = ok(api.get(f"/models/{name}:2")), ok(api.get(f"/models/{name}:2/settings"))["options"]
    special = {each["name"]: sorted(each["special"]) for each in card["inputs"]}
    assert special == {"a": [-9999], "b": [-999, -998, 997, 998]}
    assert (card["classes"], card["params"]["teacher"], options["weight"]) == (["bad", "good"], "none", None)
