"""The HTTP endpoints."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any, Literal

import pyarrow as pa
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from nextpatient.formats.rendering import JSON as ENCODER
from nextpatient.formats.rendering import json_objects
from nextpatient.jobs.warming import warm_up
from nextpatient.service import answers, behind, charts, limits, schemas
from nextpatient.service.access import Access
from nextpatient.service.acting import Action
from nextpatient.service.guard import PAGE_FILES, Guard
from nextpatient.service.intake import Intake
from nextpatient.service.limits import RefusedError
from nextpatient.service.posting import Posting
from nextpatient.settings import COLUMNS
from nextpatient.updater.thresholds import with_thresholds

Key = Annotated[
    list[str], Query(default_factory=list, description="One stream: once for each key column.")
]
Search = Annotated[str, Query(max_length=200, description="Words of the key, in any order.")]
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
    app.add_middleware(Guard, access=access, intake=intake)
    posting = Posting(intake)
    _add_results(app, intake, posting)
    _add_actions(app, intake, posting)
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


def _add_results(app: FastAPI, intake: Intake, posting: Posting) -> None:
    store = intake.store

    @app.post(
        "/results", responses=schemas.refusals(), openapi_extra=schemas.posted(store.settings)
    )
    async def add_results(request: Request) -> Response:
        """Take all the rows of a body or none, and answer each with its fields and forecast."""
        return await posting.answer(request)

    @app.get("/results", responses=schemas.paged("results"))
    def recent_results(key: Key, limit: Limit = 200) -> Response:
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
    board, store = intake.board, intake.store
    columns = [name for name in store.stored.emitted if not COLUMNS[name].of_row]

    @app.get("/forecasts", responses=schemas.paged("forecasts", columns))
    def forecasts(
        key: Key,
        search: Search = "",
        order: Literal["key", "alarms"] = "key",
        offset: Offset = 0,
        limit: Limit = 1000,
    ) -> Response:
        """The present forecast of each stream. The order `alarms` is that of urgency."""
        counts, page = board.forecasts(key, search, order, offset, limit)
        counts |= {"key": store.settings.key, "value": store.settings.value or "value"}
        counts |= {"timezone": store.settings.timezone or "UTC", "failing": intake.failing}
        return _paged("forecasts", counts, page)

    @app.get("/alarms", responses=schemas.paged("alarms"))
    def alarms(
        key: Key,
        search: Search = "",
        standing: bool = False,
        offset: Offset = 0,
        limit: Limit = 1000,
    ) -> Response:
        """Every alarm that the store has had, by key and then in order."""
        return _paged("alarms", *board.alarms(key, search, standing, offset, limit))

    @app.get("/alarms/{alarm_id}/digest", responses=schemas.refusals(422))
    def digest(alarm_id: str) -> Response:
        """The counts of an alarm's rerun list and its first rows, as the page shows them."""
        return _json(behind.digest(store.affected_batches(alarm_id)))

    @app.get("/alarms/{alarm_id}/affected", responses=schemas.refusals(422))
    def affected(alarm_id: str, request: Request) -> Response:
        """The results from an alarm's earliest start until it ended, in the type to Accept."""
        # A slow reader must not keep a commit open, so the list is read whole.
        rows = pa.concat_batches([*store.affected_batches(alarm_id)])
        media_type = answers.accepted(request.headers.get("accept", ""))
        return StreamingResponse(answers.pieces(rows, media_type), media_type=media_type)

    @app.get("/history", responses=schemas.paged("results"))
    def history(key: Key, last: Annotated[int | None, Query(ge=1)] = None) -> Response:
        """One stream's results as they now stand, with what else the page draws of it."""
        with store.review() as review:
            settings = review.stored.stream(next(iter(key), None))
            name, zone = board.name_of(key), store.settings.timezone
            return _json(charts.chart(review, name, settings, last, zone))


def _add_actions(app: FastAPI, intake: Intake, posting: Posting) -> None:
    store = intake.store

    @app.post(
        "/actions",
        status_code=204,
        response_class=Response,
        responses=schemas.refusals() | schemas.refusals(409),
        openapi_extra=schemas.body(Action.model_json_schema()),
    )
    async def act(request: Request) -> None:
        """Acknowledge an alarm, or accept, mark, reset or set the thresholds of a stream."""
        # A form on another site can post any other type without asking first.
        if request.headers.get("content-type", "").partition(";")[0].strip() != answers.JSON:
            raise RefusedError(415, f"set the header Content-Type to {answers.JSON}")
        await run_in_threadpool(carry_out, Action.parse(await posting.small_body(request)))

    def carry_out(action: Action) -> None:
        if action.action == "threshold":
            settings = with_thresholds(
                store.settings, next(iter(action.parts), None), action.limits
            )
            if settings.available != store.settings.available:  # No result should wait to compile.
                warm_up(settings, intake.bodies.columns or settings.emitted, stored=True)
        action.carry_out(store)


def _add_operations(app: FastAPI, intake: Intake) -> None:
    @app.get("/health", responses={503: {"description": "The last delivery failed."}})
    async def health() -> Response:
        """Whether the store is taking results. This needs no token."""
        status = "failing" if intake.failing else "ok"
        return JSONResponse({"status": status}, 503 if intake.failing else 200)

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """Prometheus metrics, which name no key, patient or result."""
        intake.metrics.show(intake.board.forecasts(limit=0)[0], intake.board.all_alarms())
        return Response(generate_latest(intake.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _page_file(name: str, media_type: str) -> Callable[[], Any]:
    content = (files("nextpatient.service") / "page" / name).read_bytes()
    headers = {"content-security-policy": _POLICY, "cross-origin-opener-policy": "same-origin"}

    async def page_file() -> Response:
        return Response(content, 200, headers, media_type)

    return page_file


def _paged(name: str, counts: dict[str, Any], rows: pa.RecordBatch) -> Response:
    return _json(counts | {name: json_objects(rows)})


def _json(content: object) -> Response:
    return Response(ENCODER.encode(content), media_type=answers.JSON)


async def _no_such_route(_: Request, error: HTTPException) -> Response:
    reason = f"{error.detail.lower()}: /openapi.json lists the endpoints"
    return JSONResponse({"error": reason}, error.status_code, error.headers)


async def _bad_query(_: Request, error: RequestValidationError) -> Response:
    fault = error.errors()[0]
    return JSONResponse({"error": f"{fault['loc'][-1]}: {fault['msg']}"}, 422)
