"""A model in Python does what the routes do, and tells its user what its card says."""

import io
import os
import pickle
import threading
import time
import warnings
import zipfile
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest

import whytree
from service import engine, interactive
from service.demo import synthetic_loans
from tests.calls import ok, upload
from tests.loans import run
from tests.servers import ADMIN_KEY
from whytree import Client, Invalid, Model, ModelWarning, mine_rules, read_table, screen, train

pytestmark = pytest.mark.filterwarnings("ignore::whytree.ModelWarning")

OLD, NEW = synthetic_loans(4000).iter_slices(2000)
BAD = {"target": "status", "positive_class": "bad"}
SMALL = {"params": {"pruning": "none", "max_depth": 3}}
RULE = {"id": "late", "when": "late_payments >= 3", "then": "decline", "reason": {"code": "K1"}}


@pytest.fixture(scope="module")
def model():
    return train(OLD, **BAD, **SMALL, policy={"review": 0.15, "decline": 0.4, "rules": [RULE]})


def test_there_is_one_model_class(model):
    assert type(model) is type(engine.train(OLD, **BAD, **SMALL)) is engine.Model is Model
    assert np.array_equal(pickle.loads(pickle.dumps(model)).risk(NEW), model.risk(NEW))


def test_risks_and_decisions_are_those_of_single_answers(model):
    odd = NEW.head(200).with_columns(pl.col("employment").replace("temporary", "astronaut"))
    odd = odd.with_columns(debt_ratio=pl.when(pl.int_range(200) % 5 > 0).then("debt_ratio"))
    answers = [model.explain(record) for record in odd.to_dicts()]
    assert {answer["decided_by"] for answer in answers} == {"cutoff", "rule", "warning"}
    for table in (odd, odd.to_pandas(), odd.to_dicts()):
        assert model.risk(table).tolist() == [answer["risk"] for answer in answers]
        assert model.decide(table).tolist() == [answer["decision"] for answer in answers]
        assert model.score(table)["decision"].to_list() == [answer["decision"] for answer in answers]
    assert len(model.risk(odd.clear())) == len(model.decide(odd.clear())) == 0


def test_results_are_the_routes(model, sqlite_server, name):
    api, dataset = sqlite_server.http, upload(sqlite_server.http, NEW.write_csv())
    with Client(sqlite_server.url, ADMIN_KEY) as client:
        ref = client.import_version(name, model).model
        assert model.export("sql", table="loans") == client.export(ref, "sql", table="loans").decode()
        assert np.array_equal(Model.from_json(client.export(ref)).decide(NEW), model.decide(NEW))
    served = run(api, ref, "evaluate", dataset, by="employment")["result"]
    ours = model.evaluate(NEW, by="employment")
    assert ours == {key: served[key] for key in ours} and ours.metrics.auc == served["metrics"]["auc"]
    assert model.drift(NEW) | {"model": ref} == ok(api.get(f"/models/{ref}/drift?dataset={dataset}"))
    rules = ok(api.get(f"/models/{ref}/rules?dataset={dataset}"))["items"]
    assert model.rules(NEW).select("rule", "validation_samples").rows() == [
        (rule["rule"], rule["validation"]["samples"]) for rule in rules
    ]


def test_tables_go_into_polars_and_pandas(model):
    found, screened, mined = model.evaluate(NEW.to_pandas()), screen(OLD, **BAD), mine_rules(OLD, **BAD)
    tables = [found.cutoffs, found.bands, found.rules, model.drift(NEW).inputs]
    for rows in [*tables, screened.features, screened.features[0].bins, mined.rules]:
        for frame in (pl.DataFrame(rows), pd.DataFrame(rows)):
            assert list(frame.columns) == list(rows[0]) and len(frame) == len(rows)
    assert pickle.loads(pickle.dumps(found)) == found and "cutoffs" in dir(found)
    with pytest.raises(AttributeError, match="It has metrics"):
        _ = found.auc


def test_two_models_are_compared_with_the_rows_on_which_they_differ(model):
    stricter = model.revised(policy={"review": 0.05})
    differ = np.flatnonzero(model.decide(NEW) != stricter.decide(NEW))
    found = model.evaluate(NEW.with_row_index("id"), against=stricter, keep=["id"])
    assert len(differ) and found.output["id"].to_list() == differ.tolist()


def test_a_model_is_updated_edited_and_reported(model, tmp_path):
    assert model.update(NEW, keep=0.5).to_json() == engine.update(model, NEW, 0.5).to_json()
    assert len(model.edited([{"node": 1, "prune": True}], OLD).rules()) < len(model.rules())
    content = model.report(OLD, path=tmp_path / "report.xlsx", language="zh")
    assert content == (tmp_path / "report.xlsx").read_bytes()
    assert "xl/workbook.xml" in zipfile.ZipFile(io.BytesIO(content)).namelist()


def test_rules_say_when_training_rows_validate_them():
    unvalidated = train(OLD, **BAD, **SMALL, validation="none")
    assert unvalidated.rules(OLD)["in_sample"].all() and "in_sample" not in unvalidated.rules(NEW).columns


