import os
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from service.serving.metrics import Metrics
from tests.calls import PLAIN, POLICY, POOR, RICH, ROWS, log_lines, ok, predict, train
from tests.servers import Server, bearer, eventually


def scrape(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def test_answers_and_requests_are_counted_under_few_labels(api, name):
    train(api, name, **POLICY)
    before = scrape(api)
    ok(api.post("/predict", json={"model": name, "records": [POOR, POOR, RICH, {}]}))
    for _ in range(2):
        ok(predict(api, name, RICH, reference="secret"))
    api.get("/jobs/secret"), api.get("/secret"), api.request("PATCH", "/jobs/secret")
    api.get("/jobs?secret=1"), predict(api, "secret"), api.get("/models/secret", headers=bearer("secret"))
    after = scrape(api)

    def added(metric, *labels):
        key = (f"whytree_{metric}", *sorted(labels))
        return after[key] - before.get(key, 0)

    outcomes = {"decline": 2, "approve": 2, "error": 1, "replayed": 1}
    assert {outcome: added("answers_total", name, outcome) for outcome in outcomes} == outcomes
    assert added("requests_total", "POST /predict", "200") == 3
    assert added("request_seconds_bucket", "POST /predict", "60.0") == 4
    assert added("requests_total", "GET /jobs/{id}", "404") == added("requests_total", "other", "405") == 1
    assert after["whytree_jobs_queued",] == after["whytree_queue_age_seconds",] == 0
    assert after["whytree_database_up",] == 1
    assert "secret" not in str(after)


def test_models_without_end_share_one_label():
    metrics = Metrics()
    for number in [*range(2000), 0]:
        metrics.count_answer(f"m{number}", "approve")
    totals = metrics.totals()
    assert len(totals) == 501
    assert (totals["answers", "m0", "approve"], totals["answers", "(other)", "approve"]) == (2, 1500)


@pytest.mark.parametrize("one_is_killed", [False, True])
@pytest.mark.soak
def test_workers_add_up_and_the_queue_shows(tmp_path, one_is_killed):
    def workers():
        return [line["process"] for line in log_lines(server) if "startup complete" in line["message"]]

    def askers():
        return [line["process"] for line in log_lines(server) if line.get("route") == "GET /models"]

    def is_asked(process):
        asked.append(ok(api.get("/models")))
        return process in askers()

    def counted():
        return scrape(api).get(("whytree_requests_total", "200", "GET /models"))

    with Server(tmp_path, "--workers", "2", "--trainers", "0") as server, server.client() as api:
        api.headers["Connection"], asked = "close", []
        ok(api.post("/train", json={"name": "waiting", "rows": ROWS, **PLAIN}), 202)
        eventually(lambda: len(workers()) == 2)
        eventually(lambda: is_asked(workers()[0]) and is_asked(workers()[1]))
        eventually(lambda: counted() == len(asked))  # A scrape shows only what each worker has shared.
        if one_is_killed:
            os.kill(workers()[0], signal.SIGKILL)
            eventually(lambda: len(workers()) == 3)
            eventually(lambda: is_asked(workers()[2]))
            eventually(lambda: counted() == len(asked))
        found = scrape(api)
    assert (found["whytree_jobs_queued",], found["whytree_jobs_running",]) == (1, 0)
    assert 0 < found["whytree_queue_age_seconds",] < 120
