import time
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import mean_squared_error, roc_auc_score

from service.demo import synthetic_loans
from service.store import datasets
from tests.book import backdate, decide, on_log, report
from tests.calls import POLICY, RICH, ROWS, database_of, new_key, ok, predict, refused, stored, train, upload
from tests.golden.test_generations import restore, unpacked
from tests.loans import INPUTS, answers
from tests.servers import ROOT, Server, postgres_in_soak

RULES = [
    {"id": "listed", "when": "blacklist == 1", "then": "decline", "reason": {"code": "K01"}},
    {"id": "late", "when": "late_payments >= 2", "then": "watch"},
]
CASES = (
    synthetic_loans(1500)
    .with_row_index("at")
    .with_columns(
        reference=pl.format("r{}", "at"),
        age=pl.col("at") % 5 * 40 + 0.5,
        blacklist=(pl.col("at") % 23 == 0).cast(int),
        channel=pl.when(pl.col("at") % 3 == 0).then(pl.lit("app")).otherwise(pl.lit("branch")),
    )
)


@pytest.fixture
def book(server, api, name, loans):
    """Each case with its answer, and the `label` that counts at 60 days. Version 3 was the challenger."""
    ok(api.post(f"/models/{name}/revise", json={"policy": {"rules": RULES, "keep": ["channel"]}}), 201)
    ok(api.post(f"/models/{name}:2/revise", json={"policy": {"review": 0.2, "decline": 0.5}}), 201)
    move = {"version": 2, "challenger": {"version": 3, "share": 0.3}, "force": True}
    ok(api.put(f"/models/{name}/aliases/live", json=move))
    records, references = CASES.drop("status").to_dicts(), CASES["reference"].to_list()
    given = decide(api, name, records[:1000], references[:1000])
    given += decide(api, name, records[1000:], references[1000:], explain=False)
    decide(api, f"{name}:2", records[:50], references[:50])
    backdate(server, given, CASES["age"])
    frame = CASES.hstack(pl.DataFrame(given, ["model", "risk", "decision", "rules"]))
    is_reported = (pl.col("decision") != "decline") & (pl.col("at") % 7 > 0)
    ok(report(api, name, *frame.filter(is_reported).select("reference", "status").rows()))
    months = [(datetime.now(UTC) - timedelta(age)).strftime("%Y-%m") for age in frame["age"]]
    return frame.with_columns(
        label=pl.when(is_reported & (pl.col("age") > 60)).then("status"), month=pl.Series(months)
    )


def assert_measures(found, rows):
    labelled = rows.drop_nulls("label")
    assert (found["rows"], found["unlabelled_rows"]) == (len(rows), len(rows) - len(labelled))
    assert found["immature_rows"] == (rows["age"] < 60).sum()
    assert found["approval_rate"] == pytest.approx((rows["decision"] == "approve").mean())
    assert found["metrics"]["rows"] == len(labelled)
    risk, is_bad = labelled["risk"].to_numpy(), (labelled["label"] == "bad").to_numpy()
    if 0 < is_bad.sum() < len(is_bad):
        ks = ks_2samp(risk[is_bad], risk[~is_bad], method="asymp").statistic
        expected = [is_bad.mean(), risk.mean(), roc_auc_score(is_bad, risk), ks]
        assert [found["metrics"][name] for name in ("bad_rate", "mean_risk", "auc", "ks")] == pytest.approx(
            expected
        )


def assert_groups(groups, book, column):
    assert [group["value"] for group in groups] == sorted(set(book[column]))
    for group in groups:
        assert_measures(group, book.filter(pl.col(column) == group["value"]))


