"""Notices for people, through Apprise: chat, pagers and mail."""

import asyncio
import logging
import re
from typing import Any, get_args

from detector.config.feed import FeedSettings
from detector.feed import alert
from detector.feed.notice import notice
from detector.feed.receiver import Receiver, Undelivered
from detector.records.incident import Incident, Severity
from stream_features.errors import UserError

_SEVERITIES = get_args(Severity)
_TYPES = {"low": "info", "medium": "warning", "high": "failure", "critical": "failure"}
_STATUS = re.compile(r"error=(\d{3})\b")  # Apprise gives the service's answer only in its log
_TIMEOUT = 30  # seconds


class Notifier(Receiver):
    """Tells of an alert when it reaches the receiver's severity, and again each time that it gets worse.

    The incidents of a story count as one alert, for as long as any of them is open.
    """

    latest_only = True

    def __init__(self, name: str, feed: FeedSettings) -> None:
        self.name, self._feed = name, feed
        self._least = _SEVERITIES.index(feed.notify[name].severity)
        self._told: dict[str, tuple[int, int]] = {}  # by incident: its opening, and the worst severity
        self._stories: dict[str, dict[str, int]] = {}  # the worst severity told, with each open incident
        self._service()

    def wants(self, incident: Incident) -> bool:
        if incident.status != "open":
            self._told.pop(incident.id, None)
            self._leave_story(incident)
            return False
        standing = incident.opening, _SEVERITIES.index(incident.severity)
        if standing[1] < self._least or standing <= self._told.get(incident.id, (0, 0)):
            return False
        self._told[incident.id] = standing
        if not incident.story:
            return True
        members = self._stories.setdefault(incident.story, {})
        worst = max(members.values(), default=-1)
        members[incident.id] = max(worst, standing[1])
        return standing[1] > worst

    def joined(self, incident: Incident) -> None:
        self._leave_story(incident)  # one that has merged into another

    def _leave_story(self, incident: Incident) -> None:
        for story, members in list(self._stories.items()):
            if members.pop(incident.id, None) is not None and not members:
                del self._stories[story]

    def forget(self) -> None:
        self._told.clear()
        self._stories.clear()

    async def send(self, incident: Incident) -> None:
        await asyncio.to_thread(self._send, incident)

    def _send(self, incident: Incident) -> None:
        import apprise

        service, link = self._service(), alert.link(incident, self._feed.console_url)
        if service.secure_protocol == "pagerduty":  # a repeat or a rise then joins the page that is open
            page = incident.story or alert.alert_id(incident)
            service.dedup, service.click = f"rhowatch/{page}", link or service.click
        markdown = service.resolve_format("text") == apprise.NotifyFormat.MARKDOWN
        title, body = notice(incident, link, markdown, service.body_maxlen)
        kind, form = _TYPES[incident.severity], "markdown" if markdown else "text"
        with apprise.Apprise(service).notify(body, title, kind, form, timeout=_TIMEOUT) as result:
            if result:
                return
            found = _STATUS.search(" ".join(entry.message for entry in result.logs()))
        if found:
            raise Undelivered(f"HTTP status {found[1]}", int(found[1]))
        raise Undelivered(f"{service.service_name} could not be reached, or did not take the notice")

    def _service(self) -> Any:
        import apprise  # slow to import, and only for those who use it

        for library in ("apprise", "urllib3"):  # their messages quote URLs
            logging.getLogger(library).propagate = False
        # A redirect would turn a POST into a GET, and the pictures would be fetched from Apprise's site.
        asset = apprise.AppriseAsset(
            app_id="rhowatch", app_desc="rhowatch", app_url="", http_redirects=False, interpret_emojis=False
        )
        asset.image_url_mask = asset.image_url_logo = ""
        service = apprise.Apprise.instantiate(self._feed.notify[self.name].url.get_secret_value(), asset)
        if service is None:
            raise UserError(
                f"setting feed.notify.{self.name}.url: Apprise knows no such service, or a part is missing"
            )
        return service


def check(feed: FeedSettings) -> None:
    """Refuses at the start a URL that could never be sent to."""
    for name in feed.notify:
        Notifier(name, feed)
