"""The `rhowatch` command. Command modules import nothing heavy until they run, so that help is quick."""

import sys
from typing import Annotated

import typer

from detector.cli import (
    console,
    detect,
    evaluate,
    hunt,
    inspect,
    lookup,
    notify,
    reference,
    table,
    triage,
    worker,
)
from stream_features.errors import UserError

app = typer.Typer(
    help="Find anomalous hosts in network flows, from files or Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (detect, inspect, worker, console, triage, hunt, lookup, notify, reference, evaluate, table):
    app.add_typer(module.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rhowatch {version('rhowatch')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except UserError as error:
        print(f"rhowatch: {error}", file=sys.stderr)
        sys.exit(2)
