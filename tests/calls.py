"""Calls and data that the service's tests share."""

import json
import subprocess
from contextlib import closing
from pathlib import Path

from service.store import keys
from service.store.database import Database
from tests.servers import bearer

# Income alone tells the classes apart, at 5000.
ROWS = [
    {"income": income, "region": region, "status": "bad" if income <= 5000 else "good"}
    for income in (1000, 3000, 5000, 5900, 7000, 9000)
    for region in ("north", "south")
]
CSV = "income,region,status\n" + "".join(f"{row['income']},{row['region']},{row['status']}\n" for row in ROWS)
POOR, RICH = {"income": 2000, "region": "north"}, {"income": 8000, "region": "south"}
PLAIN = {"target": "status", "params": {"pruning": "none"}, "validation": "none"}
POLICY = {"positive_class": "bad", "policy": {"review": 0.2, "decline": 0.5}}


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def refused(response, status, code=None):
    problem = ok(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert problem["status"] == status and problem["detail"]
    assert code in (None, problem["code"]), problem
    return problem


def train(api, name, headers=None, **options):
    """The result of a job that succeeded."""
    data = {} if "dataset" in options else {"rows": ROWS}
    job = ok(api.post("/train?wait=400", json={"name": name, **data, **PLAIN, **options}, headers=headers))
    assert job["status"] == "succeeded", job
    return job["result"]


def predict(api, model, record=POOR, headers=None, **options):
    return api.post("/predict", json={"model": model, "record": record, **options}, headers=headers)


def upload(api, content=CSV):
    return ok(api.post("/datasets", content=content), 201)["id"]


def register(api, location, **request):
    return api.post("/datasets", params={"location": str(location)}, **request)


def log_lines(server):
    """Each whole line so far. All must be JSON."""
    return [json.loads(line) for line in server.log.split("\n")[:-1]]


def database_of(server):
    return closing(Database(server.settings["database_url"]))


def new_key(server, role, name=None):
    """Its id, and the header that carries it."""
    with database_of(server) as database, database.write() as connection:
        key, secret = keys.create(connection, name or role, role)
    return key.id, bearer(secret)


def stored(server):
    """How many rows there are of whatever a request could leave behind."""
    with database_of(server) as database, database.read() as connection:
        tables = ("blobs", "chunks", "datasets", "jobs", "versions", "decisions")
        return {
            table: connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar() for table in tables
        }


def sqlite_bytes(url):
    """Of the database and its log. `cat` reads them, since to close the file here would drop our locks."""
    path = Path(url.removeprefix("sqlite:///"))
    return subprocess.run(["cat", *path.parent.glob(f"{path.name}*")], capture_output=True, check=True).stdout
