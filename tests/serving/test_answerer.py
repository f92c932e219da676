import asyncio
import json
from contextlib import contextmanager

import pytest

from service.errors import Invalid, NotFound, TooLarge, Unavailable
from service.serving.answerer import Answerer
from service.serving.directory import Directory
from service.serving.questions import Question
from service.settings import Settings
from service.store import decisions, releases, versions
from service.store.keys import Key
from service.store.migration import migrated
from service.store.refs import Version
from service.store.releases import Release
from tests.engine.random_models import random_model, random_records

KEY, SECRET = Key("id", "someone", "predict"), "sixteen-characters"
RECORDS = [record for _, record in random_records(0, 30)]


@pytest.fixture
def models(database):
    models = [random_model(seed) for seed in range(2)]
    for model in models:
        releases.publish(database, model, Release(name="m", by="a test", by_admin=True), {})
    return models


def start(database, **settings):
    settings = Settings(admin_key=SECRET, **settings)
    directory = Directory(settings, database)
    return directory, Answerer(settings, database, directory)


async def ask(answerer, model, record=RECORDS[0], **options):
    _, (result,) = await answerer.answer(Question(model=model, record=record, **options), KEY)
    return result if isinstance(result, Exception) else json.loads(bytes(result.text))


async def together(answerer, *calls):
    """They reach the answerer in one turn of the event loop."""
    for number in (1, 2):
        await answerer.load(Version("m", number))
    return await asyncio.gather(*calls, return_exceptions=True)


def test_callers_who_arrive_together_each_get_their_own_answer(database, models):
    manners = [{}, {"language": "zh"}, {"explain": False}, {"explain": ["rule"]}, {"max_reasons": 1}]
    cases = [(number, record, manner) for record in RECORDS for number in (1, 2) for manner in manners]
    _, answerer = start(database)
    calls = [ask(answerer, f"m:{number}", record, **manner) for number, record, manner in cases]
    *answers, refused = asyncio.run(together(answerer, *calls, ask(answerer, "m:1", {})))
    assert answers == [
        {"model": f"m:{n}", **models[n - 1].explain(record, **manner)} for n, record, manner in cases
    ]
    assert isinstance(refused, Invalid)


def test_the_limit_on_steps_is_for_each_caller(database, models):
    paths = [models[0].explain(record)["explanation"]["paths"] for record in RECORDS]
    steps = [sum(len(path["steps"]) for path in own) for own in paths]
    _, answerer = start(database, max_steps=max(steps) - 1)
    answers = asyncio.run(together(answerer, *(ask(answerer, "m", record) for record in RECORDS)))
    assert [isinstance(answer, TooLarge) for answer in answers] == [count == max(steps) for count in steps]
    assert min(steps) < max(steps)


def test_a_stale_replica_cannot_record_against_a_deleted_version(database, models):
    _, answerer = start(database)

    async def scenario():
        await together(answerer)
        versions.erase(database, Version("m", 2))
        return await together(
            answerer, ask(answerer, "m:2", reference="a"), ask(answerer, "m:1", reference="b")
        )

    late, other = asyncio.run(scenario())
    assert isinstance(late, NotFound) and other["decision_id"]


def test_a_batch_with_a_repeated_reference_records_it_once(database, models):
    _, answerer = start(database)
    references = [f"r{index}" for index in range(1200)] + ["r0", "r1"]
    records = [RECORDS[0]] * 1201 + [RECORDS[1]]
    _, results = asyncio.run(
        answerer.answer(Question(model="m", records=records, references=references), KEY)
    )
    *answers, again = [json.loads(bytes(result.text)) for result in results[:-1]]
    assert again == answers[0] | {"replayed": True} and results[-1].code == "reference_reused"
    assert len({answer["decision_id"] for answer in answers if "replayed" not in answer}) == 1200
    assert decisions.count(database, decisions.Search()) == 1200


def test_the_cache_makes_room(database, models):
    _, answerer = start(database, model_cache_bytes=1)

    async def scenario():
        return [(await answerer.load(Version("m", number))).model for number in (1, 1, 2, 1)]

    first, again, _, reloaded = asyncio.run(scenario())
    assert first is again and first is not reloaded


def test_loaded_models_answer_through_a_short_outage(postgres):
    async def scenario(directory, answerer):
        answer = await ask(answerer, "m")
        await directory.refresh()
        with stopped(postgres):
            assert await directory.key(SECRET.encode()) and await ask(answerer, "m") == answer
            with pytest.raises(Unavailable):
                await ask(answerer, "m", reference="a")
            await asyncio.sleep(2)
            await directory.refresh()
            with pytest.raises(Unavailable):
                await directory.key(SECRET.encode())
        await directory.refresh()
        assert await directory.key(SECRET.encode()) and "replayed" not in await ask(
            answerer, "m", reference="a"
        )

    with migrated(postgres.new_database()) as database:
        releases.publish(database, random_model(0), Release(name="m", by="a test", by_admin=True), {})
        asyncio.run(scenario(*start(database, max_outage_seconds=2)))


@contextmanager
def stopped(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()
