import itertools
import random
from io import BytesIO

from service.store import blobs, decisions, versions
from service.store.decisions import Decision, Search
from service.store.ids import first_id_at, time_of
from service.store.migration import migrated
from service.store.pages import PageSpec
from service.store.refs import Alias, Version

MODELS = [None, "a", Version("a", 1), Version("b", 2), Alias("a", "live")]
SEARCHES = [
    Search(model, reference, decision, *period)
    for model, reference, decision, period in itertools.product(
        MODELS, [None, "r3"], [None, "review"], [(None, None), (5, 40), (0, 3000)]
    )
]


def add_versions(database):
    for name, number in itertools.product("ab", (1, 2)):
        with blobs.staged(database, BytesIO()) as blob_id, database.write() as connection:
            versions.add(connection, name, blob_id, {"inputs": [{"name": f"{name}{number}"}]}, {})


def made_up(seconds, names="ab", answers=("approve", "review", "decline", None)):
    choose = random.Random(0).choice
    for second in seconds:
        name, number, alias = choose(names), choose([1, 2]), ("live", "next")[second % 2]
        id = first_id_at(second) + "0"
        yield Decision(
            id, f"r{second // 2}", f"{name}@{alias}", name, number, choose(answers), "k", "{}", "{}"
        )


def matches(search, one):
    return (
        search.model in (None, one.name, (one.name, one.number), tuple(one.asked.split("@")))
        and search.reference in (None, one.reference)
        and search.decision in (None, one.decision)
        and (search.since is None or search.since <= time_of(one.id) < search.until)
    )


def test_every_combination_of_filters_finds_what_a_plain_scan_does(database):
    add_versions(database)
    decisions.record(database, made := list(made_up(range(60))))
    for search in SEARCHES:
        wanted = [one for one in reversed(made) if matches(search, one)]
        with database.read() as connection:
            pages = [decisions.newest(connection, search, PageSpec(7))]
            while pages[-1].next:
                pages.append(decisions.newest(connection, search, PageSpec(7, pages[-1].next)))
            inputs = decisions.recorded_names(decisions.cards(connection, search))
        assert [Decision(*row) for page in pages for row in page.items] == wanted
        assert inputs == sorted({f"{one.name}{one.number}" for one in wanted})
        assert decisions.count(database, search) == len(wanted)


def test_verdicts_come_once_each_in_pages_that_ascend(database, monkeypatch):
    monkeypatch.setattr(decisions, "_VERDICTS_PAGE", 4)
    add_versions(database)
    decisions.record(database, made := list(made_up(range(60))))
    for search in SEARCHES:
        pages = list(decisions.verdicts(database, search, with_inputs=False))
        assert [row.id for page in pages[::-1] for row in page] == [
            one.id for one in made if matches(search, one)
        ]


def test_a_search_does_no_more_work_for_the_decisions_that_it_passes_over(new_database_url):
    def steps(search):
        """Of SQLite's virtual machine."""
        taken = []
        with database.read() as connection:
            connection.connection.set_progress_handler(lambda: taken.append(1), 1)
            for cursor in (None, first_id_at(50)):
                decisions.newest(connection, search, PageSpec(2, cursor))
            connection.connection.set_progress_handler(None, 1)
        return len(taken)

    with migrated(new_database_url("sqlite")) as database:
        add_versions(database)
        decisions.record(database, list(made_up(range(60))))
        before = list(map(steps, SEARCHES))
        decisions.record(database, list(made_up(range(60, 2000), "a", ["approve"])))
        assert all(steps(search) < 2 * earlier for search, earlier in zip(SEARCHES, before, strict=True))
