import csv
import io
import json

import polars as pl
import pytest

from service.engine import train
from service.engine.explain.schemas import ExplainOptions
from service.engine.report import score as scoring
from service.engine.report.score import ScoreOptions, score, write_scores
from service.errors import Invalid, WhytreeError
from tests.engine.report.export.cases import CASES
from tests.engine.report.loans import loans, scorecard, tree
from tests.engine.report.test_evaluate import ruled

NEW = loans(1, 1500)


def written(model, frame, format, **options):
    file = io.BytesIO()
    write_scores(score(model, frame, ScoreOptions(**options)), file, format)
    return file.getvalue()


@pytest.mark.parametrize(
    "case",
    ["everything 1", "blend 1", "0 classes", "3 classes", "boosted", "forest", "required binary", "deep"],
)
def test_each_row_is_what_predict_answers(case):
    model, frame = CASES[case]()
    rows = pl.concat(score(model, frame, ScoreOptions())).to_dicts()
    for row, answer in zip(rows, model.answer(frame.to_dicts(), ExplainOptions()), strict=True):
        filled = {key: cell for key, cell in row.items() if cell is not None}
        if isinstance(answer, WhytreeError):
            assert filled == {"error": answer.detail}
            continue
        explanation, warnings = answer["explanation"], answer["warnings"]
        expected = {key: answer.get(key) for key in ("prediction", "risk", "decision", "grade", "decided_by")}
        expected |= {f"reason_{at}": reason["code"] for at, reason in enumerate(explanation["reasons"], 1)}
        if len(model.classes) > 2:
            expected |= {
                f"probability_{json.loads(label)}": share for label, share in answer["probabilities"].items()
            }
        expected["rule"] = explanation.get("rule")
        expected["warnings"] = (
            "; ".join(f"{each['code']}:{each['feature']}".removesuffix(":None") for each in warnings) or None
        )
        assert filled == {key: cell for key, cell in expected.items() if cell is not None}


@pytest.mark.parametrize("case", ["everything 1", "0 classes", "3 classes", "boosted", "rules", "scorecard"])
@pytest.mark.parametrize("language", ["en", "zh"])
def test_texts_and_contributions_are_those_of_predict(case, language):
    own = {"rules": ruled, "scorecard": scorecard}
    model, frame = (own[case](), NEW.head(200)) if case in own else CASES[case]()
    options = ScoreOptions(reason_texts=True, language=language, contributions=True)
    asked = ExplainOptions(explain=["reasons", "contributions"], language=language)
    rows = pl.concat(score(model, frame, options)).to_dicts()
    for row, answer in zip(rows, model.answer(frame.to_dicts(), asked), strict=True):
        if not row["error"]:
            reasons, contributions = (answer["explanation"][part] for part in asked.explain)
            texts = [row[f"reason_{place}_text"] for place in range(1, 5)]
            assert texts == ([reason["text"] for reason in reasons] + [None] * 4)[:4]
            assert row["base_contribution"] == contributions["base"]
            assert {own.name: row[f"contribution_{own.name}"] for own in model.columns} == contributions[
                "features"
            ]


def test_a_reasons_text_is_no_formula_and_no_input():
    model = tree().revised(columns={"debt": {"label": "=1+1"}})
    options = {"reason_texts": True, "contributions": True, "keep": ["debt", "status"]}
    text = written(model, NEW, "csv", **options).decode()
    assert ",'=1+1 raised the risk" in text and ",=1+1" not in text
    scored = pl.read_parquet(written(model, NEW, "parquet", **options))
    assert train(scored, target="status", params={"max_depth": 1}).recorded == ["debt"]


def test_a_bad_row_gets_an_error_and_the_rest_go_on_in_any_batch(monkeypatch):
    income = NEW["income"].cast(pl.String).scatter([0, 700], "abc").scatter(range(256, 512), "1e999")
    whole = written(tree(), NEW.with_columns(income), "csv", keep=["id"])
    monkeypatch.setattr(scoring, "_BATCH_CELLS", 1)
    assert written(tree(), NEW.with_columns(income), "csv", keep=["id"]) == whole
    rows = list(csv.DictReader(io.StringIO(whole.decode())))
    assert [at for at, row in enumerate(rows) if row["error"]] == [0, *range(256, 512), 700]
    assert (rows[700]["id"], rows[700]["risk"]) == (str(NEW["id"][700]), "")
    assert rows[700]["error"].startswith("`income` is")
    assert float(rows[701]["risk"]) == tree().predict_proba(NEW[701])[0, 0]


def test_kept_cells_come_back_intact_and_formulas_stay_text():
    ids = ["110101199003070011", "110101199003070012"]
    kept = {"card": ids, "*": ["=1+1", "010"], "^a$": [-5, 3], "risk": ["high", "low"]}
    frame = pl.DataFrame(NEW.head(2).to_dict() | kept)
    rows = list(csv.DictReader(io.StringIO(written(tree(), frame, "csv", keep=list(kept)).decode())))
    assert [list(row.values())[:4] for row in rows] == [
        [ids[0], "'=1+1", "-5", "high"],
        [ids[1], "010", "3", "low"],
    ]
    assert list(rows[0])[:6] == ["card", "*", "^a$", "source_risk", "prediction", "risk"]
    stored = pl.read_parquet(written(tree(), frame, "parquet", keep=list(kept)))
    assert stored.get_column("*").to_list() == ["=1+1", "010"]


def test_no_rows_give_the_headings_alone():
    expected = b"prediction,risk,decision,grade,decided_by,rule,reason_1,warnings,error\n"
    assert written(tree(), NEW.clear(), "csv", max_reasons=1) == expected


def test_a_column_that_is_not_there_is_named():
    with pytest.raises(Invalid, match="`idd`, which `keep` names"):
        written(tree(), NEW, "csv", keep=["idd"])
    with pytest.raises(Invalid, match="no column `debt`"):
        written(tree(), NEW.drop("debt"), "csv")
