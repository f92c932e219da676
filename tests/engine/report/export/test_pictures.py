"""The text and the SVG."""

import re
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

from service.engine import Model
from service.engine.report.export import export
from service.engine.report.export.drawing import width_of, wrapped
from service.errors import Invalid
from tests.engine.random_models import model_of, random_ensemble, random_model
from tests.engine.random_rules import with_policy
from tests.engine.random_trees import SHAPES, categorical, chain, numeric
from tests.engine.report.export.cases import fan, rule
from tests.engine.report.loans import POLICY, forest, loans, scorecard, tree
from tests.engine.report.test_rules import matching

SVG = "{http://www.w3.org/2000/svg}"


def text(model, **options):
    return export(model, "text", **options).content.decode()


def picture(model, **options):
    return ElementTree.fromstring(export(model, "svg", **options).content)


def boxes(root):
    found = {}
    for group in root.iterfind(".//*[@data-node]"):
        left, top = map(int, re.findall(r"\d+", group.get("transform")))
        rect = group.find(f"{SVG}rect")
        found[int(group.get("data-node"))] = (
            left,
            top,
            left + int(rect.get("width")),
            top + int(rect.get("height")),
        )
    return found


def test_the_text_of_a_small_tree():
    model = model_of([chain(2, missing=-1)], [numeric("月收入")], {"decline": 0.5})
    assert text(model).splitlines() == [
        "status: cart, 3 leaves",
        "Risk is the probability of bad.",
        "",
        "#0 all rows: n = 74, risk 36.9% [missing: blend the branches]",
        "|  #1 月收入 <= 0: n = 31, risk 64.5% -> bad, decline",
        "|  #2 月收入 > 0: n = 43, risk 21.7% [missing: blend the branches]",
        "|  |  #3 月收入 <= 1: n = 4, risk 75.0% -> bad, decline",
        "|  |  #4 月收入 > 1: n = 39, risk 17.9% -> good, approve",
    ]
    assert "风险" in text(model, language="zh")


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_node_is_drawn_and_no_boxes_overlap(shape, n_classes):
    model = random_model(n_classes, shape, n_classes=n_classes)
    root = picture(model)
    drawn = boxes(root)
    assert (
        sorted(drawn)
        == sorted(map(int, re.findall(r"^[| ]*#(\d+)", text(model), re.M)))
        == list(range(model.n_nodes))
    )
    for a, b in combinations(drawn.values(), 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
    assert max(box[2] for box in drawn.values()) < int(root.get("width"))
    assert max(box[3] for box in drawn.values()) < int(root.get("height"))


def test_users_text_stays_text_and_there_is_no_style_or_script():
    column = categorical("<img src=x>\n\x01", ["</text><script>", "小程序"])
    model = fan(column, [0, 1], [])
    root = picture(model)
    assert {each.tag.removeprefix(SVG) for each in root.iter()} == {
        "svg",
        "title",
        "rect",
        "g",
        "text",
        "path",
    }
    assert not any(name == "style" or name.startswith("on") for each in root.iter() for name in each.attrib)
    written = "".join(each.text for each in root.iter(f"{SVG}text"))
    assert "</text><script>" in written
    assert "小程序" in written
    assert r'#2 `<img src=x>\n\x01` in ["小程序"]' in text(model)


@pytest.mark.parametrize("line", ["WWWW" * 30, "近六个月贷款审批查询次数" * 9, "a b " * 90, "😀" * 80])
def test_long_lines_are_wrapped_then_cut(line):
    lines = wrapped(line, 18, 3)
    assert (len(lines), lines[-1][-1]) == (3, "…")
    assert max(width_of(each.rstrip()) for each in lines) <= 18
    assert "".join(wrapped(line, 18, 99)) == line


def test_an_ensemble_shows_its_summary_tree_marked_so():
    note = f"Its fidelity (R²) is {forest().summary.fidelity:.3f}."
    assert "Approximate" in text(forest()) and note in text(forest())
    assert note in "".join(picture(forest()).itertext())
    assert len(boxes(picture(random_ensemble("boosted")))) == len(
        random_ensemble("boosted").summary.tree.nodes
    )


def test_a_tree_1499_deep_is_written_and_drawn_whole_or_to_a_depth():
    model = model_of([chain(1499)], [numeric("x")])
    assert "(1499) #2998 x > 1498" in text(model)
    assert len(boxes(picture(model))) == 2999
    assert sorted(boxes(picture(model, max_depth=1))) == [0, 1, 2]
    assert "2,996 nodes below are not shown" in text(model, max_depth=1)


def test_a_scorecards_printed_table_gives_the_score_the_risk_and_the_decision():
    model, frame = scorecard(), loans().head(300).with_row_index()
    printed = text(model)
    scores = np.full(len(frame), int(re.search(r"Score = (-?\d+)", printed)[1]))
    for points, condition in re.findall(r"^ *([-+]?\d+) +[\d,]+ +\S+  (.*)$", printed, re.M):
        scores[matching(condition, frame)["index"]] += int(points)
    decline, review = map(int, re.findall(r"at a score of (\d+) or less", printed))
    assert "Risk = 1 / (1 + 50 x 2^((score - 600) / 20))." in printed
    for score, record in zip(scores.tolist(), frame.to_dicts(), strict=True):
        answer = model.explain(record, explain=False)
        assert (answer["score"], answer["risk"]) == (
            score,
            pytest.approx(1 / (1 + 50 * 2 ** ((score - 600) / 20))),
        )
        if answer["decided_by"] == "cutoff":
            assert (
                answer["decision"] == ["approve", "review", "decline"][(score <= review) + (score <= decline)]
            )


def test_a_scorecards_picture_has_every_line_of_its_text():
    drawn = picture(scorecard(), language="zh").findall(".//*[@data-bin]")
    lines = {tuple(line.split(None, 3)) for line in text(scorecard(), language="zh").splitlines()}
    assert len(drawn) == sum(len(table.points) for table in scorecard().predictor.scorecard.tables)
    for group in drawn:
        condition, *figures = (each.text for each in group.iter(f"{SVG}text"))
        assert (*figures, condition) in lines


@pytest.mark.parametrize("model", [tree, scorecard])
def test_the_heading_lists_the_rules(model):
    ruled = with_policy(model(), POLICY | {"rules": [rule("note == '<b>'", id="K")]})
    assert "Rule K (decline): note == '<b>'" in text(ruled)
    assert "规则 K（拒绝）：note == '<b>'" in "".join(picture(ruled, language="zh").itertext())


def test_json_is_the_model_file():
    assert Model.from_json(export(tree(), "json").content).card() == tree().card()


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("png", {}, "`format`"),
        ("svg", {"dialect": "mysql"}, "`dialect` is for `sql`"),
        ("sql", {"table": "a..b"}, "name ''"),
    ],
)
def test_bad_options_say_what_is_wrong(format, options, message):
    with pytest.raises(Invalid, match=message):
        export(tree(), format, **options)
