"""`rhowatch notify`."""

from typing import Annotated

import typer
from typer import Argument, Option

from detector.cli.options import Config
from stream_features.errors import UserError

app = typer.Typer()
notify = typer.Typer(help="Try the receivers of notices.", no_args_is_help=True)
app.add_typer(notify, name="notify")


@notify.command()
def test(
    receivers: Annotated[list[str] | None, Argument(help="By default all.", show_default=False)] = None,
    severity: Annotated[
        str | None, Option(metavar="low|medium|high|critical", help="By default the least that each takes.")
    ] = None,
    config: Config = None,
) -> None:
    """Send a made-up incident, and say which receivers took it."""
    import asyncio
    from typing import cast, get_args

    from detector.config import load_settings
    from detector.feed.trial import send_trial
    from detector.records.incident import Severity

    if severity not in (None, *get_args(Severity)):
        raise UserError(f"--severity is one of {', '.join(get_args(Severity))}")
    feed = load_settings(config).feed
    outcomes = asyncio.run(send_trial(feed, receivers or [], cast(Severity | None, severity)))
    for name, (_, outcome) in outcomes.items():
        print(f"{name}: {outcome}")
    if not feed.console_url:
        print("Notices have no link to the console until feed.console_url is set.")
    if not all(well for well, _ in outcomes.values()):
        raise typer.Exit(1)
