"""`rhowatch lookup`."""

import gc
import sys
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from detector.cli.options import Brokers, Config
from detector.cli.triage import AsJson, State

app = typer.Typer()

_SHOWN = 30


@app.command()
def lookup(
    terms: Annotated[
        list[str], Argument(metavar="TERM...", help="Addresses, networks, domains, or files of indicators.")
    ],
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
    sort: Annotated[Literal["newest", "flows", "bytes"], Option(help="Which links come first.")] = "newest",
    limit: Annotated[
        int | None, Option(min=1, help=f"How many links to list; by default {_SHOWN}, or all with --json.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say who talked to these, when and how much, from the history."""
    gc.set_threshold(200_000)  # the imports leave a great many objects and no garbage
    import asyncio

    import msgspec

    from detector.config.source import source_settings
    from detector.triage.lookup import terms_and_files
    from detector.triage.past import Listing, Past
    from detector.triage.period import nothing_found

    past = Past(source_settings(state, brokers, config), state)
    wanted, notes = terms_and_files(terms)
    asyncio.run(past.update())
    found = past.lookup(wanted, Listing(sort=sort, limit=limit or (None if as_json else _SHOWN)))
    if not found.total:
        notes.append(nothing_found(found.searched, past.name))
    if as_json:
        sys.stdout.buffer.writelines(msgspec.json.encode(row) + b"\n" for row in found.rows)
    if notes or not as_json:
        from detector.files.summary import Printer  # slow to import
        from detector.triage.lookup_table import print_lookup

        out = Printer(sys.stderr if as_json else sys.stdout)
        for note in notes:
            out.line(note)
        if found.total and not as_json:
            print_lookup(out, found)
