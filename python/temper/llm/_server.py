"""The HTTP server of `temper llm serve`."""

import asyncio
import contextlib
import hmac
import ipaddress
import json
import signal
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from temper._error import Error
from temper.llm._model import LanguageModel
from temper.llm._protocol import Completion, Document, RefusalError, refusal_of, require_model
from temper.llm._stepper import Stepper

_EXTRA_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}
_IDLE_SECONDS = 300


@dataclass(frozen=True)
class Options:
    names: list[str]
    """The model's own, and then others that requests may use."""
    token: str | None
    max_queue: int
    max_request_bytes: int
    timeout: float


def _json(document: Document, status: int = 200) -> Response:
    return Response(json.dumps(document), status, _EXTRA_HEADERS.get(status), "application/json")


def _is_loopback(host: str | None) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return f".{host}".endswith(".localhost")


def _host_of(authority: str) -> str | None:
    with contextlib.suppress(ValueError):
        return urlsplit(f"//{authority}").hostname
    return None


class _Gate:
    """Asks for the token. Without one, it keeps out web pages, which a browser lets post to any address."""

    def __init__(self, app: ASGIApp, token: str | None, is_local: bool) -> None:
        self._app, self._token, self._is_local = app, token, is_local

    def _refusal(self, headers: Headers) -> RefusalError | None:
        if self._token is not None:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), self._token.encode()):
                return None
            return RefusalError(401, 'this server needs the header "Authorization: Bearer TOKEN"', "invalid_api_key")
        host, origin = headers.get("host"), headers.get("origin")
        if self._is_local and host is not None and not _is_loopback(_host_of(host)):
            return RefusalError(403, "without --token-file, this server answers only to the name of a loopback address")
        if origin is not None and origin.partition("://")[2] != host:
            return RefusalError(403, "without --token-file, this server does not answer the pages of other sites")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_guarded = scope["type"] == "http" and scope["path"] != "/health"
        refusal = self._refusal(Headers(scope=scope)) if is_guarded else None
        await (self._app if refusal is None else _json(refusal.document, refusal.status))(scope, receive, send)


async def _until_hang_up(work: Awaitable[None], receive: Receive) -> None:
    async def hang_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    tasks = [asyncio.ensure_future(work), asyncio.ensure_future(hang_up())]
    try:
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()
    finally:
        for task in tasks:
            task.cancel()


def _events(*documents: Document) -> bytes:
    return "".join(f"data: {json.dumps(document)}\n\n" for document in documents).encode()


