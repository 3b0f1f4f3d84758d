"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from detector.config import Settings

Paths = Annotated[list[Path], Argument(help="Files, folders, or - for standard input.", show_default=False)]
Config = Annotated[Path | None, Option(help="A TOML settings file.")]
Home = Annotated[list[str] | None, Option(metavar="CIDR", help="One of your own networks; may be repeated.")]
Profile = Annotated[str | None, Option(metavar="default|paper", help="What goes into the density rule.")]
Window = Annotated[float | None, Option(metavar="SECONDS", help="The length of a host's window.")]
Sensitivity = Annotated[float | None, Option(help="2 raises an incident on half the evidence.")]
Format = Annotated[str | None, Option("--format", help="The input's format, where it is not recognised.")]
Timezone = Annotated[str | None, Option(help="The zone of times that name none, such as Europe/Prague.")]
Brokers = Annotated[str | None, Option(metavar="HOST:PORT,...", help="Kafka's bootstrap servers.")]


def scoring_settings(
    config: Config,
    home: Home,
    sensitivity: Sensitivity,
    profile: Profile,
    window: Window,
    input_format: Format,
    timezone: Timezone,
) -> "Settings":
    """One reading of these flags, so that `evaluate` measures what `detect` would run."""
    from detector.config import load_settings

    return load_settings(
        config,
        detection={"home": home or None, "sensitivity": sensitivity, "profile": profile, "window": window},
        input={"format": input_format, "timezone": timezone},
    )
