import asyncio
import gc
import json
import threading
import tracemalloc

import pytest

from service import demo
from service.engine import Model, train
from service.engine.explain.schemas import Budget, ExplainOptions
from service.errors import Invalid, NotFound, TooLarge, Unavailable
from service.serving import slicer
from service.serving.inference import InferenceService
from service.serving.registry import Registry
from service.serving.request import PredictRequest
from service.settings import Settings
from service.store import decisions, releases, versions
from service.store.keys import Key
from service.store.migration import migrated
from service.store.refs import Version
from service.store.releases import Release
from tests.engine.random_models import random_model, random_records

KEY, SECRET = Key("id", "someone", "predict"), "sixteen-characters"
RECORDS = [record for _, record in random_records(0, 30)]
LOANS = demo.synthetic_loans(1000).to_dicts()

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def models(database):
    models = [random_model(seed) for seed in range(2)]
    for model in models:
        releases.publish(database, model, Release(name="m", by="a test", by_admin=True), {})
    return models


def start(database, **settings):
    settings = Settings(admin_key=SECRET, **settings)
    registry = Registry(settings, database)
    return registry, InferenceService(settings, database, registry)


async def stay():
    await asyncio.Event().wait()


async def ask(inference, model, record=RECORDS[0], **options):
    _, (result,) = await inference.predict(PredictRequest(model=model, record=record, **options), KEY, stay)
    return result if isinstance(result, Exception) else json.loads(bytes(result.text))


async def ask_batch(inference, model, records, disconnect=stay, **options):
    return (
        await inference.predict(PredictRequest(model=model, records=records, **options), KEY, disconnect)
    )[1]


def text_of(result):
    return str(result) if isinstance(result, Exception) else bytes(result.text)


def publish(database, name, **options):
    model = train(demo.synthetic_loans(1000), **demo.OPTIONS | options)
    releases.publish(database, model, Release(name=name, by="a test", by_admin=True), {})
    return model


@pytest.fixture
def written(monkeypatch):
    """The size of each slice that is answered."""
    slices, write = [], Model.write

    def watched(model, records, options, budget, name):
        slices.append(len(records))
        return write(model, records, options, budget, name)

    monkeypatch.setattr(Model, "write", watched)
    return slices


async def together(inference, *calls):
    """They reach the inference in one turn of the event loop."""
    for number in (1, 2):
        await inference.load(Version("m", number))
    return await asyncio.gather(*calls, return_exceptions=True)


def test_callers_who_arrive_together_each_get_their_own_answer(database, models):
    options = [{}, {"language": "zh"}, {"explain": False}, {"explain": ["rule"]}, {"max_reasons": 1}]
    cases = [(number, record, option) for record in RECORDS for number in (1, 2) for option in options]
    _, inference = start(database)
    calls = [ask(inference, f"m:{number}", record, **option) for number, record, option in cases]
    *answers, refused = asyncio.run(together(inference, *calls, ask(inference, "m:1", {})))
    assert answers == [
        {"model": f"m:{n}", **models[n - 1].explain(record, **option)} for n, record, option in cases
    ]
    assert isinstance(refused, Invalid)


def test_the_limit_on_steps_is_for_each_caller(database, models):
    paths = [models[0].explain(record)["explanation"]["paths"] for record in RECORDS]
    steps = [sum(len(path["steps"]) for path in own) for own in paths]
    _, inference = start(database, max_steps=max(steps) - 1)
    answers = asyncio.run(together(inference, *(ask(inference, "m", record) for record in RECORDS)))
    assert [isinstance(answer, TooLarge) for answer in answers] == [count == max(steps) for count in steps]
    assert min(steps) < max(steps)


def test_a_stale_replica_cannot_record_against_a_deleted_version(database, models):
    _, inference = start(database)

    async def scenario():
        await together(inference)
        versions.erase(database, Version("m", 2))
        return await together(
            inference, ask(inference, "m:2", reference="a"), ask(inference, "m:1", reference="b")
        )

    late, other = asyncio.run(scenario())
    assert isinstance(late, NotFound) and other["decision_id"]


