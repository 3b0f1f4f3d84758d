"""`rhowatch hunt`."""

import sys
from typing import Annotated

import typer
from typer import Option

from detector.cli.options import Brokers, Config
from detector.cli.reference import State, learned_at

app = typer.Typer()

_SHOWN = 30


@app.command()
def hunt(
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
    limit: Annotated[
        int | None, Option(min=1, help=f"How many links to list; by default {_SHOWN}, or all with --json.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON line for each link.")] = False,
) -> None:
    """Rank the links to outside peers by how much they look like a controller's."""
    source = learned_at(state, brokers, config)
    if as_json:
        import msgspec

        sys.stdout.buffer.writelines(msgspec.json.encode(row) + b"\n" for row in source.hunt(limit))
        return
    from detector.files.summary import Printer, print_hunt

    out, limit = Printer(sys.stdout), limit or _SHOWN
    rows = list(source.hunt(limit + 1))
    print_hunt(out, rows[:limit])
    if not rows:
        out.line("No home host has a lasting link to an outside peer.")
    elif len(rows) > limit:
        out.line("  and more; --limit or --json lists them")
