"""Schemathesis's hooks. They put names that exist into most requests, which would otherwise end at a 404."""

import json
import os
import random

import schemathesis

from tests.golden.write import LOANS, RECORDS, TRAININGS

IDS = json.loads(os.environ["REAL_IDS"])  # by the path's first part
REFS = [f"{name}:1" for name in TRAININGS]
COLUMNS = LOANS.columns
REAL = {
    **dict.fromkeys(["ref", "model", "against", "based_on"], REFS),
    **dict.fromkeys(["target", "by", "amount", "weight", "column"], COLUMNS),
    **{key: [[name] for name in COLUMNS] for key in ("keep", "ignore")},
    "name": ["信贷", "new"],
    "alias": ["live", "challenger"],
    "dataset": IDS["datasets"],
    "version": [1, 2],
    "node": [0, 1, 2, 3],
    "positive_class": ["bad"],
}

draw = random.Random(0)


def made_real(part):
    if isinstance(part, list):
        return list(map(made_real, part))
    if not isinstance(part, dict):
        return part
    return {name: real_value(name, value) if draw.random() < 0.9 else value for name, value in part.items()}


def real_value(name, value):
    if name in REAL and value is not None:
        return draw.choice(REAL[name])
    if name == "columns" and isinstance(value, dict):
        return {draw.choice(COLUMNS): options for options in value.values()}
    if name == "record" and isinstance(value, dict):
        return draw.choice(RECORDS) | {draw.choice(COLUMNS): cell for cell in value.values()}
    if name == "records" and isinstance(value, list):
        return [real_value("record", record) for record in value]
    if name == "file":
        return LOANS.head(60).write_csv().encode()
    return made_real(value)


@schemathesis.hook
def before_call(context, case, kwargs):
    path = case.operation.path
    # The other requests need these. The stateful phase deletes what it has made itself.
    if case.operation.method.upper() == "DELETE" and path in ("/datasets/{id}", "/decisions/{id}"):
        return
    case.path_parameters, case.query = made_real(case.path_parameters), made_real(case.query)
    if "{id}" in path and draw.random() < 0.9:
        case.path_parameters["id"] = draw.choice(IDS[path.split("/")[1]])
    if isinstance(case.body, dict):
        case.body = made_real(case.body)
        if path == "/train" and "file" not in case.body and draw.random() < 0.8:
            case.body = {**case.body, "rows": None, "dataset": draw.choice(IDS["datasets"])}
        if path == "/predict" and not case.body.keys() & {"record", "records"}:
            case.body["record"] = draw.choice(RECORDS)


@schemathesis.check
def no_server_error(context, response, case):
    """An earlier request may have queued a new model's training, and asking for that model is then a 503."""
    is_waiting = response.status_code == 503 and response.json()["code"] == "model_in_training"
    assert response.status_code < 500 or is_waiting, response.text
