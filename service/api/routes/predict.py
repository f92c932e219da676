"""POST /predict. The middleware calls `respond` directly. The route documents it, and takes odd cases."""

import asyncio
from collections import Counter
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from starlette.types import Receive, Scope

from service import jsontext
from service.api.bodies import LimitedBody, check_option_count
from service.api.context import AnyKey, AppState, Service
from service.api.openapi import json_of, takes
from service.api.problems import Problem, problem_of
from service.engine.explain.schemas import Answer
from service.engine.options import parse
from service.errors import TooLarge, WhytreeError
from service.serving.inference import Replayed
from service.serving.request import PredictRequest, Result
from service.settings import Settings
from service.store.keys import Key
from service.store.refs import Version

router = APIRouter(tags=["predictions"])

_LIGHT_BYTES = 2**16
_EXAMPLE = {
    "model": "demo",
    "record": {"income": 3200, "debt_ratio": 0.72, "late_payments": 2, "employment": "temporary"},
}


class Prediction(Answer):
    model: str = Field(description="The version that answered, such as credit:3.")
    decision_id: str | None = Field(default=None, description="Present when the answer was recorded.")
    replayed: bool = Field(
        default=False, description="True when this is the answer given earlier to this reference."
    )


class Refusal(BaseModel):
    error: Problem


class Predictions(BaseModel):
    model: str = Field(description="The champion. A challenger may have given some of the results.")
    results: list[Prediction | Refusal] = Field(description="In the order of `records`.")
    errors: int


@router.post(
    "/predict",
    response_model=Prediction | Predictions,
    openapi_extra=takes(json_of(PredictRequest, _EXAMPLE)),
)
async def predict(key: AnyKey, request: Request, service: Service) -> Response:
    """Answer one record or a batch, with the reasons. With a `reference`, the answer is recorded first."""
    return Response(
        await respond(service, key, request.scope, request.receive), media_type="application/json"
    )


async def respond(service: AppState, key: Key, scope: Scope, receive: Receive) -> bytes:
    text = await LimitedBody(scope, receive, service.settings, "max_body_bytes").read()
    if len(text) <= _LIGHT_BYTES:
        body = _parse_request(jsontext.load_object(text), service.settings)
    else:
        body = await asyncio.to_thread(_parse_large_request, text, service.settings)
    version, results = await service.inference.predict(body, key, lambda: _disconnect(receive))
    if body.records is not None:
        outcomes = Counter(map(_outcome, results))
        for outcome, count in outcomes.items():
            service.metrics.count_answer(version.name, outcome, count)
        return _batch(version, results, outcomes["error"])
    (result,) = results
    service.metrics.count_answer(version.name, _outcome(result))
    if isinstance(result, WhytreeError):
        raise result
    return bytes(result.text)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _outcome(result: Result) -> str:
    if isinstance(result, WhytreeError):
        return "error"
    return "replayed" if type(result) is Replayed else result.decision or "scored"


def _parse_request(body: dict[str, Any], settings: Settings) -> PredictRequest:
    for field in ("records", "references"):
        if isinstance(batch := body.get(field), list) and len(batch) > settings.max_records:
            detail = f"A batch may have {settings.max_records:,} records (WHYTREE_MAX_RECORDS). Split it."
            raise TooLarge("too_many_records", detail, field=field)
    return parse(PredictRequest, body)


def _parse_large_request(text: bytes, settings: Settings) -> PredictRequest:
    body = jsontext.load_object(text)
    check_option_count({name: body[name] for name in body.keys() - {"record", "records", "references"}})
    return _parse_request(body, settings)


def _batch(version: Version, results: list[Result], errors: int) -> bytes:
    """Build the reply in one join, since each copy of a large reply shows in its time."""
    texts = [
        jsontext.dump({"error": problem_of(result)}) if isinstance(result, WhytreeError) else result.text
        for result in results
    ]
    pieces: list[bytes | memoryview] = [b","] * (2 * len(texts))
    pieces[1::2] = texts
    pieces[:1] = [b'{"model":%b,"results":[' % jsontext.dump(str(version))]
    return b"".join([*pieces, b'],"errors":%d}' % errors])
