"""Keeps other sites' pages out of the server, and has every failed request give its cause."""

from __future__ import annotations

import logging

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from brainbundles.core.errors import find_bundle_error
from brainbundles.label.uploads import GIVEN_NAME

logger = logging.getLogger(__name__)
HOSTS = ("127.0.0.1", "localhost")
# What Slicer uses. The rest of MONAI Label would replace weights, run other tasks or pass requests on.
SERVED = ("info", "activelearning", "datastore", "session", "infer", "train", "openapi.json")


def _refusal(request: Request) -> JSONResponse | None:
    host = request.headers.get("host", "")
    foreign = request.headers.get("origin", f"http://{host}") != f"http://{host}"
    if host.partition(":")[0] not in HOSTS or foreign or request.headers.get("sec-fetch-site") == "cross-site":
        return JSONResponse({"detail": "this server answers only programs on its own machine."}, 403)
    first, *rest = request.scope["path"].strip("/").split("/")
    if first not in SERVED or (first == "infer" and len(rest) != 1):
        return JSONResponse({"detail": "brainbundles does not serve this part of MONAI Label. See /info/."}, 404)
    return None


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request = Request(scope)
        GIVEN_NAME.set(request.query_params.get("image", ""))
        try:
            await (_refusal(request) or self.app)(scope, receive, send)
        except Exception as error:
            cause = find_bundle_error(error)
            logger.error("%s", cause or "A request failed.", exc_info=not cause)
            detail = str(cause) if cause else f"{type(error).__name__}: {getattr(error, 'msg', error)}"
            await JSONResponse({"detail": detail}, 400 if cause else 500)(scope, receive, send)
        return None
