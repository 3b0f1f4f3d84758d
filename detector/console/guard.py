"""Who may reach the console, and what a browser may do with its pages."""

import hashlib
import hmac
import logging
import secrets
import time
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from detector.config.console import ConsoleSettings
from detector.triage.wording import failure
from stream_features.errors import UserError

COOKIE = "rhowatch_session"
SHORTEST_TOKEN = 16
MOST_SESSIONS = 1000
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

log = logging.getLogger(__name__)


class Guard:
    def __init__(self, settings: ConsoleSettings) -> None:
        self._hostnames = {"localhost", *settings.hostnames}
        self._settings = settings
        self._token = _find_token(settings, create=True)
        self._sessions: dict[bytes, float] = {}  # the digest of a cookie -> its end, oldest first
        self.needs_token = bool(self._token)
        if not self._token and (settings.hostnames or not settings.bind.is_loopback):
            where = settings.hostnames[0] if settings.hostnames else settings.bind
            raise UserError(f"serving on {where} needs a token: set console.token or console.token_file")

    def check_source(self, request: web.Request) -> None:
        """Refuses a DNS name that was pointed at us, and whatever another site's page asks for."""
        host = request.headers.get("Host", "").lower()
        if not self._is_ours(host):
            raise web.HTTPForbidden(text="this host name is not among console.hostnames")
        if request.headers.get("Origin", f"http://{host}").lower() not in (
            f"http://{host}",
            f"https://{host}",
        ):
            raise web.HTTPForbidden(text="requests from another origin are refused")
        foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if foreign and request.method not in ("GET", "HEAD"):
            raise web.HTTPForbidden(text="requests from another origin are refused")

    def _is_ours(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._hostnames or ip_address(name).is_loopback or self.needs_token
        except ValueError:
            return False

    def admits(self, request: web.Request) -> bool:
        if not self.needs_token:
            return True
        self._follow_token_file()
        return self._bears_token(request) or time.time() < self._sessions.get(_session_of(request), 0)

    def sign_in(self, request: web.Request, response: web.Response) -> None:
        if not self._bears_token(request):  # or a cookie could renew itself for ever
            raise web.HTTPUnauthorized(text="signing in takes the token")
        cookie, seconds = secrets.token_urlsafe(32), self._settings.session_hours * 3600
        self._sessions[_digest(cookie)] = time.time() + seconds
        if len(self._sessions) > MOST_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        secure = request.headers.get("Origin", "").startswith("https:")
        # Lax, so that a link in an alert opens signed in. No GET changes anything.
        response.set_cookie(COOKIE, cookie, httponly=True, samesite="Lax", secure=secure)

    def sign_out(self, request: web.Request, response: web.Response) -> None:
        self._sessions.pop(_session_of(request), None)
        response.del_cookie(COOKIE)

    def _bears_token(self, request: web.Request) -> bool:
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(
            _digest(bearer.strip()), _digest(self._token)
        )

    def _follow_token_file(self) -> None:
        try:
            token = _find_token(self._settings)
        except UserError as error:
            log.error(error)
            raise web.HTTPServiceUnavailable(
                text="the token file cannot be used, and the console's log says why"
            ) from None
        if token != self._token:
            self._token = token
            self._sessions.clear()


def _session_of(request: web.Request) -> bytes:
    return _digest(request.cookies.get(COOKIE, ""))


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _find_token(settings: ConsoleSettings, create: bool = False) -> str:
    token = settings.token.get_secret_value().strip() if settings.token else ""
    if not token and not settings.token_file:
        return ""
    if settings.token_file and not token:
        token = _read_token(settings.token_file, create)
    if len(token) < SHORTEST_TOKEN:
        raise UserError(f"the console's token must have {SHORTEST_TOKEN} characters or more")
    return token


def _read_token(path: Path, create: bool) -> str:
    try:
        if create and not path.exists():
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(24) + "\n")
        return path.read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError) as error:
        raise UserError(f"cannot use the token file {path}: {failure(error)}") from None