def test_a_batch_with_a_repeated_reference_records_it_once(database, models):
    _, inference = start(database)
    references = [f"r{index}" for index in range(1200)] + ["r0", "r1"]
    records = [RECORDS[0]] * 1201 + [RECORDS[1]]
    _, results = asyncio.run(
        inference.predict(PredictRequest(model="m", records=records, references=references), KEY, stay)
    )
    *answers, again = [json.loads(bytes(result.text)) for result in results[:-1]]
    assert again == answers[0] | {"replayed": True} and results[-1].code == "reference_reused"
    assert len({answer["decision_id"] for answer in answers if "replayed" not in answer}) == 1200
    assert decisions.count(database, decisions.Search()) == 1200


@on_sqlite
def test_a_batch_in_slices_has_the_answers_and_the_step_limit_of_the_whole(database, models, monkeypatch):
    monkeypatch.setattr(slicer, "_SLICE_COST", 1)
    monkeypatch.setattr(slicer, "_LARGE_BYTES", 100)
    records = [*RECORDS[:10], {}, *RECORDS[10:]]
    whole = models[0].write(records, ExplainOptions(), budget := Budget(10**6), "m:1")
    steps = budget.limit - budget.left
    for python_cost in (0, 10**6):  # Slices side by side, and one after another.
        monkeypatch.setattr(slicer, "_RECORD_COST", python_cost)
        monkeypatch.setattr(slicer, "_INPUT_COST", 0)
        sliced = asyncio.run(ask_batch(start(database, max_steps=steps)[1], "m:1", records))
        assert list(map(text_of, sliced)) == list(map(text_of, whole))
        with pytest.raises(TooLarge, match="steps"):
            asyncio.run(ask_batch(start(database, max_steps=steps - 1)[1], "m:1", records))


@on_sqlite
def test_work_is_counted_in_records_times_nodes(database):
    model = publish(database, "forest", algorithm="random_forest", params={"n_estimators": 5})
    _, inference = start(database, max_node_visits=3 * model.n_nodes)
    assert len(asyncio.run(ask_batch(inference, "forest", LOANS[:3]))) == 3
    for explain in (True, ["contributions"]):
        with pytest.raises(TooLarge, match=r"may have 3 \(WHYTREE_MAX_NODE_VISITS\).*/score"):
            asyncio.run(ask_batch(inference, "forest", LOANS[:4], explain=explain))
    assert len(asyncio.run(ask_batch(inference, "forest", LOANS[:4], explain=False))) == 4
    assert len(asyncio.run(ask_batch(start(database, max_node_visits=1)[1], "forest", LOANS[:1]))) == 1


@on_sqlite
@pytest.mark.parametrize("count", [5, 100, 10_000])
def test_an_answer_past_its_limit_is_refused_before_it_is_whole(database, count, written):
    publish(database, "tree")
    _, inference = start(database, max_answer_bytes=1000)
    with pytest.raises(TooLarge, match="WHYTREE_MAX_ANSWER_BYTES"):
        asyncio.run(ask_batch(inference, "tree", LOANS[:1] * count, references=list(map(str, range(count)))))
    assert sum(written) < 5000
    assert decisions.count(database, decisions.Search()) == 0


