"""`rhowatch inspect`: how input is understood, before anything is scored."""

import typer

from detector.cli import process
from detector.cli.options import Config, Format, Paths, Timezone

app = typer.Typer()


@app.command()
def inspect(paths: Paths, format: Format = None, timezone: Timezone = None, config: Config = None) -> None:
    """Show the input's format, mapping, time span, top hosts and first flows, and what is skipped."""
    process.prepare()
    from detector.config import load_settings
    from stream_features.formats import find_inputs, read_flows
    from stream_features.formats.overview import Overview
    from stream_features.pairing import as_flows

    options = load_settings(config, input={"format": format, "timezone": timezone}).input.options()
    overview = Overview()
    try:
        for decoded in as_flows(read_flows(find_inputs(paths, options), options)):
            overview.add(decoded)
    finally:
        # When no flow can be read, the reasons are what the user came for.
        for line in overview.lines():
            print(line)
