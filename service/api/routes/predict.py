"""POST /predict. The gate calls `respond` directly. The route documents it, and takes the odd cases."""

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
from service.serving.answerer import Replayed
from service.serving.questions import Question, Result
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
    model: str
    results: list[Prediction | Refusal] = Field(description="In the order of `records`.")
    errors: int


@router.post(
    "/predict", response_model=Prediction | Predictions, openapi_extra=takes(json_of(Question, _EXAMPLE))
)
async def predict(key: AnyKey, request: Request, service: Service) -> Response:
    """Answer one record or a batch, with the reasons. With a `reference`, the answer is recorded first."""
    return Response(
        await respond(service, key, request.scope, request.receive), media_type="application/json"
    )


async def respond(service: AppState, key: Key, scope: Scope, receive: Receive) -> bytes:
    text = await LimitedBody(scope, receive, service.settings, "max_body_bytes").read()
    if len(text) <= _LIGHT_BYTES:
        question = _question(jsontext.load_object(text), service.settings)
    else:
        question = await asyncio.to_thread(_large_question, text, service.settings)
    version, results = await service.answerer.answer(question, key, lambda: _departure(receive))
    if question.records is not None:
        outcomes = Counter(map(_outcome, results))
        for outcome, count in outcomes.items():
            service.meters.count_answer(version.name, outcome, count)
        return _batch(version, results, outcomes["error"])
    (result,) = results
    service.meters.count_answer(version.name, _outcome(result))
    if isinstance(result, WhytreeError):
        raise result
    return bytes(result.text)


async def _departure(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _outcome(result: Result) -> str:
    if isinstance(result, WhytreeError):
        return "error"
    return "replayed" if type(result) is Replayed else result.decision or "scored"


def _question(body: dict[str, Any], settings: Settings) -> Question:
    for field in ("records", "references"):
        if isinstance(batch := body.get(field), list) and len(batch) > settings.max_records:
            detail = f"A batch may have {settings.max_records:,} records (WHYTREE_MAX_RECORDS). Split it."
            raise TooLarge("too_many_records", detail, field=field)
    return parse(Question, body)


def _large_question(text: bytes, settings: Settings) -> Question:
    body = jsontext.load_object(text)
    check_option_count({name: body[name] for name in body.keys() - {"record", "records", "references"}})
    return _question(body, settings)


def _batch(version: Version, results: list[Result], errors: int) -> bytes:
    """In one join, since each copy of a large reply shows in its time."""
    texts = [
        jsontext.dump({"error": problem_of(result)}) if isinstance(result, WhytreeError) else result.text
        for result in results
    ]
    pieces: list[bytes | memoryview] = [b","] * (2 * len(texts))
    pieces[1::2] = texts
    pieces[:1] = [b'{"model":%b,"results":[' % jsontext.dump(str(version))]
    return b"".join([*pieces, b'],"errors":%d}' % errors])
