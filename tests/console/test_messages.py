"""The catalogue of messages against the source that raises them, and as the console applies it."""

import ast
import json
import re
from functools import cache
from typing import get_args

import pytest
from playwright.sync_api import expect
from pydantic_core._pydantic_core import list_all_errors

from service import errors
from service.api.routes.jobs import Job
from service.engine.model.card import ModelChange
from tests.calls import CSV, PLAIN, POLICY, ROWS, ok, predict, train, upload
from tests.servers import ROOT

SERVICE = ROOT / "service"
CATALOGUE = json.loads((SERVICE / "engine/report/messages.json").read_bytes())
CODES = CATALOGUE["codes"]
WORDINGS = [
    pair
    for table in (
        CATALOGUE["prefixes"],
        CATALOGUE["phrases"],
        *(own.get("wordings", {}) for own in CODES.values()),
    )
    for pair in table.items()
]
ERRORS = {name for name, kind in vars(errors).items() if isinstance(kind, type)}


@cache
def syntax():
    """Every node of the code that can answer the console."""
    paths = [path for path in SERVICE.rglob("*.py") if path.parent.name not in ("cli", "client")]
    return [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]


def texts_in(nodes):
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def given_to(names):
    """The lower-case words that calls of these names are given, as an argument or as `code`."""
    found = set()
    for node in syntax():
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in names:
            given = [*node.args, *(own.value for own in node.keywords if own.arg == "code")]
            found |= texts_in(
                part
                for own in given
                for part in ([own.body, own.orelse] if isinstance(own, ast.IfExp) else [own])
            )
    return {text for text in found if re.fullmatch("[a-z_]+", text)}


def placeholders(text):
    return set(re.findall(r"\{(\w+)", text))


def test_every_code_has_its_chinese():
    raised, warned = given_to(ERRORS | {"fault"}), given_to({"Notice"})
    assert len(raised) > 90 and raised - CODES.keys() == set()
    assert len(warned) > 20 and {code for code in warned if "title" not in CODES.get(code, {})} == set()
    for code, entry in CODES.items():
        assert placeholders(entry["zh"][-1]) <= {"feature"} and not entry["zh"][-1].isascii(), code


def test_every_wording_is_still_in_the_source():
    """A message that is reworded must be reworded in the catalogue too."""
    known = "\n".join(texts_in(syntax()) | {own["message_template_python"] for own in list_all_errors()})
    pieces = {piece.strip("`.,: ") for english, _ in WORDINGS for piece in re.split(r"\{\w*\}", english)}
    assert {piece for piece in pieces | CATALOGUE["names"].keys() if piece not in known} == set()
    assert [english for english, chinese in WORDINGS if placeholders(chinese) - placeholders(english)] == []


def test_every_kind_of_job_stage_and_change_has_a_name():
    terms = (SERVICE / "console/terms.js").read_text("utf-8")
    for table, codes in {
        "jobName": get_args(Job.model_fields["kind"].annotation),
        "changeName": get_args(ModelChange.model_fields["kind"].annotation),
        "stageName": given_to({"stage", "progress"}),
    }.items():
        named = re.findall(r"(\w+): t\(", re.search(rf"{table} = named\((.*?)\}}\);", terms, re.S)[1])
        assert codes and set(codes) - set(named) == set(), table


def assert_chinese(text, *facts):
    """Names that the user chose are the only words in Latin letters."""
    assert [fact for fact in facts if fact not in text] == [], text
    assert not re.findall(
        "[a-z]{3,}", re.sub("income|region|s_?tatus|north|south|good|bad|lots", "", text)
    ), text


@pytest.mark.soak
def test_errors_and_warnings_are_chinese_on_the_page(visit, sqlite_server, name):
    train(sqlite_server.http, name, **POLICY)
    analyst = visit(locale="zh-CN", refusals=[422])
    analyst.open("#/data")
    file = {"name": "a.csv", "mimeType": "text/csv", "buffer": f"{CSV}1,north,bad,9,9\n".encode()}
    analyst.field("文件").set_input_files(file)
    analyst.press("上传")
    assert_chinese(analyst.find("alert").inner_text(), "第 14 行有 5 个字段", "3 列", "分隔符")
    analyst.open(f"#/models/{name}:1/try")
    analyst.page.get_by_label("income").fill("900000")
    analyst.press("预测")
    expect(analyst.field("警告")).to_contain_text("超出范围")
    assert_chinese(analyst.field("警告").inner_text(), "income", "1000", "9000")
    all_good = upload(sqlite_server.http, CSV.replace("bad", "good"))
    analyst.open(f"#/models/{name}:1/performance?dataset={all_good}")
    assert_chinese(analyst.page.locator(".tiles + .hint").inner_text(), "good")


def test_a_chinese_message_still_names_its_cause(visit, sqlite_server, name):
    api = sqlite_server.http
    train(api, name, **POLICY)
    train(api, name, **POLICY | {"policy": {"decline": 0.5}}, columns={"income": {"required": True}})

    def refusal(address, body):
        answer = api.post(address, json=body).json()
        return answer if "code" in answer else ok(api.get(f"/jobs/{answer['id']}?wait=60"))["error"]

    def training(**options):
        return refusal("/train", {"name": name, "rows": ROWS, **PLAIN, **POLICY, **options})

    def revision(**changes):
        return refusal(f"/models/{name}:1/revise", changes)

    def rule(when):
        return revision(policy={"decline": 0.5, "rules": [{"id": "r", "when": when, "then": "watch"}]})

    release = ok(api.put(f"/models/{name}/aliases/live", json={"version": 2}), 409)
    cases = [
        (training(target="s_tatus"), "`s_tatus`", "是否应为 `status`"),
        (training(params={"max_depth": -1}), "“最大深度”有误"),
        (training(positive_class="lots"), "'lots' 不是 `status` 的类别"),
        (
            training(columns={"region": {"type": "categorical", "special": [1]}}),
            "`region` 不能设置“特殊值”",
            "只有数值",
        ),
        (predict(api, name, {"income": "lots", "region": "north"}).json(), "`income`", "'lots'", "数值"),
        (predict(api, name, {"region": "north"}).json(), "缺少 `income`"),
        (revision(policy={"review": 0.6, "decline": 0.5}), "人工审核阈值不能高于拒绝阈值"),
        (revision(edits=[{"node": 99, "prune": True}]), "没有节点 99", "0 至 2"),
        (rule("income >"), "规则 › 第 1 项 › 条件", "第 9 个字符", "取值"),
        (rule("region == 'x'"), "从未出现过取值 'x'", "north"),
        (release, "发布检查未通过"),
        (release["differences"][0], "`income` 改为必填"),
        (release["differences"][1], "不再有人工审核阈值"),
        (release["trial"], "12 行样本"),
    ]
    page = visit(locale="zh-CN").page
    say = "async (all) => all.map((await import('/console/messages.js')).say)"
    for text, (_, *facts) in zip(page.evaluate(say, [own for own, *_ in cases]), cases, strict=True):
        assert_chinese(re.sub(r"数据集 \w+", "", text), *facts)
    unknown = {"code": "invalid_edit", "detail": "A cause of tomorrow."}
    assert page.evaluate(say, [unknown]) == ["无法进行此项修改。（A cause of tomorrow.）"]
