import json

import polars as pl
from openpyxl import load_workbook

from tests.book import decide
from tests.calls import ok, stored, train, upload
from tests.loans import BOOK, INPUTS, LATER, OPTIONS, run

ASKED = ["--target", "status", "--positive-class", "bad", "--ignore", "id", "--ignore", "opened"]


def lines_of(printed):
    return [" ".join(line.split()) for line in printed.splitlines()]


def rows_of(path):
    return list(load_workbook(path).active.values)


def test_screen_and_mine_show_users_text_as_it_is_and_leave_nothing(whytree, sqlite_server, tmp_path):
    BOOK.rename({"debt_ratio": "[red]负债"}).write_csv(tmp_path / "book.csv")
    before = stored(sqlite_server)
    lines = lines_of(whytree("screen", "book.csv", *ASKED, "--bins", "-o", "bins.xlsx"))
    first = dict(zip(*rows_of("bins.xlsx")[:2], strict=True))
    assert lines[3].startswith(f"[red]负债 {first['iv']:.3f} {first['validation_iv']:.3f}")
    assert any(line.startswith(f"{first['condition']} {first['rows']} ") for line in lines)
    assert "Left out: id, opened" in lines

    (tmp_path / "whole.json").write_text('{"validation": "none", "max_rules": 5}')
    mining = ["mine", "book.csv", *ASKED, "--options", "whole.json", "--max-rules", "0"]
    lines = lines_of(whytree(*mining, "--try", "late_payments >= 2"))
    is_bad = BOOK.filter(pl.col("late_payments") >= 2)["status"] == "bad"
    assert lines[3].startswith(f"T01 {len(is_bad)} {is_bad.mean():.1%} ") and "untested" in lines[3]
    assert "no column `late`" in whytree(*mining, "--try", "late >= 2", fails=True)
    assert "--target" in whytree("screen", "book.csv", fails=True)
    assert "overwrite" in whytree("screen", "book.csv", *ASKED, "-o", "book.csv", fails=True)
    assert stored(sqlite_server) == before


def test_evaluate_shows_intervals_profit_and_fairness(whytree, sqlite_server, name):
    api, later = sqlite_server.http, upload(sqlite_server.http, LATER.write_csv())
    protected = {"employment": {"protected": True}}
    train(api, name, dataset=upload(api, BOOK.write_csv()), columns=protected, **OPTIONS)
    other = ok(api.post(f"/models/{name}/revise", json={"policy": {"review": 0.05}}), 201)["model"]
    found = run(api, name, "evaluate", later, against=other, profit={"good": 1, "bad": -4})["result"]
    command = ["evaluate", name, "--dataset", later, "--against", other, "--profit", "1", "-4"]
    lines = lines_of(whytree(*command, "--by", "opened", "--keep", "id", "-o", "differing.xlsx"))
    auc, within = found["metrics"]["auc"], found["intervals"]["auc"]
    assert lines[3].startswith(
        f"AUC {auc:.3f} ({within['low']:.3f} to {within['high']:.3f}) {auc:.3f} +0.000"
    )
    assert f"The policy of {other} {found['profit']['against']:.2f}" in lines
    for group in found["fairness"][0]["groups"]:
        shown = f"{group['value']} {group['rows']} {group['approval_rate']:.1%} {group['impact_ratio']:.2f}"
        assert any(line.startswith(shown) for line in lines)
    assert len(rows_of("differing.xlsx")) - 1 == found["against"]["swap_in"]["rows"] > 0
    assert json.loads(whytree(*command, "--json"))["profit"] == found["profit"]
    assert "--against" in whytree("evaluate", name, "--dataset", later, "-o", "a.csv", fails=True)

    unlabelled = upload(api, LATER.drop("status").write_csv())
    printed = whytree("evaluate", name, "--dataset", unlabelled)
    assert "200 without a label" in printed and "Impact ratio" in printed and "AUC" not in printed


def test_each_table_is_saved_as_its_name_ends(whytree, sqlite_server, name, tmp_path):
    train(sqlite_server.http, name, dataset=upload(sqlite_server.http, BOOK.write_csv()), **OPTIONS)
    decide(sqlite_server.http, name, LATER.select(INPUTS)[:3].to_dicts(), ["a", "b", "c"])
    LATER.head(5).write_csv(tmp_path / "five.csv")
    whytree("score", name, "five.csv", "-o", "scores.XLSX", "--reason-texts", "--contributions")
    assert {"reason_1_text", "contribution_income"} < set(rows_of("scores.XLSX")[0])
    (
        whytree("decisions", name, "-o", "log.xlsx"),
        whytree("rules", name, "-o", "rules.csv", "--max-depth", "1"),
    )
    assert (len(rows_of("log.xlsx")), len(pl.read_csv("rules.csv"))) == (4, 3)
    assert ".xlsx" in whytree("report", name, "-o", "report.pdf", fails=True)
