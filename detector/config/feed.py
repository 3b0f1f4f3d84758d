"""The SOC feed and its delivery."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, HttpUrl, SecretStr, model_validator

from detector.config.section import Section
from detector.records.incident import Severity

FeedFormat = Literal["json", "ecs", "ocsf"]


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise ValueError("a header's name may hold only letters, digits, - and _")
    return name


def _header_value(value: SecretStr) -> SecretStr:
    if not value.get_secret_value().isprintable():
        raise ValueError("a header's value must be one line of text")
    return value


Headers = dict[
    Annotated[str, AfterValidator(_header_name)], Annotated[SecretStr, AfterValidator(_header_value)]
]


def _receiver_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]{1,40}", name, re.ASCII) or name in ("webhook", "alertmanager"):
        raise ValueError("a receiver's name has letters, digits, - or _, and is not webhook or alertmanager")
    return name


class NotifySettings(Section):
    url: SecretStr
    """An Apprise URL, which names the service and holds its token."""
    severity: Severity = "low"
    """The least that it is told of."""


class FeedSettings(Section):
    format: FeedFormat = "json"
    """How incidents are written to the `incidents` topic, to `--incidents` and to the webhook."""
    alerts: Literal["all", "flagged"] = "all"
    """Which events go to the `alerts` topic."""
    alertmanagers: list[HttpUrl] = Field(default=[], repr=False)
    """Every member of one Alertmanager cluster. A URL may hold a user and password."""
    webhook: HttpUrl | None = Field(default=None, repr=False)
    """Receives a POST when an incident opens, changes severity or ends."""
    webhook_headers: Headers = {}
    """Sent with each POST, such as Authorization."""
    notify: dict[Annotated[str, AfterValidator(_receiver_name)], NotifySettings] = {}
    """Chat, pagers and mail, each under a name of your choice."""
    console_url: HttpUrl | None = None
    """Where analysts reach the console, so that records and notices can link to their incidents."""
    max_age: float = Field(default=7200, gt=0)
    """Seconds. An incident whose last flow was older than this when it was scored pages nobody."""
    resend: float = Field(default=60, ge=1, le=3600)
    """Seconds between repeats of a firing alert. Also the longest wait between retries."""
    min_firing: float = Field(default=360, ge=0, le=86400)
    """Seconds that an alert fires at least. Keep it above Alertmanager's group_wait and group_interval."""

    @property
    def has_receivers(self) -> bool:
        return bool(self.alertmanagers or self.webhook or self.notify)

    @model_validator(mode="after")
    def _one_credential(self) -> Self:
        has_user = self.webhook and (self.webhook.username or self.webhook.password)
        if has_user and "authorization" in map(str.lower, self.webhook_headers):
            raise ValueError("give the webhook a user in its URL or an Authorization header, not both")
        return self
