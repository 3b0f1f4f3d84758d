"""Where lists of indicators come from. These settings are never stored, as they hold credentials."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, HttpUrl, Secret, SecretStr, StringConstraints, model_validator

from detector.config.feed import Headers
from detector.config.section import Section


class IndicatorFeed(Section):
    url: Secret[HttpUrl]
    """Of the list, of the MISP feed's folder, or of the TAXII collection."""
    kind: Literal["list", "misp", "taxii"] = "list"
    """A `list` is one file, in any form that `files` takes."""
    user: str | None = Field(default=None, pattern="^[^:]+$")
    password: SecretStr = SecretStr("")
    token: SecretStr | None = None
    """Sent as a bearer token, as OpenCTI wants it."""
    headers: Headers = {}
    ca_file: Path | None = None
    """Certificates to trust in place of the system's."""
    every: float = Field(default=3600, ge=1, le=7 * 86400)
    """Seconds between two fetches."""
    timeout: float = Field(default=60, gt=0, le=3600)
    """Seconds for each whole answer."""

    @model_validator(mode="after")
    def _one_credential(self) -> Self:
        url = self.url.get_secret_value()
        given = (
            self.user,
            self.token,
            url.username or url.password,
            "authorization" in map(str.lower, self.headers),
        )
        if sum(map(bool, given)) > 1:
            raise ValueError("give one of a user, a token, a user in the URL and an Authorization header")
        if self.token and not self.token.get_secret_value().isprintable():
            raise ValueError("a token must be one line of text")
        return self


class IndicatorSettings(Section):
    files: list[Path] = []
    """Plain lists, CSV, Zeek intel files, STIX bundles, MISP events, or the folders of MISP feeds."""
    feeds: dict[Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,60}$")], IndicatorFeed] = {}
    """By the name that incidents give as their source."""

    def __bool__(self) -> bool:
        return bool(self.files or self.feeds)
