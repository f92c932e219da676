import asyncio
import json

import pytest

from service.errors import Conflict
from service.serving import slicer
from service.store import decisions, releases
from service.store.releases import Release
from tests.engine.item_models import item_model
from tests.serving.test_inference import ask, ask_batch, on_sqlite, start

RECORD = {"apps": ["bank", "unheard of", "bank", 7], "income": 3, "job": "a", "score": 1, "page events": None}


@pytest.fixture
def inference(database):
    releases.publish(database, item_model("tree"), Release(name="m", by="a test", by_admin=True), {})
    return start(database)[1]


def test_the_whole_cell_is_recorded_and_a_replay_may_order_it_otherwise(database, inference):
    alike = [[7, "bank", "bank", "unheard of"], {"7": 1, "unheard of": 1.0, "bank": 2, "gone": 0}]
    unlike = [["bank", "unheard of", 7], ["bank", "other", "bank", 7], [], None, "unreadable"]

    async def calls():
        cells = [RECORD["apps"], *alike, *unlike]
        return [await ask(inference, "m", RECORD | {"apps": cell}, reference="a") for cell in cells]

    first, *later = asyncio.run(calls())
    assert later[: len(alike)] == [first | {"replayed": True}] * len(alike)
    assert [type(own) for own in later[len(alike) :]] == [Conflict] * len(unlike)
    with database.read() as connection:
        assert json.loads(decisions.get(connection, first["decision_id"]).inputs) == RECORD


@on_sqlite
def test_a_reference_repeated_in_a_batch_may_order_its_items_otherwise(inference):
    records = [RECORD, RECORD | {"apps": RECORD["apps"][::-1]}, RECORD | {"apps": ["bank"]}]
    first, again, other = asyncio.run(ask_batch(inference, "m", records, references=["a"] * 3))
    assert json.loads(again.text) == json.loads(first.text) | {"replayed": True}
    assert isinstance(other, Conflict)


@on_sqlite
def test_long_cells_are_read_in_slices_and_off_the_event_loop(inference, monkeypatch):
    sizes, submit = [], slicer.Scheduler.submit

    def watched(scheduler, priority, work):
        sizes.append(len(work.args[0]))
        return submit(scheduler, priority, work)

    monkeypatch.setattr(slicer.Scheduler, "submit", watched)
    long = RECORD | {"apps": [f"app{at}" for at in range(100_000)]}
    assert "risk" in asyncio.run(ask(inference, "m", long))
    assert len(asyncio.run(ask_batch(inference, "m", [long] * 2))) == 2
    assert sizes == [1, 1, 1]