def test_none_removes_what_is_inherited_and_leaving_out_keeps_it(model):
    assert train(NEW, based_on=model).card()["policy"] == model.card()["policy"]
    assert train(NEW, based_on=model, policy=None).card()["policy"] is None


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda _: train(OLD, **BAD, max_depth=3), "Did you mean `params.max_depth`"),
        (lambda _: train(OLD), "`target`"),
        (lambda _: train(OLD, **BAD, **SMALL).decide(NEW), "no policy"),
        (lambda _: train(OLD, target="debt_ratio", **SMALL).risk(NEW), "Use `predict`"),
        (lambda model: model.decide(NEW.with_columns(income=pl.lit("lots"))), "`income` in row 1"),
        (lambda model: model.evaluate(NEW, amuont="income"), "Did you mean `amount`"),
        (lambda model: model.export("sql", max_depth=2), "is for `text` and `svg`"),
        (lambda _: read_table(b"a\n1", sheet="one"), "does not apply"),
    ],
)
def test_a_mistake_is_named(model, call, says):
    with pytest.raises(Invalid, match=says):
        call(model)


def test_a_file_is_read_from_a_path_bytes_or_an_open_file(tmp_path):
    content, path = "收入;等级\n1,5;甲\n-999;乙\n".encode("gbk"), tmp_path / "loans.txt"
    path.write_bytes(content)
    for source in (path, str(path), content, io.BytesIO(content)):
        with pytest.warns(UserWarning, match="does not keep its `missing` markers"):
            table = read_table(source, encoding="gbk", missing=["-999"])
        assert table["等级"].to_list() == ["甲", "乙"] and table["收入"].null_count() == 1


def test_the_cards_warnings_are_issued_at_the_callers_line():
    leaky = OLD.with_columns(written_off=pl.col("status") == "bad")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        engine.train(leaky, target="status", **SMALL)
        assert not caught
        card = train(leaky, target="status", **SMALL).card()
    told = [(it.message.code, it.message.feature, it.message.detail) for it in caught]
    assert told == [(it["code"], it["feature"], it["detail"]) for it in card["warnings"]]
    assert ("leakage", "written_off") in [it[:2] for it in told]
    assert {(it.category, it.filename) for it in caught} == {(ModelWarning, __file__)}
    assert str(pickle.loads(pickle.dumps(caught[0].message))) == str(caught[0].message)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "leakage", ModelWarning)
        with pytest.raises(ModelWarning, match="written_off"):
            train(leaky, target="status", **SMALL)


@pytest.fixture
def terminal(monkeypatch):
    """Return a function that runs some work with standard error on a terminal, and gives what it showed."""

    def shown(work):
        screen, device = os.openpty()
        with os.fdopen(device, "w") as stream, monkeypatch.context() as patch:
            patch.setattr("sys.stderr", stream)
            work()
            print("end", file=stream, flush=True)
            text = ""
            while "end" not in text:
                text += os.read(screen, 4096).decode()
        os.close(screen)
        return text.partition("end")[0]

    return shown


def test_only_long_work_shows_progress_and_only_where_it_is_seen(terminal, monkeypatch, capsys):
    def slowly(frame, progress, **options):
        progress(0.5, "training")
        time.sleep(0.1)
        return fitted

    fitted, threads = engine.train(OLD, **BAD, **SMALL), threading.active_count()
    monkeypatch.setattr(whytree.functions.engine, "train", slowly, raising=False)
    monkeypatch.setattr(interactive, "QUIET_SECONDS", 60)
    assert terminal(lambda: train(OLD)) == ""
    monkeypatch.setattr(interactive, "QUIET_SECONDS", 0.02)
    *_, drawn, erased, rest = terminal(lambda: train(OLD)).split("\r")
    assert drawn.startswith("training") and "50%" in drawn and (erased, rest) == (" " * len(drawn), "")
    assert terminal(lambda: train(OLD, progress=False)) == ""
    train(OLD)
    assert capsys.readouterr() == ("", "") and threading.active_count() <= threads


def test_progress_can_go_to_a_function():
    seen = []
    train(OLD, **BAD, **SMALL, progress=lambda done, stage: seen.append(stage))
    assert list(dict.fromkeys(seen)) == ["preparing", "training", "assessing"]


@pytest.mark.parametrize(
    ("algorithm", "params"), [("cart", {"pruning": "none"}), ("gbdt", {"n_estimators": 5}), ("scorecard", {})]
)
def test_a_model_draws_itself_with_users_text_as_text(algorithm, params):
    markup = "<img src=x onerror=f()>"
    table = OLD.rename({"debt_ratio": markup, "status": "</code><script>"})
    model = train(table, target="</code><script>", algorithm=algorithm, params=params)
    page = ElementTree.fromstring(model._repr_html_())
    tags = [element.tag.rpartition("}")[2] for element in page.iter()]
    assert "svg" in tags and not {"img", "script"} & set(tags) and tags.count("rect") < 500
    assert markup in "".join(page.itertext())
