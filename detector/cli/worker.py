"""`rhowatch worker` and `rhowatch replay`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from detector.cli.options import Brokers, Config, Format, Home, Timezone
from detector.cli.process import keep_freed_memory
from detector.cli.stopping import interrupt_on_sigterm
from stream_features.errors import UserError

if TYPE_CHECKING:
    from detector.config import Settings

app = typer.Typer()


@app.command()
def worker(
    brokers: Brokers = None,
    config: Config = None,
    home: Home = None,
    check: Annotated[
        bool, Option("--check", help="Show what it needs and would do; change nothing.")
    ] = False,
) -> None:
    """Run one worker of the Kafka service. Start more to share the load."""
    # The worker's own threads fill the cores. On batches this small, a pool within each only costs.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    keep_freed_memory()
    from detector import owners
    from detector.config import load_settings
    from detector.feed import notifier
    from stream_features.formats import MessageDecoder

    settings = load_settings(config, kafka={"brokers": brokers}, detection={"home": home or None})
    if unread := sorted(settings.input.topics.keys() - set(settings.kafka.inputs)):
        raise UserError(f"input.topics has settings for {unread[0]}, which is not in kafka.inputs")
    for topic in settings.kafka.inputs:
        MessageDecoder(settings.input.options(topic))  # refuses an unknown format or zone
    notifier.check(settings.feed)
    owners.check(settings.owners.mmdb)
    if check:
        _check(settings)
        return

    from detector.kafka.service import shell
    from detector.logs import setup_logging

    setup_logging()
    shell.run(settings)


def _check(settings: "Settings") -> None:
    import asyncio

    from rich.console import Console

    from detector.kafka.tools.check import check

    console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 200)
    asyncio.run(check(settings, console))


@app.command()
def replay(
    topic: Annotated[
        str, Option(help="Where to send the flows. It is created if missing.", show_default=False)
    ],
    paths: Annotated[list[Path] | None, Argument(help="Files, folders, or - for standard input.")] = None,
    demo: Annotated[bool, Option("--demo", help="Send a simulated office: history, then live.")] = False,
    speed: Annotated[float, Option(min=0, help="A multiple of real time; 0 is as fast as possible.")] = 0,
    brokers: Brokers = None,
    format: Format = None,
    timezone: Timezone = None,
    config: Config = None,
) -> None:
    """Send a capture to a Kafka topic, as rhowatch's own JSON records."""
    if demo == bool(paths):
        raise UserError("give either the files to send, or --demo")
    import asyncio

    from detector.config import load_settings
    from detector.kafka.tools.replay import Replay

    settings = load_settings(
        config, kafka={"brokers": brokers}, input={"format": format, "timezone": timezone}
    )
    run = Replay(settings, topic)
    interrupt_on_sigterm()
    try:
        asyncio.run(run.capture(paths, speed) if paths else run.demo())
    except KeyboardInterrupt:
        if not demo:  # which has no other end
            raise
    finally:
        if run.sent:
            print(run.summary())
