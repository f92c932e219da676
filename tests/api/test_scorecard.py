from tests.calls import ok, refused, train, upload
from tests.engine.learn.test_scorecard import loans


def test_merged_bins_make_a_version_that_answers_by_its_own_tables(api, name):
    dataset = upload(api, loans(3000)[0].write_csv())
    train(api, name, dataset=dataset, target="y", positive_class="bad", algorithm="scorecard", params={})

    def ages(card):
        return next(table["bins"] for table in card["scorecard"]["tables"] if table["feature"] == "age")

    def revise(merge):
        return api.post(
            f"/models/{name}:1/revise", json={"edits": [{"feature": "age", "bin": 0, "merge": merge}]}
        )

    refused(revise(2), 422, "invalid_edit")
    old, new = ages(ok(api.get(f"/models/{name}:1"))), ages(ok(revise(1), 201))
    assert new[0]["rows"] == old[0]["rows"] + old[1]["rows"] and len(new) == len(old) - 1
    record = {"age": 18, "income": 3000, "job": "a", "noise": 0}
    answer = ok(api.post("/predict", json={"model": f"{name}:2", "record": record}))
    (line,) = (own for own in answer["explanation"]["points"] if own["feature"] == "age")
    assert (line["bin"], line["points"]) == (new[0]["bin"], new[0]["points"])
