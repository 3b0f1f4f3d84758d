"""Requests to one feed. No message holds its URL or a header, as either may be a secret."""

import base64
import ssl
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from yarl import URL

from detector.config.indicators import IndicatorFeed
from detector.indicators.reading import MOST_BYTES
from stream_features.errors import UserError

_MOST_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_ADVICE = {401: ": check the credentials", 403: ": check the credentials", 404: ": check the URL"}


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes


class Client:
    def __init__(self, feed: IndicatorFeed, session: aiohttp.ClientSession) -> None:
        url = URL(str(feed.url.get_secret_value()), encoded=True)
        self.url, self._feed, self._session = url.with_user(None), feed, session
        self._tls = ssl.create_default_context(cafile=feed.ca_file) if feed.ca_file else True
        self._secrets = {name: value.get_secret_value() for name, value in feed.headers.items()}
        if feed.token:
            self._secrets["Authorization"] = f"Bearer {feed.token.get_secret_value()}"
        elif feed.user or url.user or url.password:
            pair = f"{feed.user or url.user or ''}:{url.password or feed.password.get_secret_value()}"
            self._secrets["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"

    async def get(self, url: URL, headers: Mapping[str, str] | None = None) -> Answer:
        """An answer with status 200 or 304, or else UserError."""
        try:
            return await self._follow(url, headers or {})
        except TimeoutError:
            raise UserError(f"no whole answer came in {self._feed.timeout:g} seconds") from None
        except aiohttp.ClientConnectorCertificateError:
            raise UserError("its certificate is not trusted: name its issuer's in ca_file") from None
        except aiohttp.ClientConnectorError as error:
            raise UserError(f"cannot connect: {type(error.os_error).__name__}") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise UserError(f"its answer is broken: {type(error).__name__}") from None

    async def _follow(self, url: URL, headers: Mapping[str, str]) -> Answer:
        timeout, secrets = aiohttp.ClientTimeout(total=self._feed.timeout), self._secrets
        for _ in range(_MOST_REDIRECTS + 1):
            # aiohttp would follow by itself, and take every header but Authorization along.
            request = self._session.get(
                url, headers={**headers, **secrets}, allow_redirects=False, timeout=timeout, ssl=self._tls
            )
            async with request as response:
                if response.status in (200, 304):
                    return Answer(response.status, response.headers, await _content(response))
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    raise UserError(f"HTTP status {response.status}{_ADVICE.get(response.status, '')}")
                target = url.join(URL(response.headers["Location"], encoded=True))
            if target.scheme not in ("https", url.scheme):
                raise UserError("it redirects to an address that is not HTTPS")
            if (target.scheme, target.host, target.port) != (url.scheme, url.host, url.port):
                secrets = {}
            url = target
        raise UserError(f"it redirects more than {_MOST_REDIRECTS} times")


async def _content(response: aiohttp.ClientResponse) -> bytes:
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if max(len(content), response.content_length or 0) > MOST_BYTES:
            raise UserError(f"an answer holds more than {MOST_BYTES >> 20:,} MB")
    return bytes(content)
