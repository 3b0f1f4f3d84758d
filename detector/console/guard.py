"""Who may reach the console, and what a browser may do with its pages."""

import hmac
import secrets
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from detector.config.console import ConsoleSettings
from stream_features.errors import UserError

COOKIE = "rhowatch_session"
SHORTEST_TOKEN = 16
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, settings: ConsoleSettings) -> None:
        self._hostnames = {"localhost", *settings.hostnames}
        self._token = _find_token(settings)
        self.needs_token = bool(self._token)
        if not self._token and (settings.hostnames or not settings.bind.is_loopback):
            where = settings.hostnames[0] if settings.hostnames else settings.bind
            raise UserError(f"serving on {where} needs a token: set console.token or console.token_file")
        # Browsers send a cookie to every port of a host, so it must not be the token itself.
        self.session = hmac.new(self._token.encode(), b"session", "sha256").hexdigest()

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
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        return (
            not self.needs_token
            or (scheme.lower() == "bearer" and self.is_token(bearer))
            or _same(request.cookies.get(COOKIE, ""), self.session)
        )

    def is_token(self, text: str) -> bool:
        return _same(text.strip(), self._token)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _find_token(settings: ConsoleSettings) -> str:
    token = settings.token.get_secret_value().strip() if settings.token else ""
    if not token and not settings.token_file:
        return ""
    if settings.token_file and not token:
        token = _read_or_create(settings.token_file)
    if len(token) < SHORTEST_TOKEN:
        raise UserError(f"the console's token must have {SHORTEST_TOKEN} characters or more")
    return token


def _read_or_create(path: Path) -> str:
    try:
        if not path.exists():
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(24) + "\n")
        return path.read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError) as error:
        raise UserError(f"cannot use the token file {path}: {error}") from None
