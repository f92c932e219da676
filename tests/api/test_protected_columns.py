import pytest

from service.store.tables import versions
from tests.book import decide
from tests.calls import POLICY, POOR, database_of, new_key, ok, predict, train

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])
PROTECTED = {"columns": {"region": {"protected": True}}}


def test_it_is_recorded_only_if_kept_and_never_shown_to_a_predict_key(server, api, name):
    train(api, name, **POLICY, **PROTECTED)
    ok(api.post(f"/models/{name}/revise", json={"policy": {"keep": ["region"]}}), 201)
    _, key = new_key(server, "predict")
    for number, recorded in (1, {"income": 2000}), (2, POOR):
        answer = predict(api, f"{name}:{number}", reference="a", headers=key)
        route = f"/decisions/{ok(answer)['decision_id']}"
        assert ok(api.get(route))["inputs"] == recorded
        for seen in (
            answer,
            api.get(route, headers=key),
            api.get(f"/models/{name}:{number}/schema", headers=key),
        ):
            assert ok(seen) and "region" not in seen.text and "north" not in seen.text


@pytest.mark.parametrize(("champion", "challenger"), [(1, 2), (2, 1)])
def test_it_is_not_recorded_for_the_sake_of_a_rival_that_reads_it(api, name, champion, challenger):
    train(api, name, **POLICY, **PROTECTED), train(api, name, **POLICY)
    move = {"version": champion, "challenger": {"version": challenger, "share": 0.5}, "force": True}
    ok(api.put(f"/models/{name}/aliases/live", json=move))
    decide(api, name, [POOR] * 40, list(map(str, range(40))))
    found = {(own["model"], *own["inputs"]) for own in ok(api.get(f"/decisions?model={name}"))["items"]}
    assert found == {(f"{name}:1", "income"), (f"{name}:2", "income", "region")}


def test_a_card_that_was_stored_without_the_warning_gains_it(server, api, name):
    rows = [{"性别": "男女"[at % 2], "status": ["good", "bad"][at % 2]} for at in range(12)]
    train(api, name, rows=rows)
    warnings = ok(api.get(f"/models/{name}"))["warnings"]
    (trait,) = [own for own in warnings if own["code"] == "protected_trait"]
    with database_of(server) as database, database.write() as connection:
        card = connection.execute(versions.select().filter_by(name=name)).one().card
        connection.execute(versions.update().filter_by(name=name).values(card=card | {"warnings": []}))
    assert ok(api.get(f"/models/{name}"))["warnings"] == [trait]
