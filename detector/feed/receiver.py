"""What every receiver of incidents does, and the HTTP that they share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import aiohttp

from detector.records.incident import Incident

_TIMEOUT = aiohttp.ClientTimeout(total=10)
_OBJECTIONS = set(range(400, 500)) - {401, 404, 407, 408, 425, 429}  # those are never about the body


class Undelivered(Exception):
    """Worth trying again. The message never holds the URL, which is often a secret."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status

    @property
    def is_objection(self) -> bool:
        """The receiver is up and says no: to this notice, or to all, as with a wrong address or token."""
        return self.status in _OBJECTIONS


class Refused(Exception):
    """The receiver will never take this notice, but may take the next."""


class Receiver(ABC):
    name: str
    latest_only = False  # of an alert's updates that wait, it needs only the last

    @abstractmethod
    async def send(self, incident: Incident) -> None:
        """Raises Undelivered or Refused. May be called again with the same incident."""

    def wants(self, incident: Incident) -> bool:
        """Is asked once of each update, in order."""
        return True

    def recall(self, incident: Incident) -> None:  # noqa: B027
        """This was sent before the worker took over."""

    def joined(self, incident: Incident) -> None:  # noqa: B027
        """It has a new story, and nothing else has changed."""

    def forget(self) -> None:  # noqa: B027
        """Another worker may take over."""

    async def refresh(self) -> None:  # noqa: B027
        """Sends whatever has fallen due. Raises Undelivered."""


async def post(session: aiohttp.ClientSession, url: str, body: bytes, headers: Mapping[str, str]) -> None:
    headers = {"content-type": "application/json"} | {name.lower(): text for name, text in headers.items()}
    try:
        # Following a redirect would turn the POST into a GET, and lose the body without an error.
        request = session.post(url, data=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False)
        async with request as response:
            if not 200 <= response.status < 300:
                raise Undelivered(f"HTTP status {response.status}", response.status)
    except aiohttp.ClientConnectorError as error:
        raise Undelivered(str(error)) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Undelivered(type(error).__name__) from None
