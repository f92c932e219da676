"""Keys, roles and refusals."""

import pytest
from playwright.sync_api import expect

from tests.calls import POLICY, POOR, new_key, ok, predict, train
from tests.servers import ADMIN_KEY, bearer


def key_of(server, role):
    return new_key(server, role)[1]["Authorization"].removeprefix("Bearer ")


def test_a_key_is_checked_kept_for_the_tab_and_forgotten(visit, sqlite_server):
    visitor = visit(key=None, refusals=[401])
    visitor.sign_in("不对的密钥")
    detail = sqlite_server.http.get("/key", headers=bearer("wrong")).json()["detail"]
    expect(visitor.find("alert")).to_have_text(detail.replace("`", ""))
    visitor.field("API key").clear()
    visitor.sign_in(ADMIN_KEY)
    visitor.is_at("Models")
    visitor.press("中文")
    visitor.is_at("模型")
    visitor.press("退出")
    visitor.is_at("登录")
    assert ADMIN_KEY not in visitor.page.evaluate("JSON.stringify([localStorage, sessionStorage, location])")


@pytest.mark.soak
def test_a_train_key_cannot_release_or_search(visit, sqlite_server, name):
    for _ in range(2):
        train(sqlite_server.http, name)
    analyst = visit(key=key_of(sqlite_server, "train"))
    analyst.open(f"#/models/{name}:2/versions")
    analyst.sees(f"{name}:1", "first version")
    expect(analyst.page.locator("main button")).to_have_count(0)
    analyst.follow("Decisions")
    analyst.sees("Searching by reference takes an admin key.")


@pytest.mark.soak
def test_a_predict_key_tries_records_and_opens_its_own_decisions(visit, sqlite_server, name):
    train(sqlite_server.http, name, **POLICY)
    key = key_of(sqlite_server, "predict")
    answer = ok(predict(sqlite_server.http, name, POOR, bearer(key), reference="A-1"))
    clerk = visit(key=key)
    expect(clerk.page.locator("header nav a")).to_have_text(["Try a record", "Decisions"])
    clerk.field("Model").fill(name)
    clerk.press("Open")
    clerk.sees("Contributions")
    clerk.follow("Decisions")
    clerk.field("Decision id").fill(answer["decision_id"])
    clerk.press("Open")
    clerk.sees("A-1", "Decline", answer["explanation"]["rule"])
    clerk.open("#/models")
    clerk.sees("role does not allow it")


@pytest.mark.soak
def test_a_breaking_promotion_must_be_forced(visit, sqlite_server, name):
    api = sqlite_server.http
    train(api, name, **POLICY)
    train(api, name)
    admin = visit(refusals=[409])
    admin.open(f"#/models/{name}:2")
    admin.press("Promote")
    confirm = admin.find("dialog").get_by_role("button", name="Promote")
    confirm.click()
    refusal = api.put(f"/models/{name}/aliases/live", json={"version": 2}).json()
    expect(admin.find("alert")).to_contain_text(refusal["detail"].replace("`", ""))
    assert ok(api.get(f"/models/{name}"))["version"] == 1
    admin.field("Do it anyway, though it breaks callers").check()
    confirm.click()
    expect(admin.page.locator("h1")).to_have_text(f"{name}:2 live")


@pytest.mark.soak
def test_the_api_reference_works_offline(visit):
    reader = visit(key=None)
    reader.page.goto(f"{reader.url}/docs")
    reader.page.get_by_text("/healthz").click()
    reader.press("Try it out")
    reader.press("Execute")
    expect(reader.page.locator(".live-responses-table")).to_contain_text('"status": "ok"')


@pytest.mark.soak
def test_the_references_training_example_trains(visit):
    reader = visit(key=None)
    reader.page.goto(f"{reader.url}/docs")
    reader.press("Authorize")
    reader.page.locator(".auth-container input").fill(ADMIN_KEY)
    reader.page.locator(".auth-container .authorize").click()
    reader.page.locator(".auth-container .btn-done").click()
    reader.page.locator('[data-path="/train"]').click()
    expect(reader.page.locator(".opblock.is-open .body-param__example")).to_contain_text("income")
    reader.press("Try it out")
    reader.page.get_by_placeholder("wait").fill("120")
    reader.press("Execute")
    expect(reader.page.locator(".live-responses-table")).to_contain_text(
        '"model": "example:1"', timeout=120_000
    )
