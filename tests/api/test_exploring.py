"""Screening, mining and the report as jobs, and what becomes of their results."""

import io

import pytest
from openpyxl import load_workbook

from service import engine
from service.engine import Model
from tests.book import decide, on_log, report
from tests.calls import new_key, ok, refused, stored, train, upload
from tests.loans import BOOK, INPUTS, LATER, OPTIONS, run, sheet, table

ASKED = {"target": "status", "positive_class": "bad", "ignore": ["id", "opened"]}
on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


def explore(api, dataset, route, **options):
    job = ok(api.post(f"/datasets/{dataset}/{route}?wait=400", json=ASKED | options))
    assert (job["status"], job["kind"], job["dataset"]) == ("succeeded", route, dataset), job
    return job


def cells(response):
    book = load_workbook(io.BytesIO(response.content))
    return {str(cell) for page in book for row in page.values for cell in row}


@on_sqlite
def test_screening_is_the_engines_and_its_file_has_each_bin(api, loans):
    result = explore(api, loans.book, "screen", validation={"dataset": loans.later})["result"]
    output = result.pop("output")
    assert result == engine.screen(BOOK, **ASKED, validation={"dataset": LATER}).model_dump(mode="json")
    bins = [(feature, own) for feature in result["features"] for own in feature["bins"]]
    for row, (feature, own) in zip(sheet(api.get(f"{output}?format=xlsx")), bins, strict=True):
        assert (row["feature"], row["condition"]) == (feature["name"], own["condition"])
        assert [row[name] for name in ("iv", "validation_iv", "woe", "validation_rows")] == pytest.approx(
            [feature["iv"], feature["validation"]["iv"], own["woe"], own["validation"]["rows"]]
        )


@on_sqlite
def test_mining_is_the_engines_and_its_rules_go_into_a_policy(api, name, loans):
    asked = {"try": ["debt_ratio > 0.6", 'employment == "temporary"'], "min_lift": 1.5}
    result = explore(api, loans.book, "rules", **asked)["result"]
    listed, rules = table(api.get(result.pop("output"))), result["rules"] + result["tried"]
    assert result == engine.mine_rules(BOOK, **ASKED, **asked).model_dump(mode="json") | {"after": None}
    assert result["rules"] and listed.select("when", "validation_marginal_rows").rows() == [
        (rule["when"], str(rule["validation"]["marginal"]["rows"])) for rule in rules
    ]
    policy = {"rules": [rule["policy_rule"] for rule in rules]}
    ok(api.post(f"/models/{name}/revise", json={"policy": policy}), 201)

    result = explore(api, loans.book, "rules", after=name, max_rules=0, validation="none")["result"]
    decisions = Model.from_json(api.get(f"/models/{name}/export").content).decide(BOOK)
    assert (result["after"], result["rows"]) == (f"{name}:1", list(decisions).count("approve"))
    assert table(api.get(result["output"])).columns == listed.columns
    assert sheet(api.get(result["output"], params={"format": "xlsx"})) == []


@on_sqlite
def test_what_shows_at_once_starts_no_job(server, api, name, loans):
    train(api, name)
    narrow, before = upload(api, LATER.drop("income").write_csv()), stored(server)
    protected = {"employment": {"protected": True}}
    screen, rules = (f"/datasets/{loans.book}/{route}" for route in ("screen", "rules"))
    for route, body, code, field in [
        ("/datasets/absent/screen", {}, "dataset_not_found", None),
        (screen, {"validation": {"dataset": "absent"}}, "dataset_not_found", "validation.dataset"),
        (screen, {"target": "statu"}, "unknown_column", "target"),
        (screen, {"positive_class": "worse"}, "unknown_class", "positive_class"),
        (screen, {"target": "employment", "positive_class": None}, "needs_two_classes", "target"),
        (rules, {"target": "debt_ratio", "positive_class": None}, "needs_two_classes", "target"),
        (screen, {"after": name}, "unknown_option", "after"),
        (rules, {"try": ["income > 1", "income >"]}, "invalid_condition", "try.1"),
        (rules, {"try": ["incme > 1"]}, "unknown_column", "try.0"),
        (rules, {"try": ['employment == "retired"']}, "unknown_level", "try.0"),
        (rules, {"try": ['employment == "temporary"'], "columns": protected}, "protected_column", "try.0"),
        (rules, {"after": "a b"}, "bad_name", "after"),
        (rules, {"after": f"{name}:2"}, "invalid_option", "after"),
        (f"/datasets/{narrow}/rules", {"after": name}, "unknown_column", "income"),
    ]:
        status = 404 if code == "dataset_not_found" else 422
        assert refused(api.post(route, json=ASKED | body), status, code).get("field") == field
    for body, field in [
        ({"by": "opened"}, "by"),
        ({"dataset": narrow}, "income"),
        ({"language": "fr"}, "language"),
    ]:
        assert refused(api.post(f"/models/{name}/report", json=body), 422)["field"] == field
    assert stored(server) == before


