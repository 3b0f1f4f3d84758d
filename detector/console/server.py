"""Puts the console together and serves it."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from detector.config import Settings
from detector.console.api import Api, reply
from detector.console.follower import Follower
from detector.console.guard import HEADERS, Guard
from detector.console.history import Hunter, Lookups
from detector.console.pages import Pages, page
from detector.console.views import STATIC
from detector.triage.actions import NotFound, NotSent, Outdated, Triage
from detector.triage.past import Past
from detector.triage.sources import open_source
from detector.triage.store import Store
from stream_features.errors import UserError

DATABASE = "rhowatch-console.sqlite"
LARGEST_BODY = 64 * 1024
STATUS_CODES = {NotFound: 404, Outdated: 409, NotSent: 503}

log = logging.getLogger(__name__)


def build_app(settings: Settings, state: Path | None) -> web.Application:
    guard = Guard(settings.console)
    source = open_source(settings, state)
    store = Store(settings.console.database or (state or Path()) / DATABASE)
    triage, follower = Triage(store, source), Follower(store, source, settings.console)
    past = Past(settings, state)
    lookups, hunter = Lookups(past), Hunter(past)

    @web.middleware
    async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            guard.check_source(request)
            public = request.path == "/healthz" or request.match_info.route.resource is static
            if not public and not guard.admits(request):
                return _refusal(request, 401, "send the console's token as Authorization: Bearer TOKEN")
            return await handler(request)
        except web.HTTPError as error:
            return _refusal(request, error.status, (error.text or "").removeprefix(f"{error.status}: "))
        except UserError as error:
            return _refusal(request, STATUS_CODES.get(type(error), 400), str(error))
        except Exception:
            log.exception("%s %r failed", request.method, request.path)
            return _refusal(request, 500, "the console failed on this request, and its log says why")

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS)

    async def follow(app: web.Application) -> AsyncIterator[None]:
        task = asyncio.gather(follower.run(), lookups.run())
        yield
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
        store.close()

    app = web.Application(middlewares=[gate], client_max_size=LARGEST_BODY)
    static = app.router.add_static("/static", STATIC)
    app.add_routes(Api(triage, follower, lookups, hunter).routes())
    app.add_routes(Pages(triage, follower, guard, settings.detection.suppress, lookups, hunter).routes())
    app.on_response_prepare.append(add_headers)
    app.cleanup_ctx.append(follow)
    return app


def _refusal(request: web.Request, code: int, message: str) -> web.Response:
    if request.method != "GET" or request.path.startswith("/api/"):
        response = reply({"error": message}, code)
    else:
        response = page("sign_in.html" if code == 401 else "error.html", code, message=message)
    if code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def serve(settings: Settings, state: Path | None) -> None:
    app = build_app(settings, state)
    address, port = settings.console.bind, settings.console.port
    host, family = (f"[{address}]", socket.AF_INET6) if address.version == 6 else (address, socket.AF_INET)
    try:
        listener = socket.create_server((str(address), port), family=family)
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}") from None
    url = f"http://{'localhost' if address.is_unspecified else host}:{listener.getsockname()[1]}/"
    web.run_app(
        app,
        sock=listener,
        access_log=None,
        shutdown_timeout=2,
        print=lambda _: print(f"The console is at {url}", flush=True),
    )