def test_performance_by_month_version_rule_and_field(api, name, book):
    def measured(**options):
        return on_log(api, name, "performance", 60, **options)["result"]

    found = measured()
    assert_measures(found, book)
    assert_groups(found["groups"], book, "month")
    assert_groups(found["versions"], book, "model")
    assert {warning["code"] for warning in found["warnings"]} == {
        "declined_unlabelled",
        "immature",
        "no_outcome",
    }
    declined = book.filter(decision="decline")
    assert found["decisions"]["decline"] == {
        "rows": len(declined),
        "share": len(declined) / 1500,
        "bad_rate": None,
    }
    assert found["cutoffs"][-1]["bad_rate"] is None
    late = book.filter(pl.col("late_payments") >= 2)
    assert [(rule["id"], rule["rows"], rule["bad_rate"]) for rule in found["rules"]] == [
        ("listed", book["blacklist"].sum(), None),
        ("late", len(late), pytest.approx((late["label"] == "bad").mean())),
    ]
    assert_measures(measured(by="rule")["groups"][1], late)
    assert_groups(measured(by="channel")["groups"], book, "channel")
    crossed = measured(by="version", period="month")["groups"]
    assert sum(group["rows"] for group in crossed) == 1500
    assert_measures(crossed[0], book.filter(model=crossed[0]["value"], month=crossed[0]["period"]))
    since, until = ((datetime.now(UTC) - timedelta(days)).isoformat() for days in (130, 20))
    assert_measures(measured(since=since, until=until), book.filter(pl.col("age").is_between(20, 130)))
    assert measured(until="2001-01-01")["rows"] == 0
    young = on_log(api, name, "performance", 999, against=f"{name}:1")["result"]
    assert young["unlabelled_rows"] == young["immature_rows"] == 1500 and "bad_rate" not in young["metrics"]


@pytest.mark.parametrize("backend", ["sqlite"])
def test_against_runs_a_version_over_the_recorded_inputs(api, name, book):
    train(
        api,
        name,
        based_on=f"{name}:1",
        dataset=upload(api, CASES.select(*INPUTS, "status").write_csv()),
        policy={"review": 0.6, "decline": 0.9},
    )
    theirs = pl.DataFrame(answers(api, f"{name}:4", book), ["risk", "decision"])
    both = book.with_columns(their_risk=theirs["risk"], theirs=theirs["decision"])
    found = on_log(api, name, "performance", 60, against=f"{name}:4")["result"]
    against = found["against"]
    assert "against_in_sample" in [warning["code"] for warning in found["warnings"]]
    labelled = both.drop_nulls("label")
    assert against["metrics"]["auc"] == pytest.approx(
        roc_auc_score(labelled["label"] == "bad", labelled["their_risk"])
    )
    assert against["metrics"]["in_sample"]
    swaps = {(swap["model"], swap["against"]): swap for swap in against["swaps"]}
    assert {pair: swap["rows"] for pair, swap in swaps.items()} == {
        (ours, theirs): rows for ours, theirs, rows in both.group_by("decision", "theirs").len().rows()
    }
    assert swaps["decline", "approve"]["bad_rate"] is against["swap_out"]["bad_rate"] is None
    assert swaps["review", "approve"]["bad_rate"] > 0


@pytest.mark.parametrize("backend", ["sqlite"])
def test_what_cannot_be_measured_is_refused(api, name):
    def start(**body):
        return api.post(f"/models/{name}/performance?wait=60", json={"mature_days": 0, **body})

    train(api, name, ignore=["region"], **POLICY), train(api, name, **POLICY)
    ok(predict(api, name, reference="a"))
    assert refused(api.post(f"/models/{name}/performance", json={}), 422)["field"] == "mature_days"
    refused(start(by="region"), 422, "unknown_column")
    refused(start(against=f"{name}:2"), 422, "not_recorded")
    refused(start(alias="none"), 404, "alias_not_found")
    ok(api.put(f"/models/{name}/aliases/live", json={"version": 2, "force": True}))
    assert ok(start(against=f"{name}:2"))["error"]["code"] == "not_recorded"
    ok(predict(api, name, reference="b"))
    (gap,) = on_log(api, name, "datasets")["result"]["warnings"]
    assert gap["feature"] == "region" and gap["detail"].startswith("1 ")
    train(api, name, positive_class="good", promote=True, force=True)
    refused(start(against=f"{name}:2"), 422, "not_comparable")
    assert ok(start())["error"]["code"] == "not_comparable"


@pytest.mark.parametrize("backend", ["sqlite"])
def test_regression_and_many_classes_have_their_own_figures(api, name):
    for suffix, labels in [("r", [at * 1.5 for at in range(12)]), ("c", list("abc" * 4))]:
        rows = [row | {"status": label} for row, label in zip(ROWS, labels, strict=True)]
        train(api, name + suffix, rows=rows)
        given = [answer["prediction"] for answer in decide(api, name + suffix, rows, list("ABCDEFGHIJKL"))]
        ok(report(api, name + suffix, *zip("ABCDEFGHIJKL", labels[::-1], strict=True)))
        found = on_log(api, name + suffix, "performance", against=name + suffix)["result"]
        assert found["approval_rate"] is None and found["against"]["metrics"]["rows"] == 12
        if suffix == "r":
            assert found["metrics"]["rmse"] == pytest.approx(mean_squared_error(labels[::-1], given) ** 0.5)
        else:
            assert found["metrics"]["accuracy"] == pytest.approx(np.mean(np.array(given) == labels[::-1]))


