from prometheus_client.parser import text_string_to_metric_families

from tests.calls import PLAIN, POLICY, POOR, RICH, ROWS, ok, predict, train
from tests.servers import Server, eventually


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
    after = scrape(api)

    def added(metric, *labels):
        key = (f"whytree_{metric}", *sorted(labels))
        return after[key] - before.get(key, 0)

    outcomes = {"decline": 2, "approve": 2, "error": 1, "replayed": 1}
    assert {outcome: added("answers_total", name, outcome) for outcome in outcomes} == outcomes
    assert added("requests_total", "POST /predict", "200") == 3
    assert added("request_seconds_bucket", "POST /predict", "60.0") == 3
    assert added("requests_total", "GET /jobs/{id}", "404") == added("requests_total", "other", "405") == 1
    assert after["whytree_jobs_queued",] == after["whytree_queue_age_seconds",] == 0
    assert "secret" not in str(after)


def test_workers_add_up_and_the_queue_shows(tmp_path):
    with Server(tmp_path, "--workers", "2", "--trainers", "0") as server:
        ok(server.http.post("/train", json={"name": "waiting", "rows": ROWS, **PLAIN}), 202)
        for _ in range(30):
            ok(server.http.get("/models", headers={"Connection": "close"}))
        eventually(lambda: scrape(server.http).get(("whytree_requests_total", "200", "GET /models")) == 30)
        found = scrape(server.http)
    assert (found["whytree_jobs_queued",], found["whytree_jobs_running",]) == (1, 0)
    assert 0 < found["whytree_queue_age_seconds",] < 120
