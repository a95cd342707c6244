"""The routes. Participant ids travel only in bodies, never in addresses."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from bhtpr import __version__
from bhtpr.trial.errors import RequestError
from bhtpr.trial.messages import DecisionRequest, OutcomeRequest, ParticipantRequest, Receipt, TrialDecision
from bhtpr.trial.service.commits import GroupCommit
from bhtpr.trial.service.guard import Guard, Problem, body_of
from bhtpr.trial.service.keys import DOCS_FILES, Keys
from bhtpr.trial.service.schema import for_study
from bhtpr.trial.trial import Trial

PROBLEMS = {
    401: "No valid key was sent.",
    403: "This needs the API key, not the monitoring key.",
    404: "There is no such participant or decision.",
    409: "The log holds something that this request contradicts.",
    410: "The participant was erased.",
    413: "The body is too large.",
    422: "A field cannot be used.",
    503: "The trial cannot do this just now. Send the same request again.",
}
PRIVATE = {"Cache-Control": "no-store", "X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"}


def _documented(*problems: int, body: type[BaseModel] | None = None) -> dict[str, Any]:
    """A closed route's OpenAPI entry. Routes parse their own bodies: FastAPI's errors would quote them."""
    extra: dict[str, Any] = {"security": [{"key": []}]}
    if body:
        content = {"application/json": {"schema": body.model_json_schema()}}
        extra["requestBody"] = {"required": True, "content": content}
        problems = (*problems, 403, 413, 422)
    responses = {
        code: {"model": Problem, "description": PROBLEMS[code]} for code in sorted({401, 503, *problems})
    }
    return {"responses": responses, "openapi_extra": extra}


def create_app(trial: Trial, keys: Keys) -> FastAPI:
    """The service for an open trial, which it closes when it shuts down."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with trial:
            trial.start()
            yield

    app = FastAPI(
        title="bhtpr decision service",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.add_middleware(Guard, keys=keys)

    _add_logging(app, trial)
    _add_controls(app, trial)
    _add_monitoring(app, trial)
    _add_docs(app)
    app.openapi().update(for_study(app.openapi(), trial.study))
    return app


class _DirectRoute(APIRoute):
    """A route whose endpoint takes the raw request, sparing it FastAPI's search for arguments."""

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


def _add_logging(app: FastAPI, trial: Trial) -> None:
    commits = GroupCommit(trial)

    async def logged(kind: type[DecisionRequest | OutcomeRequest], request: Request) -> Response:
        try:
            answer = await commits.submit(kind.from_json(await body_of(request)))
        except RequestError as error:
            await run_in_threadpool(trial.count_refusal, error)
            raise
        return Response(answer.model_dump_json(), media_type="application/json")

    async def decide(request: Request) -> Response:
        """Decide, once for each participant and time. The decision is on disk before it is answered."""
        return await logged(DecisionRequest, request)

    async def record_outcome(request: Request) -> Response:
        """Log a decision's outcome, however late. A different value corrects the one before."""
        return await logged(OutcomeRequest, request)

    add = partial(app.router.add_api_route, methods=["POST"], route_class_override=_DirectRoute)
    add("/v1/decisions", decide, response_model=TrialDecision, **_documented(409, 410, body=DecisionRequest))
    add(
        "/v1/outcomes",
        record_outcome,
        response_model=Receipt,
        **_documented(404, 409, 410, body=OutcomeRequest),
    )


def _add_controls(app: FastAPI, trial: Trial) -> None:
    @app.post("/v1/withdrawals", **_documented(409, 410, body=ParticipantRequest))
    async def withdraw(request: Request) -> dict[str, bool]:
        """Never treat this participant again, nor log their context. `known` is false for a new id."""
        known = await run_in_threadpool(
            trial.withdraw, ParticipantRequest.from_json(await body_of(request)).participant
        )
        return {"withdrawn": True, "known": known}

    @app.post("/v1/updates", **_documented(403))
    def update() -> dict[str, int | None]:
        """Learn from the log now. Decisions carry on meanwhile."""
        return {"policy": trial.update()}

    @app.post("/v1/pause", **_documented(403))
    def pause() -> dict[str, bool]:
        """Treat nobody from now on."""
        trial.pause()
        return {"paused": True}

    @app.post("/v1/pause/fallback", **_documented(403))
    def pause_with_fallback() -> dict[str, bool]:
        """Set the learned policy aside, and go on treating at the protocol's fallback probability."""
        trial.pause(fallback=True)
        return {"paused": True}

    @app.post("/v1/resume", **_documented(403))
    def resume() -> dict[str, bool]:
        """Answer with the learned policy again."""
        trial.resume()
        return {"paused": False}


def _add_monitoring(app: FastAPI, trial: Trial) -> None:
    # One at a time, so that many viewers take neither the memory nor the threads that the trial needs.
    turn = asyncio.Lock()

    @app.get("/v1/status", **_documented())
    async def status(response: Response) -> dict[str, Any]:
        """Counts, alerts, and each state's trust and probabilities. Either key will do."""
        response.headers.update(PRIVATE)
        async with turn:
            return await run_in_threadpool(trial.status)

    @app.get("/v1/participants", **_documented(403))
    async def participants(response: Response) -> list[dict[str, Any]]:
        """Each participant's id, counts and problems: who is behind the alerts. Needs the API key."""
        response.headers.update(PRIVATE)
        async with turn:
            return await run_in_threadpool(trial.participants)

    page = _documented()
    page["responses"][401] = {"description": PROBLEMS[401], "content": {"text/html": {}}}
    page["responses"][200] = {"content": {"text/html": {}}}

    @app.get("/report", response_class=Response, **page)
    async def report() -> HTMLResponse:
        """The monitoring page. A browser asks for a password: give it the monitoring key."""
        async with turn:
            return HTMLResponse(await run_in_threadpool(trial.report), headers=PRIVATE)

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("report")

    @app.get("/health", responses={503: {"model": Problem, "description": "The database is failing."}})
    def health() -> dict[str, str]:
        """Whether the database can be read, and decisions are neither failing nor held up. Needs no key."""
        trial.check_health()
        return {"status": "ok"}


def _add_docs(app: FastAPI) -> None:
    """Swagger UI from the install. Every address is relative, so it works under a proxy's prefix."""
    script, style = (f"docs/{name}" for name in DOCS_FILES)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title=app.title,
            swagger_js_url=script,
            swagger_css_url=style,
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"validatorUrl": None},
        )

    @app.get("/docs/{name}", include_in_schema=False)
    async def docs_file(name: str) -> Response:
        found = name in DOCS_FILES
        return FileResponse(str(files("fastapi_offline") / "static" / name)) if found else Response(None, 404)