@on_sqlite
def test_a_report_has_the_lineage_as_far_as_it_goes(api, name):
    name = f"信贷{name}"
    train(api, name, dataset=upload(api, BOOK.write_csv()), **OPTIONS)
    for number in 1, 2:
        ok(api.post(f"/models/{name}:{number}/revise", json={"policy": {"decline": 0.3 + number / 10}}), 201)
    later = ok(api.post("/datasets", files={"file": ("五月.csv", LATER.write_csv())}), 201)["id"]
    result = run(api, f"{name}:3", "report", later, language="zh")["result"]
    download = api.get(result["output"])
    assert download.headers["content-disposition"].endswith(f"''%E4%BF%A1%E8%B4%B7{name[2:]}-3.report.xlsx")
    texts = "\n".join(cells(download))
    assert all(text in texts for text in (f"{name}:1", f"{name}:2", f"{name}:3", f"五月.csv ({later})"))
    refused(api.get(result["output"], params={"format": "csv"}), 422, "invalid_option")

    ok(api.delete(f"/models/{name}:2"), 204)
    alone = cells(api.get(run(api, f"{name}:3", "report", None)["result"]["output"]))
    assert f"{name}:3" in alone and f"{name}:1" not in alone


def test_results_and_files_are_erased_with_any_of_their_datasets(server, api, name, loans):
    ok(api.post(f"/models/{name}/revise", json={"policy": {"review": 0.05}}), 201)
    before, second = stored(server), upload(api, LATER.write_csv())
    jobs = [explore(api, loans.book, route, validation={"dataset": second}) for route in ("screen", "rules")]
    jobs.append(run(api, name, "evaluate", [loans.later, second], against=f"{name}:2"))
    written, alone = run(api, name, "report", [loans.later, second]), run(api, name, "report", None)
    ok(api.delete(f"/datasets/{second}"), 204)
    for job in jobs:
        refused(api.get(f"/jobs/{job['id']}"), 404, "job_not_found")
    refused(api.get(written["result"]["output"]), 404, "output_erased")
    assert api.get(alone["result"]["output"]).status_code == 200
    ok(api.delete(f"/jobs/{alone['id']}"), 204)
    assert stored(server) == before | {"jobs": before["jobs"] + 1}


@on_sqlite
def test_what_is_found_in_the_log_is_for_admins_and_goes_with_any_decision(server, api, name, loans):
    references = LATER["id"].to_list()
    given = decide(api, name, LATER.select(INPUTS).to_dicts(), references)
    ok(report(api, name, *LATER.select("id", "status").rows()))
    id, (_, key) = on_log(api, name, "datasets")["result"]["dataset"], new_key(server, "train")
    held_out = {"validation": {"dataset": id}}
    jobs = [explore(api, id, "screen", ignore=[]), explore(api, loans.book, "rules", **held_out)]
    assert {feature["name"] for feature in jobs[0]["result"]["features"]} == set(INPUTS)
    jobs += [run(api, name, "report", id), run(api, name, "evaluate", id, against=name)]
    for route, body in [
        (f"/datasets/{id}/screen", ASKED),
        (f"/datasets/{loans.book}/rules", ASKED | held_out),
        (f"/models/{name}/report", {"dataset": id}),
    ]:
        refused(api.post(route, json=body, headers=key), 403)
    for job in jobs:
        for route in f"/jobs/{job['id']}", job["result"]["output"]:
            refused(api.get(route, headers=key), 403)
    ok(api.delete(f"/decisions/{given[7]['decision_id']}"), 204)
    for job in jobs:
        refused(api.get(job["result"]["output"]), 404)
