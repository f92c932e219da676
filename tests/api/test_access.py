import re

import pytest
from fastapi.routing import iter_route_contexts

from service import demo
from service.api.app import routed
from tests.calls import new_key, ok, refused
from tests.servers import bearer

ROLES = [None, "predict", "train", "admin"]
LEAST_ROLE = {
    "GET /healthz": None,
    "GET /readyz": None,
    "GET /docs": None,
    "GET /": None,
    "GET /console/{name:path}": None,
    "GET /openapi.json": None,
    "GET /key": "predict",
    "POST /predict": "predict",
    "GET /models/{ref}/schema": "predict",
    "GET /decisions/{id}": "predict",
    "POST /models/{name}/outcomes": "predict",
    "POST /datasets": "train",
    "GET /datasets": "train",
    "GET /datasets/{id}": "train",
    "DELETE /datasets/{id}": "train",
    "POST /train": "train",
    "GET /jobs": "train",
    "GET /jobs/{id}": "train",
    "POST /jobs/{id}/cancel": "train",
    "DELETE /jobs/{id}": "train",
    "GET /models": "train",
    "GET /models/{name}/versions": "train",
    "GET /models/{name}/aliases": "train",
    "GET /models/{ref}": "train",
    "GET /models/{ref}/export": "train",
    "POST /models/{ref}/revise": "train",
    "POST /models/{ref}/evaluate": "train",
    "POST /models/{ref}/update": "train",
    "POST /models/{ref}/score": "train",
    "POST /models/{ref}/report": "train",
    "POST /datasets/{id}/screen": "train",
    "POST /datasets/{id}/rules": "train",
    "GET /jobs/{id}/output": "train",
    "GET /models/{ref}/rules": "train",
    "GET /models/{ref}/drift": "train",
    "GET /models/{ref}/settings": "train",
    "GET /models/{ref}/differences": "train",
    "GET /metrics": "train",
    "DELETE /models/{ref}": "admin",
    "POST /models/{name}/import": "admin",
    "PUT /models/{name}/aliases/{alias}": "admin",
    "DELETE /models/{name}/aliases/{alias}": "admin",
    "POST /models/{name}/performance": "admin",
    "POST /models/{name}/datasets": "admin",
    "GET /decisions": "admin",
    "DELETE /decisions": "admin",
    "DELETE /decisions/{id}": "admin",
}


def test_every_route_has_a_rule():
    routes = iter_route_contexts(routed().routes)
    found = {
        f"{method} {route.path}"
        for route in routes
        for method in route.methods or ["ANY"]
        if method != "HEAD"
    }
    assert found == set(LEAST_ROLE)


@pytest.mark.parametrize("role", ROLES)
def test_every_route_follows_its_rule(sqlite_server, role):
    headers = new_key(sqlite_server, role)[1] if role else {"Authorization": ""}
    for route, least in LEAST_ROLE.items():
        method, path = re.sub(r"\{[\w:]+\}", "absent", route).split()
        response = sqlite_server.http.request(method, path, headers=headers)
        if ROLES.index(role) >= ROLES.index(least):
            assert response.status_code in (200, 404, 422), (route, response.text)
        else:
            assert response.status_code == (403 if role else 401), (route, response.text)


def test_a_wrong_key_is_refused(sqlite_server):
    response = sqlite_server.http.post("/predict", headers=bearer("wt_wrong"))
    refused(response, 401, "bad_key")
    assert response.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("route", "status"),
    [
        ("GET /nowhere", 404),
        ("GET /jobs/", 404),
        ("GET /predict", 405),
        ("POST /predict?explain=false", 422),
        ("GET /jobs/a%00", 422),
        ("GET /jobs?cursor=%00", 422),
        ("GET /jobs?limit=0", 422),
        ("GET /jobs/a?wait=nan", 422),
        ("GET /models/a/versions?cursor=x", 422),
        ("GET /decisions?since=yesterday", 422),
    ],
)
def test_a_bad_address_is_a_problem(api, route, status):
    refused(api.request(*route.split()), status)


@pytest.mark.parametrize(("path", "allowed"), [("/datasets", "GET, POST"), ("/jobs/a", "DELETE, GET")])
def test_a_wrong_method_is_told_all_the_right_ones(sqlite_server, path, allowed):
    response = sqlite_server.http.put(path)
    refused(response, 405)
    assert response.headers["allow"] == allowed


def test_openapi_is_whole_and_its_examples_work(sqlite_server):
    api = sqlite_server.http
    response = api.get("/openapi.json")
    document = response.json()
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', response.text)) <= set(
        document["components"]["schemas"]
    )
    titles = [schema["title"] for schema in document["components"]["schemas"].values()]
    assert [title for title in titles if titles.count(title) > 1] == []  # Generators name classes by them.
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            assert bool(operation["security"]) == bool(LEAST_ROLE[f"{method.upper()} {path}"])
            for status, answer in operation["responses"].items():
                assert status == "204" or all(body["schema"] for body in answer["content"].values()), path

    def example(path, method="post"):
        return document["paths"][path][method]["requestBody"]["content"]["application/json"]["example"]

    assert ok(api.post("/train?wait=400", json=example("/train")))["result"]["live"]
    assert example("/predict") == {"model": demo.MODEL.name, "record": demo.RECORD}
    ok(api.post("/models/example/revise", json=example("/models/{ref}/revise")), 201)
    ok(api.put("/models/example/aliases/live", json=example("/models/{name}/aliases/{alias}", "put")))
