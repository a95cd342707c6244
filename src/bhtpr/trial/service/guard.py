"""What stands around every route: the key check, the body limit, and replies that quote no data."""

import logging

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from bhtpr.report.page import render_page
from bhtpr.trial.errors import RequestError, StorageError, UpdateError, where_it_failed
from bhtpr.trial.service.keys import Keys

MAX_BODY_BYTES = 65_536
log = logging.getLogger("bhtpr")


class Problem(BaseModel):
    detail: str
    field: str | None = None


class Guard:
    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self.app = app
        self.keys = keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        try:
            self.keys.admit(scope["method"], path, dict(scope["headers"]).get(b"authorization", b""))
            await self.app(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            await _reply_to(error, path)(scope, receive, send)


def _reply_to(error: Exception, path: str) -> Response:
    if isinstance(error, RequestError):
        return JSONResponse({"detail": str(error), "field": error.field}, error.status)
    if isinstance(error, HTTPException):
        if error.status_code == 401 and path in ("/", "/report"):
            return HTMLResponse(render_page("wrong_password.html"), 401, error.headers)
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, UpdateError):
        return JSONResponse({"detail": str(error)}, 503)
    if isinstance(error, StorageError):
        log.error("%s", error)
        detail = "The database cannot be used just now. Send the same request again."
        return JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})
    log.error("A request failed: %s", where_it_failed(error))
    return JSONResponse({"detail": "The service failed. Its log says where."}, 500)


async def body_of(request: Request) -> bytearray:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"body: larger than the limit of {MAX_BODY_BYTES:,} bytes.")
    return body