def test_the_log_becomes_a_dataset_whose_own_columns_are_no_inputs(server, api, name, loans, book):
    made = on_log(api, name, "datasets", 60)["result"]
    assert (made["rows"], made["unlabelled_rows"]) == (1500, book["label"].null_count())
    with database_of(server) as database:
        table = datasets.load(database, made["dataset"]).sort("reference")
    expected = book.with_columns(status="label").sort("reference")
    for column in (*INPUTS, "status", "blacklist", "channel", "risk", "decision", "model"):
        assert table[column].to_list() == expected[column].to_list(), column

    def inputs(**options):
        card = ok(api.get(f"/models/{train(api, f'{name}x', **options)['model']}"))
        assert card["lineage"]["dataset"] == options["dataset"]
        return [column["name"] for column in card["inputs"]]

    assert inputs(dataset=made["dataset"]) == INPUTS
    assert inputs(dataset=[loans.book, made["dataset"]]) == INPUTS
    assert inputs(dataset=made["dataset"], features=["income", "channel"]) == ["income", "channel"]


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_dataset_has_values_as_they_were_read_and_inputs_keep_their_names(server, api, name):
    rows = [
        {"risk": row["income"], "grade": row["region"], "status": int(row["status"] == "bad")} for row in ROWS
    ]
    train(api, name, rows=rows, positive_class=1, policy={"decline": 0.5, "keep": ["extra"]})
    records = [{"risk": "7,000", "grade": "north", "extra": [1]}, {"risk": 2000.5, "grade": None}]
    decide(api, name, records, ["a", "b"]), ok(report(api, name, ("a", 0, None, 50), ("b", "1")))
    id = on_log(api, name, "datasets")["result"]["dataset"]
    with database_of(server) as database:
        table = datasets.load(database, id).select("risk", "grade", "status", "extra", "amount")
    assert table.rows() == [(7000, "north", 0, "[1]", 50), (2000.5, None, 1, None, None)]
    card = ok(api.get(f"/models/{train(api, name, dataset=id)['model']}"))
    assert ([column["name"] for column in card["inputs"]], card["classes"]) == (["risk", "grade"], [0, 1])


@pytest.mark.parametrize("backend", ["sqlite"])
def test_what_is_made_from_the_log_is_for_admins_only(server, api, name, loans, book):
    _, key = new_key(server, "train")
    made = on_log(api, name, "datasets")
    id, measured = made["result"]["dataset"], on_log(api, name, "performance")
    scored = ok(api.post(f"/models/{name}/score?wait=60", json={"dataset": id}))
    trained = train(api, name, dataset=id)["model"]
    training = {"name": name, "target": "status"}
    for method, route, body in [
        *(("POST", f"/models/{name}/{route}", {"mature_days": 0}) for route in ("performance", "datasets")),
        *(("POST", f"/models/{name}/{route}", {"dataset": id}) for route in ("score", "evaluate", "update")),
        *(("GET", f"/models/{name}/{route}?dataset={id}", None) for route in ("rules", "drift")),
        *((method, f"/datasets/{id}", None) for method in ("GET", "DELETE")),
        *(
            (method, f"/jobs/{job['id']}", None)
            for job in (made, measured, scored)
            for method in ("GET", "DELETE")
        ),
        ("GET", f"/jobs/{scored['id']}/output", None),
        ("POST", "/train", training | {"dataset": [loans.book, id]}),
        ("POST", "/train", training | {"dataset": loans.book, "validation": {"dataset": id}}),
        ("POST", f"/models/{trained}/revise", {"edits": [{"node": 1, "prune": True}]}),
    ]:
        refused(api.request(method, route, json=body, headers=key), 403, "role_too_low")
    for route in ("/datasets", "/jobs"):
        assert id in api.get(route).text and id not in api.get(route, headers=key).text


