"""One POST for each update of an incident, in the feed's format."""

from http import HTTPStatus
from urllib.parse import quote

import aiohttp

from detector.config.feed import FeedSettings
from detector.feed import alert, encode
from detector.feed.receiver import Receiver, Refused, Undelivered, post
from detector.records.incident import Incident

# Other statuses, 400 among them, are as likely to come from a wrong address or an expired token.
_ABOUT_THE_BODY = (HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


class Webhook(Receiver):
    name = "webhook"

    def __init__(self, feed: FeedSettings, session: aiohttp.ClientSession) -> None:
        self._feed = feed
        self._session = session

    async def send(self, incident: Incident) -> None:
        headers = {name: value.get_secret_value() for name, value in self._feed.webhook_headers.items()}
        headers["Idempotency-Key"] = quote(alert.update_id(incident))
        body = encode(incident, self._feed.format, self._feed.console_url)
        try:
            await post(self._session, str(self._feed.webhook), body, headers)
        except Undelivered as error:
            if error.status in _ABOUT_THE_BODY:
                raise Refused(str(error)) from None
            raise
