"""The routes, as an ASGI application. Nothing here changes the node."""

import hmac
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import parse_qs

import msgspec
import trio

from ..node import Node
from . import metrics
from .feed import Feed
from .name_search import search_names

Event = dict[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "referrer-policy": "no-referrer",  # The page's URL has the token in it.
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
    "allow": "GET, HEAD",
}
_ASSET_TYPES = {
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
}


class Response(NamedTuple):
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


def _static(name: str, content_type: str) -> Response:
    return Response(200, (files(__package__) / "static" / name).read_bytes(), content_type)


def _assets() -> dict[str, Response]:
    """By path."""
    assets = {}
    for file in (files(__package__) / "static").iterdir():
        content_type = _ASSET_TYPES.get(PurePath(file.name).suffix)
        if content_type is not None:
            assets[f"/{file.name}"] = _static(file.name, content_type)
    return assets


def _parameter(request: Event, name: str) -> str:
    query: str = request["query_string"].decode("latin-1")
    return parse_qs(query).get(name, [""])[0]


class App:
    """Answers each request, in its connection's task.

    The page, its feed and its search show names, so they need the token. Health, metrics and the page's assets do not.
    """

    def __init__(self, node: Node, feed: Feed, token: str) -> None:
        self._node = node
        self._feed = feed
        self._token = token.encode()
        self._page = _static("index.html", "text/html; charset=utf-8")
        self._assets = _assets()

    async def __call__(self, request: Event, receive: Receive, send: Send) -> None:
        if request["type"] == "websocket":
            await self._live(request, receive, send)
            return
        status, body, content_type = await self._respond(request)
        headers = {**_HEADERS, "content-type": content_type, "content-length": str(len(body))}
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": encoded})
        await send({"type": "http.response.body", "body": body})

    def _has_token(self, request: Event) -> bool:
        return hmac.compare_digest(_parameter(request, "token").encode(), self._token)

    async def _respond(self, request: Event) -> Response:
        if request["method"] not in ("GET", "HEAD"):
            return Response(405, b"This server is read-only: use GET.\n")
        match request["path"]:
            case "/healthz":
                draining = self._node._parts.cluster.draining
                return Response(503, b"draining\n") if draining else Response(200, b"ok\n")
            case "/metrics":
                status = await self._node._inspector.status()
                return Response(200, metrics.render(status), metrics.CONTENT_TYPE)
            case "/" if self._has_token(request):
                return self._page
            case "/names" if self._has_token(request):
                only_lost = bool(_parameter(request, "lost"))
                found = await search_names(self._node, _parameter(request, "filter"), only_lost=only_lost)
                return Response(200, msgspec.json.encode(found), "application/json")
            case "/" | "/names":
                return Response(
                    403, b"This page needs its token: open the URL that the node logged at start.\n"
                )
            case path:
                return self._assets.get(path) or Response(404, b"Not found: try /, /healthz or /metrics.\n")

    async def _live(self, request: Event, receive: Receive, send: Send) -> None:
        """Send pictures over a WebSocket until the page closes it."""
        if request["path"] != "/live" or not self._has_token(request):
            await send({"type": "websocket.close"})
            return

        async def show() -> None:
            with self._feed.watch() as next_picture:
                while True:
                    await send({"type": "websocket.send", "text": await next_picture()})

        await send({"type": "websocket.accept"})
        async with trio.open_nursery() as nursery:
            nursery.start_soon(show)
            while (await receive())["type"] != "websocket.disconnect":
                pass
            nursery.cancel_scope.cancel()