@dataclass(frozen=True)
class _Endpoint:
    """Starlette takes an object, unlike a function, for an ASGI application."""

    handle: Callable[[Scope, Receive, Send], Awaitable[None]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.handle(scope, receive, send)


class _Service:
    def __init__(self, model: LanguageModel, options: Options) -> None:
        self._model, self._options = model, options
        self._card = {"id": options.names[0], "object": "model", "created": int(time.time()), "owned_by": "temper"}
        self._in_hand = 0

    @contextlib.asynccontextmanager
    async def lifespan(self, _app: Starlette) -> AsyncIterator[None]:
        self._stepper = Stepper(self._model)
        try:
            yield
        finally:
            self._stepper.stop()

    async def health(self, _request: Request) -> Response:
        return _json({"status": "ok", **vars(self._model.load)})

    async def models(self, _request: Request) -> Response:
        return _json({"object": "list", "data": [self._card]})

    async def model(self, request: Request) -> Response:
        require_model(request.path_params["name"], self._options.names)
        return _json(self._card)

    async def complete(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._in_hand >= self._model.max_batch + self._options.max_queue:
            raise RefusalError(503, "the queue is full; try again later", "queue_full")
        self._in_hand += 1
        try:
            body = await self._in_time(self._read(Request(scope, receive)), 408, "the request took too long to arrive")
            is_chat = scope["path"].endswith("/chat/completions")
            completion = await asyncio.to_thread(
                Completion.start, self._model, self._options.names, body, is_chat=is_chat
            )
            del body
            with completion.generation:
                await _until_hang_up(self._answer(completion, scope, receive, send), receive)
        except ClientDisconnect:
            pass
        finally:
            self._in_hand -= 1

    async def _in_time(self, work: Awaitable[Any], status: int, message: str) -> Any:
        try:
            return await asyncio.wait_for(work, self._options.timeout)
        except asyncio.TimeoutError:
            raise RefusalError(status, f"{message}: --timeout is {self._options.timeout:g} s", "timeout") from None

    async def _read(self, request: Request) -> bytes:
        most = self._options.max_request_bytes
        too_large = RefusalError(413, f"the request has over {most} bytes, which is --max-request-bytes")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        body = bytearray()
        async for part in request.stream():
            body += part
            if len(body) > most:
                raise too_large
        return bytes(body)

    async def _answer(self, completion: Completion, scope: Scope, receive: Receive, send: Send) -> None:
        generation = completion.generation
        try:
            await self._in_time(
                self._stepper.wait_for_start(generation), 503, "the request waited too long for its turn"
            )
            if not completion.is_streamed:
                async for _ in self._stepper.pieces(generation):
                    pass
        except Error as error:
            raise refusal_of(error) from None
        await (
            self._stream(completion, send)
            if completion.is_streamed
            else _json(completion.whole())(scope, receive, send)
        )

    async def _stream(self, completion: Completion, send: Send) -> None:
        async def write(body: bytes, *, is_last: bool = False) -> None:
            message = {"type": "http.response.body", "body": body, "more_body": not is_last}
            try:
                await asyncio.wait_for(send(message), self._options.timeout)
            except (asyncio.TimeoutError, OSError):  # The caller has stopped reading.
                raise ClientDisconnect from None

        headers = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await write(_events(*completion.first_chunks()))
        try:
            async for piece in self._stepper.pieces(completion.generation):
                await write(_events(completion.chunk(piece)))
            ending = _events(*completion.last_chunks())
        except Error as error:
            ending = _events(refusal_of(error).document)
        await write(ending + b"data: [DONE]\n\n", is_last=True)


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = RefusalError(error.status_code, f"{error.detail}: {request.method} {request.scope['path'][:200]}")
    if not isinstance(error, RefusalError):
        error = RefusalError(500, "the server failed; its log has the cause", "internal")
    return _json(error.document, error.status)


def _protocol(timeout: float) -> type[asyncio.Protocol]:
    class Protocol(H11Protocol):
        """It bounds the size of a request's head, as uvicorn's other parser does not. This adds a bound on its time."""

        _timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._watch(None)

        def data_received(self, data: bytes) -> None:
            before = self.cycle
            super().data_received(data)
            self._watch(before)

        def _watch(self, before: Any) -> None:
            if self._timer is not None and self.cycle is not before:
                self._timer.cancel()
                self._timer = None
            if self._timer is None and (self.cycle is None or self.cycle.response_complete):
                self._timer = self.loop.call_later(timeout, self.transport.close)

    return Protocol


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: object) -> None:
        """As in `temper serve`, the first signal leads to a clean exit, and a second ends the process at once."""
        self.should_exit = True
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot listen on port {port} of {host!r}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def serve(model: LanguageModel, listener: socket.socket, options: Options, on_ready: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM, after which the requests in hand are finished. `on_ready` gets the URL."""
    service, (host, port, *_) = _Service(model, options), listener.getsockname()

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with service.lifespan(app):
            on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
            yield

    app = Starlette(
        routes=[
            Route("/health", service.health),
            Route("/v1/models", service.models),
            Route("/v1/models/{name:path}", service.model),
            Route("/v1/chat/completions", _Endpoint(service.complete), methods=["POST"]),
            Route("/v1/completions", _Endpoint(service.complete), methods=["POST"]),
        ],
        middleware=[Middleware(_Gate, options.token, _is_loopback(host))],
        exception_handlers=dict.fromkeys((RefusalError, HTTPException, Exception), _error_response),
        lifespan=lifespan,
    )
    config = uvicorn.Config(
        app,
        http=_protocol(options.timeout),
        ws="none",
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
    )
    _Server(config).run([listener])
