"""`rhowatch console`: the triage page."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from detector.cli.options import Brokers, Config
from detector.cli.triage import State

app = typer.Typer()


@app.command()
def console(
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
    bind: Annotated[str | None, Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = None,
    port: Annotated[int | None, Option(help="8470 unless set; 0 takes a free one.")] = None,
    database: Annotated[Path | None, Option(metavar="FILE", help="Where the console keeps its copy.")] = None,
) -> None:
    """Serve the triage page and its JSON API."""
    from detector.config import load_settings
    from detector.console.server import serve
    from stream_features.errors import UserError

    if state and brokers:
        raise UserError("give --state or --brokers, not both")
    flags = {"bind": bind, "port": port, "database": database}
    serve(load_settings(config, kafka={"brokers": brokers}, console=flags), state)
