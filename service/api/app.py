"""The app: its state, its routers, and what it does at start and stop."""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import Depends, FastAPI, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from fastapi.params import Header, Path
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from service import VERSION
from service.api import problems, uploads
from service.api.context import AppState
from service.api.middleware import PUBLIC, Middleware
from service.api.openapi import document
from service.api.routes import (
    aliases,
    analysis,
    console,
    datasets,
    decisions,
    exploring,
    health,
    jobs,
    keys,
    models,
    outcomes,
    predict,
    training,
    version_settings,
    versions,
)
from service.engine.explain.json_writer import warm_up
from service.errors import Invalid, WhytreeError
from service.jobs.erasure import keep_erasing
from service.jobs.readers import Readers
from service.processes import end_with_parent, start_logging
from service.serving.inference import InferenceService
from service.serving.metrics import Metrics
from service.serving.registry import Registry
from service.settings import MIB, read_settings
from service.store.database import Database

ROUTERS = (
    predict,
    training,
    jobs,
    datasets,
    models,
    versions,
    version_settings,
    exploring,
    analysis,
    aliases,
    decisions,
    outcomes,
    keys,
    health,
    console,
)

# A request needs Python's lock about ten times. By default it waits 5 ms each time for a busy thread.
_SWITCH_SECONDS = 0.0001


def create_app() -> ASGIApp:
    """uvicorn calls this in each API process."""
    start_logging()
    end_with_parent()
    settings = read_settings()
    database = Database(settings.database_url)
    registry = Registry(settings, database)
    inference = InferenceService(settings, database, registry)
    state = AppState(settings, database, registry, inference, Readers(settings), Metrics())
    app = routed()
    app.state.service = state
    return Middleware(app, state)


def routed() -> FastAPI:
    app = FastAPI(
        title="whytree",
        version=VERSION,
        summary="Train decision trees, and get the reasons with every prediction.",
        docs_url=None,  # FastAPI's own page loads its scripts from the internet.
        redoc_url=None,
        redirect_slashes=False,  # Behind a TLS proxy it would send callers, and their keys, to plain HTTP.
        lifespan=_lifespan,
        dependencies=[Depends(_refuse_unknown_query)],
        generate_unique_id_function=lambda route: route.name,
    )
    for module in ROUTERS:
        app.include_router(module.router)
    for kind in (WhytreeError, HTTPException, RequestValidationError, ClientDisconnect, OSError, Exception):
        app.add_exception_handler(kind, problems.handle)
    app.openapi = partial(document, app, PUBLIC)  # type: ignore[method-assign]
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    state: AppState = app.state.service
    uploads.remove_abandoned()
    loops = state.registry.follow(), state.metrics.share(), keep_erasing(state.settings, state.database)
    tasks = list(map(asyncio.create_task, loops))
    try:
        await asyncio.to_thread(warm_up)
        _tune_gc()
        _keep_freed_memory()
        sys.setswitchinterval(_SWITCH_SECONDS)
        yield
    finally:
        for task in tasks:
            task.cancel()
        state.readers.close()
        state.database.close()


def _tune_gc() -> None:
    """A batch makes many small objects, and each full collection would walk every imported library."""
    gc.freeze()
    gc.set_threshold(50_000)


def _keep_freed_memory() -> None:
    """glibc would hand each batch's buffers back to the kernel, to be faulted in again for the next.

    Once it has freed a block of some size, it keeps smaller ones: see M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(8 * MIB)


async def _refuse_unknown_query(request: Request) -> None:
    """A misspelt filter must not pass for no filter."""
    if not request.query_params:
        return
    fields = get_flat_params(request.scope["route"].dependant)
    known = sorted({field.alias for field in fields if not isinstance(field.field_info, Path | Header)})
    for name in request.query_params:
        if name not in known:
            detail = f"`{name}` is not an option of this route, which takes: {', '.join(known) or 'none'}."
            raise Invalid("unknown_option", detail, field=name)
