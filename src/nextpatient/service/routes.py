"""The HTTP endpoints."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any, Literal

import pyarrow as pa
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from nextpatient.service import limits, schemas
from nextpatient.service.access import Access
from nextpatient.service.answers import JSON, json_array
from nextpatient.service.board import RECENT, Board
from nextpatient.service.guard import PAGE_FILES, Guard
from nextpatient.service.intake import Intake
from nextpatient.service.limits import RefusedError
from nextpatient.service.posting import Posting
from nextpatient.settings import COLUMNS

Key = Annotated[
    list[str], Query(default_factory=list, description="One stream: once for each key column.")
]
Search = Annotated[str, Query(max_length=200, description="Text in the key, in either case.")]
Offset = Annotated[int, Query(ge=0)]
Limit = Annotated[int, Query(ge=0, le=limits.PAGE_ROWS)]

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


def application(intake: Intake, access: Access) -> FastAPI:
    """The whole HTTP side of the service."""
    app = FastAPI(
        title="nextpatient",
        version=version("nextpatient"),
        docs_url=None,  # Both pages of documentation would load their scripts from another site.
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_such_route, RequestValidationError: _bad_query},
    )
    app.add_middleware(Guard, access=access, metrics=intake.metrics)
    _add_results(app, intake)
    _add_streams(app, intake)
    _add_operations(app, intake)
    for path, (name, media_type) in PAGE_FILES.items():
        app.get(path, include_in_schema=False)(_page_file(name, media_type))
    document = app.openapi()
    document.setdefault("components", {})["securitySchemes"] = {
        "token": {"type": "http", "scheme": "bearer"}
    }
    document["security"] = [{"token": []}, {}]
    return app


def _add_results(app: FastAPI, intake: Intake) -> None:
    posting, store = Posting(intake), intake.store

    @app.post(
        "/results", responses=schemas.refusals(), openapi_extra=schemas.posted(store.settings)
    )
    async def add_results(request: Request) -> Response:
        """Take all the rows of a body or none, and answer each with its fields and forecast."""
        return await posting.answer(request)

    @app.get("/results", responses=schemas.paged("results"))
    def recent_results(key: Key, limit: Limit = RECENT) -> Response:
        """The last rows of one stream, oldest first, each with what was emitted at the time."""
        table = store.recent(tuple(key) or None, limit)
        columns = [column.combine_chunks() for column in table.columns]
        rows = pa.record_batch(columns, table.column_names)
        return _paged("results", {"total": len(rows)}, rows)

    async def room_to_listen() -> None:
        if len(intake.events.listeners) >= limits.LISTENERS:
            raise RefusedError(503, f"there are {limits.LISTENERS} listeners already: close one")

    @app.get("/events", response_class=EventSourceResponse, dependencies=[Depends(room_to_listen)])
    async def events(rows: bool = True) -> AsyncIterator[ServerSentEvent]:
        """Server-sent events: `ready`, then `results` or `missed`; `changed` if not `rows`."""
        async with aclosing(intake.events.listen(rows)) as coming:
            async for event in coming:
                yield event


def _add_streams(app: FastAPI, intake: Intake) -> None:
    board = Board(intake.store)
    columns = [name for name in intake.store.stored.emitted if not COLUMNS[name].of_row]

    @app.get("/forecasts", responses=schemas.paged("forecasts", columns))
    def forecasts(
        key: Key,
        search: Search = "",
        order: Literal["key", "alarms"] = "key",
        offset: Offset = 0,
        limit: Limit = 1000,
    ) -> Response:
        """The present forecast of each stream. The order `alarms` puts recent alarms first."""
        return _paged("forecasts", *board.forecasts(key, search, order, offset, limit))

    @app.get("/alarms", responses=schemas.paged("alarms"))
    def alarms(key: Key, search: Search = "", offset: Offset = 0, limit: Limit = 1000) -> Response:
        """The alarms that stand after any corrections, by key and then in order."""
        return _paged("alarms", *board.alarms(key, search, offset, limit))


def _add_operations(app: FastAPI, intake: Intake) -> None:
    @app.get("/health", responses={503: {"description": "The last write failed."}})
    async def health() -> Response:
        """Whether the store is taking results. This needs no token."""
        status = "failing" if intake.failing else "ok"
        return JSONResponse({"status": status}, 503 if intake.failing else 200)

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """Prometheus metrics, which name no key, patient or result."""
        return Response(generate_latest(intake.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _page_file(name: str, media_type: str) -> Callable[[], Any]:
    content = (files("nextpatient.service") / "page" / name).read_bytes()
    headers = {"content-security-policy": _POLICY, "cross-origin-opener-policy": "same-origin"}

    async def page_file() -> Response:
        return Response(content, 200, headers, media_type)

    return page_file


def _paged(name: str, counts: dict[str, int], rows: pa.RecordBatch) -> Response:
    head = "".join(f'"{what}":{count},' for what, count in counts.items())
    return Response(f'{{{head}"{name}":'.encode() + json_array(rows) + b"}", media_type=JSON)


async def _no_such_route(_: Request, error: HTTPException) -> Response:
    reason = f"{error.detail.lower()}: /openapi.json lists the endpoints"
    return JSONResponse({"error": reason}, error.status_code, error.headers)


async def _bad_query(_: Request, error: RequestValidationError) -> Response:
    fault = error.errors()[0]
    return JSONResponse({"error": f"{fault['loc'][-1]}: {fault['msg']}"}, 422)