def test_what_is_made_from_the_log_is_erased_with_any_decision_in_it(server, api, name):
    train(api, name, **POLICY)
    old, new = decide(api, name, [RICH] * 2, ["old", "new"])
    backdate(server, [old], [10])
    elsewhere = ok(predict(api, f"{name}:1", reference="new"))
    until = (datetime.now(UTC) - timedelta(5)).isoformat()
    kept = [on_log(api, name, route, until=until) for route in ("performance", "datasets")]
    before = stored(server)
    jobs = [on_log(api, name, route) for route in ("performance", "datasets")]
    id = jobs[1]["result"]["dataset"]
    scored = ok(api.post(f"/models/{name}/score?wait=60", json={"dataset": id}))
    ok(api.delete(f"/jobs/{jobs[1]['id']}"), 204)
    ok(api.delete(f"/decisions/{elsewhere['decision_id']}"), 204)
    ok(api.get(f"/datasets/{id}"))
    ok(api.delete(f"/decisions/{new['decision_id']}"), 204)
    for route in (f"/datasets/{id}", f"/jobs/{jobs[0]['id']}", f"/jobs/{scored['id']}/output"):
        refused(api.get(route), 404)
    assert (stored(server)["chunks"], stored(server)["datasets"]) == (before["chunks"], before["datasets"])
    routes = [f"/jobs/{job['id']}" for job in kept] + [f"/datasets/{kept[1]['result']['dataset']}"]
    assert [api.get(route).status_code for route in routes] == [200] * 3
    ok(api.delete("/decisions", params={"model": name, "until": until, "wait": 60}))
    assert [api.get(route).status_code for route in routes] == [404] * 3


@pytest.mark.soak
def test_by_default_the_decisions_that_will_soon_expire_are_left_out(tmp_path):
    with Server(tmp_path, decision_days=100) as server:
        train(server.http, "m", **POLICY)
        backdate(server, decide(server.http, "m", [RICH] * 2, ["a", "b"]), [99.5, 98])
        assert on_log(server.http, "m", "performance")["result"]["rows"] == 1
        since = datetime.fromtimestamp(time.time() - 200 * 24 * 3600, UTC).isoformat()
        assert on_log(server.http, "m", "performance", since=since)["result"]["rows"] == 2


@postgres_in_soak
@pytest.mark.soak
def test_decisions_of_the_released_schema_take_outcomes(backend, database_url, tmp_path):
    restore(unpacked(ROOT / f"tests/golden/2/{backend}.sql.gz"), database_url)
    with Server(tmp_path, database_url=database_url) as server:
        (decision,) = ok(server.http.get("/decisions", params={"model": "信贷@challenger"}))["items"]
        assert ok(report(server.http, "信贷", (decision["reference"], "bad")))["recorded"] == 1
        metrics = on_log(server.http, "信贷", "performance", alias="challenger")["result"]["metrics"]
    assert (metrics["bad_rate"], metrics["mean_risk"]) == (1, decision["answer"]["risk"])


def test_the_log_has_intervals_and_the_fairness_of_a_kept_column(api, name, book):
    ok(
        api.post(
            f"/models/{name}:2/revise",
            json={"columns": {"channel": {"protected": True}, "sex": {"protected": True}}},
        ),
        201,
    )
    ok(api.put(f"/models/{name}/aliases/live", json={"version": 4, "force": True}))
    found = on_log(api, name, "performance", 60, against=f"{name}:1", by="income", bins=[4000])["result"]
    channel, sex = found["fairness"]
    for group in channel["groups"]:
        decisions = book.filter(channel=group["value"])["decision"]
        assert (group["rows"], group["approval_rate"]) == (len(decisions), (decisions == "approve").mean())
        assert group["false_positive_rate"] is None and group["bad_rate"] > 0
    assert len(channel["groups"]) == len(channel["against"]) == 2 and "`keep`" in sex["detail"]
    intervals = found["intervals"]
    assert intervals["auc"]["low"] < found["metrics"]["auc"] < intervals["auc"]["high"]
    assert intervals["difference"]["auc"]["verdict"] == "unclear" and intervals["swap_out"] is None
    assert [group["value"] for group in found["groups"]][:2] == ["<= 4000", "> 4000"]
    assert len(intervals["groups"]) == len(found["groups"]) and intervals["decisions"]["decline"] is None
