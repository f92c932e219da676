import io
from datetime import UTC, datetime

import polars as pl
import pytest

from tests.book import decide, report, stored_outcomes
from tests.calls import POLICY, POOR, RICH, ROWS, new_key, ok, predict, refused, sqlite_bytes, train


def at(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.fixture(autouse=True)
def model(api, name):
    train(api, name, exclude_labels=["grey"], **POLICY)


def decided(api, name, *references):
    return decide(api, name, [RICH] * len(references), list(references))


def test_outcomes_are_safe_to_repeat_and_unknown_references_are_named(server, api, name):
    decided(api, name, "a", "甲", "7")
    train(api, f"{name}x"), decided(api, f"{name}x", "other")
    for _ in range(2):
        answer = ok(
            report(api, name, ("a", "BAD ", None, 900), ("甲", "grey"), (7, "good"), ("other", "bad"))
        )
        assert (answer["recorded"], answer["unknown"], answer["unknown_count"]) == (3, ["other"], 1)
    assert stored_outcomes(server, name) == {
        "a": ("bad", None, 900),
        "甲": ("grey", None, None),
        "7": ("good", None, None),
    }
    assert ok(report(api, name))["recorded"] == 0
    refused(report(api, "nobody", ("a", "bad")), 404, "model_not_found")


def test_the_latest_observation_wins_and_a_null_withdraws(server, api, name):
    decided(api, name, "a")
    march, later = at(2026, 3, 1), at(2026, 3, 1, 1, 30)
    for sent, held in [
        ([("a", "good", None, 5)], ("good", None, 5)),
        ([("a", "bad")], ("bad", None, 5)),
        ([("a", "good", "2026-03-01")], ("good", march, 5)),
        ([("a", "bad", "2026-02-01")], ("good", march, 5)),
        ([("a", "bad")], ("good", march, 5)),
        ([("a", None, "2026-02-01")], ("good", march, 5)),
        (
            [("a", "bad", "2026-03-01T09:30:00+08:00"), ("a", "good", "2026-03-01"), ("a", "good")],
            ("bad", later, 5),
        ),
        ([("a", None, "2026-04-01")], (None, at(2026, 4, 1), None)),
        ([("a", "bad", "2026-03-15")], (None, at(2026, 4, 1), None)),
        ([("a", "bad", "2026-04-01")], ("bad", at(2026, 4, 1), None)),
        ([("a", None)], (None, None, None)),
    ]:
        assert ok(report(api, name, *sent))["withdrawn"] == (sent[0][1] is None)
        assert stored_outcomes(server, name)["a"] == held, sent


@pytest.mark.parametrize("backend", ["sqlite"])
def test_one_faulty_row_refuses_the_whole_report(server, api, name):
    decided(api, name, "a", "b")
    for fault, code, field in [
        (("b", "defaulted"), "unknown_class", "outcome"),
        (("b", "n/a"), "unknown_class", "outcome"),
        (("b", 1), "unknown_class", "outcome"),
        (("b", "bad", "soon"), "invalid_value", "observed_at"),
        (("b", "bad", "03/04/2026"), "ambiguous_date", "observed_at"),
        (("b", "bad", None, -1), "invalid_amount", "amount"),
        (("b\0", "bad"), "invalid_value", "reference"),
    ]:
        problem = refused(report(api, name, ("a", "bad"), fault), 422, code)
        assert (problem["field"], problem["row"]) == (field, 2)
    assert refused(report(api, name, ("a",)), 422)["field"] == "outcomes.0.outcome"
    refused(api.post(f"/models/{name}/outcomes", content="reference,status\na,bad\n"), 422, "unknown_column")
    assert stored_outcomes(server, name) == {}


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize(
    "references",
    [
        ["00123", "123"],
        ["1.10", "1.1"],
        ["1,234", "12E3"],
        ["03/04/2026", "NA"],
        ["TRUE", "false"],
        ["9" * 25, "1"],
    ],
)
def test_a_files_references_stay_text(server, api, name, references):
    decided(api, name, *references)
    content = pl.DataFrame({"Reference": references, "Outcome": ["bad", "good"], "note": "x"}).write_csv()
    answer = ok(api.post(f"/models/{name}/outcomes", content=content))
    assert (answer["recorded"], answer["ignored_columns"]) == (2, ["note"])
    assert [stored_outcomes(server, name)[reference][0] for reference in references] == ["bad", "good"]


@pytest.mark.parametrize("backend", ["sqlite"])
def test_each_format_keeps_the_time_of_day(server, api, name):
    frame = pl.DataFrame(
        {"reference": [1], "outcome": "bad", "observed_at": datetime(2026, 3, 25, 14, 30), "amount": 1200.5}
    )
    (
        frame.write_parquet(parquet := io.BytesIO()),
        frame.with_columns(reference=2).write_excel(sheet := io.BytesIO()),
    )
    header = "reference;outcome;Observed at;amount\n"
    texts = [f"{header}3;bad;25.03.2026 2:30 PM;1.200,50", f"{header}4;bad;2026年3月25日 下午2:30;1200,5"]
    decided(api, name, *"1234")
    for content in (parquet.getvalue(), sheet.getvalue(), *(text.encode() for text in texts)):
        assert ok(api.post(f"/models/{name}/outcomes", files={"file": content}))["recorded"] == 1
    assert set(stored_outcomes(server, name).values()) == {("bad", at(2026, 3, 25, 14, 30), 1200.5)}


@pytest.mark.parametrize("backend", ["sqlite"])
def test_labels_are_read_as_the_target_reads_them(server, api, name):
    numbered = [row | {"status": int(row["status"] == "bad")} for row in ROWS]
    train(api, f"{name}n", rows=numbered), train(api, f"{name}r", rows=numbered, task="regression")
    for suffix, sent, held in [("n", "1.0", "1"), ("r", 0.25, "0.25")]:
        decided(api, name + suffix, "a")
        ok(report(api, name + suffix, ("a", sent)))
        assert stored_outcomes(server, name + suffix)["a"][0] == held
        refused(report(api, name + suffix, ("a", "bad")), 422, "unknown_class")


def test_a_key_that_is_no_admins_reports_on_its_own_decisions(server, api, name):
    (_, ours), (_, rotated) = (new_key(server, "predict", f"{name}-app") for _ in range(2))
    _, theirs = new_key(server, "train")
    (
        ok(predict(api, name, reference="ours", headers=ours)),
        ok(predict(api, name, reference="theirs", headers=theirs)),
    )
    ok(predict(api, f"{name}:1", reference="theirs", headers=ours))
    assert ok(report(api, name, ("ours", "good"), ("theirs", "bad"), headers=rotated))["unknown"] == [
        "theirs"
    ]
    assert ok(report(api, name, ("ours", "bad"), ("theirs", "good"), headers=theirs))["unknown"] == ["ours"]
    assert {outcome for outcome, *_ in stored_outcomes(server, name).values()} == {"good"}


def test_an_outcome_is_erased_with_its_last_decision(server, api, name):
    secret = f"{name}-only-here"
    first, *_ = decided(api, name, secret, "b", "c")
    second = ok(predict(api, f"{name}:1", POOR, reference=secret))
    ok(report(api, name, (secret, "bad"), ("b", "bad"), ("c", "good")))
    ok(api.delete(f"/decisions/{first['decision_id']}"), 204)
    assert len(stored_outcomes(server, name)) == 3
    ok(api.delete(f"/decisions/{second['decision_id']}"), 204)
    assert set(stored_outcomes(server, name)) == {"b", "c"}
    if (url := server.settings["database_url"]).startswith("sqlite"):
        assert secret.encode() not in sqlite_bytes(url)
    ok(api.delete("/decisions", params={"model": name, "until": "2999-01-01", "wait": 60}))
    assert stored_outcomes(server, name) == {}


def test_a_report_of_several_pages_is_stored_whole(server, api, name):
    references = [f"{number:05}" for number in range(9000)]
    decide(api, name, [RICH] * 4500, references[::2], explain=False)
    answer = ok(report(api, name, *((reference, "bad") for reference in references)))
    assert answer["unknown"] == references[1::2] and set(stored_outcomes(server, name)) == set(
        references[::2]
    )


def test_a_history_keeps_its_amount_and_a_future_date_is_refused(server, api, name):
    train(api, name)
    decide(api, name, [RICH], ["a"])
    ok(report(api, name, ("a", "good", "2020-01-01", 100), ("a", "bad", "2020-02-01")))
    assert refused(report(api, name, ("a", "good", "2999-01-01")), 422)["field"] == "observed_at"
    assert stored_outcomes(server, name)["a"][::2] == ("bad", 100)
