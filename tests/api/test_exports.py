import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest

from tests.calls import ok, refused, train
from tests.loans import INPUTS, LATER, OPTIONS, answers

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


def test_each_format_is_a_file_of_its_type(api, name):
    train(api, f"信贷{name}")
    for format, media_type, extension in [
        ("json", "application/json", "json"),
        ("text", "text/plain", "txt"),
        ("svg", "image/svg+xml", "svg"),
        ("sql", "text/plain", "sql"),
        ("pmml", "application/xml", "pmml"),
    ]:
        response = api.get(f"/models/信贷{name}/export", params={"format": format})
        assert response.headers["content-type"].split(";")[0] == media_type and "income" in response.text
        assert response.headers["content-disposition"].endswith(f"%E4%BF%A1%E8%B4%B7{name}-1.{extension}")


def test_options_reach_their_format_and_no_other(api, name):
    train(api, name)
    path = f"/models/{name}/export"
    picture = ElementTree.fromstring(api.get(f"{path}?format=svg&language=zh&max_depth=0").content)
    assert "未显示下方 2 个节点" in "".join(picture.itertext())
    assert "FROM `risk`.`loans`" in api.get(f"{path}?format=sql&dialect=mysql&table=risk.loans").text
    for query in ("format=text&dialect=mysql", "format=dot", "format=sql&dialect=oracle", "depth=2"):
        refused(api.get(f"{path}?{query}"), 422)


@pytest.mark.parametrize("algorithm", ["c4.5", "random_forest"])  # The forest is exported by a child process.
def test_sql_gives_the_answers_of_predict(api, name, loans, algorithm):
    params = {"n_estimators": 20, "max_depth": 5} if algorithm == "random_forest" else {}
    ref = train(api, name, dataset=loans.book, **{**OPTIONS, "algorithm": algorithm, "params": params})[
        "model"
    ]
    assert (ok(api.get(f"/models/{ref}"))["n_leaves"] > 256) == (algorithm == "random_forest")
    sql = api.get(f"/models/{ref}/export?format=sql&table=loans&keep=id&keep=income").text
    with closing(sqlite3.connect(":memory:")) as warehouse:
        warehouse.execute(f"CREATE TABLE loans (id, {', '.join(INPUTS)})")
        warehouse.executemany("INSERT INTO loans VALUES (?, ?, ?, ?, ?)", LATER.select("id", *INPUTS).rows())
        rows = warehouse.execute(sql).fetchall()
    assert rows == [
        (answer["prediction"], pytest.approx(answer["risk"], rel=1e-12), answer["decision"], *kept)
        for answer, kept in zip(answers(api, ref, LATER), LATER.select("id", "income").rows(), strict=True)
    ]