@on_sqlite
def test_the_batch_that_has_had_the_least_goes_first(database, monkeypatch):
    """With one thread, which is held in the third slice of a batch until all the others have queued."""
    monkeypatch.setattr(slicer, "_SLICE_COST", 1)
    monkeypatch.setattr(slicer, "_ROUTING_COST", 10**6)
    monkeypatch.setattr(slicer, "thread_count", lambda: 1)
    order, gate, write = [], threading.Event(), Model.write

    def held(model, records, options, budget, name):
        order.append(name)
        assert len(order) < 3 or gate.wait(60)
        return write(model, records, options, budget, name)

    async def scenario(inference):
        await inference.load(Version("late", 1))
        early = asyncio.create_task(ask_batch(inference, "early", LOANS[:4]))
        while len(order) < 3:
            await asyncio.sleep(0.001)
        late = asyncio.create_task(ask_batch(inference, "late", LOANS[:2]))
        await asyncio.sleep(0.05)
        gate.set()
        await asyncio.gather(early, late)

    for name in ("early", "late"):
        publish(database, name)
    monkeypatch.setattr(Model, "write", held)
    asyncio.run(scenario(start(database)[1]))
    assert order[3:] == ["late:1", "late:1", "early:1"]


@on_sqlite
@pytest.mark.parametrize("explain", [True, ["counterfactual"]])
def test_a_small_batch_is_answered_among_large_ones_which_stop_when_their_callers_leave(
    database, explain, written, monkeypatch
):
    monkeypatch.setattr(slicer, "_SLICE_COST", 1)
    for name in ("large", "small"):
        publish(database, name)
    _, inference = start(database)

    async def scenario():
        left = asyncio.Event()
        large = [ask_batch(inference, "large", LOANS * 10, left.wait, explain=explain) for _ in range(6)]
        ends = asyncio.gather(*large, return_exceptions=True)
        while len(written) < 200:
            await asyncio.sleep(0.001)
        assert len(await ask_batch(inference, "small", LOANS[:10], explain=explain)) == 10
        left.set()
        assert {error.code for error in await ends} == {"caller_left"}
        await asyncio.sleep(0.05)
        done = len(written)
        await asyncio.sleep(0.05)
        assert len(written) == done < 10_000  # They asked for 60,000.

    asyncio.run(scenario())


@on_sqlite
def test_the_cache_counts_what_a_version_holds_once_it_has_answered(database):
    model = publish(database, "deep", params={"pruning": "none", "max_depth": 30, "min_samples_leaf": 1})
    publish(database, "other")
    _, inference = start(database, model_cache_bytes=10 * len(model.to_json()) + 500_000)
    model.answer(LOANS, ExplainOptions())  # So that the loops are loaded before memory is traced.

    async def scenario():
        other = await inference.load(Version("other", 1))
        tracemalloc.start()
        deep = await inference.load(Version("deep", 1))
        assert await inference.load(Version("other", 1)) is other
        unused = deep.size
        await ask_batch(inference, "deep", LOANS)
        while deep.size == unused:
            await asyncio.sleep(0.01)
        gc.collect()
        assert deep.size == pytest.approx(tracemalloc.get_traced_memory()[0], rel=0.3)
        assert await inference.load(Version("other", 1)) is not other

    try:
        asyncio.run(asyncio.wait_for(scenario(), 60))
    finally:
        tracemalloc.stop()


def test_the_cache_makes_room(database, models):
    _, inference = start(database, model_cache_bytes=1)

    async def scenario():
        return [(await inference.load(Version("m", number))).model for number in (1, 1, 2, 1)]

    first, again, _, reloaded = asyncio.run(scenario())
    assert first is again and first is not reloaded


@pytest.mark.soak
def test_loaded_models_answer_through_a_short_outage(postgres):
    async def scenario(registry, inference):
        answer = await ask(inference, "m")
        await registry.refresh()
        with postgres.stopped():
            assert await registry.key(SECRET.encode()) and await ask(inference, "m") == answer
            with pytest.raises(Unavailable):
                await ask(inference, "m", reference="a")
            await asyncio.sleep(2)
            await registry.refresh()
            with pytest.raises(Unavailable):
                await registry.key(SECRET.encode())
        await registry.refresh()
        assert await registry.key(SECRET.encode()) and "replayed" not in await ask(
            inference, "m", reference="a"
        )

    with migrated(postgres.new_database()) as database:
        releases.publish(database, random_model(0), Release(name="m", by="a test", by_admin=True), {})
        asyncio.run(scenario(*start(database, max_outage_seconds=2)))
