"""The triage page."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, IPvAnyAddress, SecretStr, StringConstraints

from detector.config.section import Section


class ConsoleSettings(Section):
    bind: Annotated[
        IPvAnyAddress, BeforeValidator(lambda address: "127.0.0.1" if address == "localhost" else address)
    ] = Field(default="127.0.0.1", validate_default=True)
    """The address to listen on. Any but loopback needs a token."""
    port: int = Field(default=8470, ge=0, le=65535)
    """0 takes a free one."""
    token: SecretStr | None = None
    """What browsers and API clients must present: 16 characters or more."""
    token_file: Path | None = None
    """A file that holds the token. A missing one is created with a random token. A change acts at once."""
    session_hours: float = Field(default=12, gt=0, le=24 * 365)
    """How long a browser stays signed in."""
    hostnames: list[Annotated[str, StringConstraints(to_lower=True, pattern=r"^[\w.-]+$")]] = []
    """The DNS names under which the console is reached, without ports. They need a token."""
    database: Path | None = None
    """The SQLite file. Without it: rhowatch-console.sqlite, in the state folder or the current one."""
    retention_days: int = Field(default=90, ge=1, le=36500)
    """An incident that is not open is dropped once it is this much older than the newest."""
    max_incidents: int = Field(default=100_000, ge=1)
    """Past this many, the oldest that are not open go first."""
