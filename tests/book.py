"""Loans that a server has decided, some of them long ago, and calls on the decision log."""

import time

import sqlalchemy as sa

from service.store.ids import first_id_at
from service.store.tables import decisions
from tests.calls import database_of, ok

DAY = 24 * 3600


def decide(api, ref, records, references, headers=None, **options):
    body = {"model": ref, "records": records, "references": references, **options}
    batch = ok(api.post("/predict", json=body, headers=headers))
    assert not batch["errors"], batch
    return batch["results"]


def backdate(server, answers, days):
    """Make each decision that many days old. A decision's id says when it was made."""
    ids = [answer["decision_id"] for answer in answers]
    changes = [
        {"old": id, "new": first_id_at(time.time() - age * DAY) + id[14:]}
        for id, age in zip(ids, days, strict=True)
    ]
    update = decisions.update().where(decisions.c.id == sa.bindparam("old")).values(id=sa.bindparam("new"))
    with database_of(server) as database, database.write() as connection:
        connection.execute(update, changes)


def report(api, name, *outcomes, headers=None):
    """Each outcome is a reference and a label, and then maybe a time and an amount."""
    fields = ("reference", "outcome", "observed_at", "amount")
    body = {"outcomes": [dict(zip(fields, outcome, strict=False)) for outcome in outcomes]}
    return api.post(f"/models/{name}/outcomes", json=body, headers=headers)


def on_log(api, name, route, mature_days=0, **options):
    """A `performance` or `datasets` job that succeeded."""
    job = ok(api.post(f"/models/{name}/{route}?wait=400", json={"mature_days": mature_days, **options}))
    assert job["status"] == "succeeded", job
    return job


def stored_outcomes(server, name):
    query = sa.text("SELECT reference, outcome, observed_at, amount FROM outcomes WHERE name = :name")
    with database_of(server) as database, database.read() as connection:
        return {reference: tuple(rest) for reference, *rest in connection.execute(query, {"name": name})}
