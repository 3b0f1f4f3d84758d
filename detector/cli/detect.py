"""`rhowatch detect` and `rhowatch demo`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from detector.cli import process
from detector.cli.options import (
    Config,
    Format,
    Home,
    Paths,
    Profile,
    Sensitivity,
    Timezone,
    Window,
    scoring_settings,
)
from detector.cli.stopping import stoppable
from stream_features.errors import UserError

if TYPE_CHECKING:
    from detector.config import Settings
    from detector.files.run import Outputs, Run

app = typer.Typer()

Events = Annotated[Path | None, Option(metavar="FILE", help="Every scored flow: .ndjson, .parquet or -.")]
Incidents = Annotated[Path | None, Option(metavar="FILE", help="One JSON line for each incident, or -.")]
Rejected = Annotated[
    Path | None, Option(metavar="FILE", help="One JSON line for each rejected record, or -.")
]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="A report that works offline.")]


@app.command()
def detect(
    paths: Paths,
    events: Events = None,
    incidents: Incidents = None,
    rejected: Rejected = None,
    report: Report = None,
    state: Annotated[Path | None, Option(metavar="DIR", help="Carries learning from run to run.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Use the state but leave it as it is.")] = False,
    flush: Annotated[
        bool, Option("--flush", help="With a state: end the flows that wait for more records.")
    ] = False,
    follow: Annotated[
        bool, Option("--follow", help="Go on reading as the logs grow and rotate, until stopped.")
    ] = False,
    metrics: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT|off",
            help="With --follow: where to serve metrics.",
            show_default="127.0.0.1:6066",
        ),
    ] = None,
    indicators: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A list of bad addresses, networks and domains; may be repeated."),
    ] = None,
    home: Home = None,
    sensitivity: Sensitivity = None,
    profile: Profile = None,
    window: Window = None,
    input_format: Format = None,
    timezone: Timezone = None,
    config: Config = None,
) -> None:
    """Score flow logs and list the incidents in them."""
    process.prepare()
    process.compile_ahead()

    settings = scoring_settings(config, home, sensitivity, profile, window, input_format, timezone)
    settings.indicators.files += indicators or []

    if settings.feed.notify:
        from detector.feed import notifier

        notifier.check(settings.feed)

    from detector.files.pipes import Pipes
    from detector.files.progress import progress_bar
    from detector.files.run import Outputs, detect_files

    outputs = Outputs(_write_report, events, incidents, rejected, report)
    if follow:
        _follow(paths, settings, outputs, state, metrics, config, {"--dry-run": dry_run, "--flush": flush})
        return
    if metrics:
        raise UserError("--metrics needs --follow")
    pipes = Pipes()
    with progress_bar(outputs.on_terminal) as start, stoppable(pipes.stop, lambda: pipes.is_open):
        done = detect_files(
            paths,
            settings,
            outputs,
            state=state,
            dry_run=dry_run,
            flush=flush,
            config=config,
            start=start,
            pipes=pipes,
        )
    if state and dry_run:
        done.account.notes.append(f"This was a dry run: the state in {state} is unchanged.")
    if pipes.stopped_by:
        done.account.notes.append("The run was stopped before its input ended. All that was read is kept.")
    _print_run(done, outputs, stateful=state is not None)
    if done.has_lost_notices:
        raise UserError("a receiver has not had its notices; the summary says why")
    if pipes.stopped_by:
        raise typer.Exit(128 + pipes.stopped_by)


def _follow(
    paths: list[Path],
    settings: "Settings",
    outputs: "Outputs",
    state: Path | None,
    metrics: str | None,
    config: Path | None,
    flags: dict[str, bool],
) -> None:
    import threading

    from detector.files.follow.run import follow_files
    from detector.logs import setup_logging

    if clash := [flag for flag, given in (flags | {"--report": bool(outputs.report)}).items() if given]:
        raise UserError(f"{clash[0]} is for a run that ends, and one with --follow does not")
    setup_logging()
    stopping = threading.Event()
    with stoppable(lambda _: stopping.set()):
        follow_files(paths, settings, outputs.given(), stopping, state, metrics, config)


@app.command()
def demo(
    report: Report = Path("rhowatch-report.html"), events: Events = None, incidents: Incidents = None
) -> None:
    """Find the attacks in a simulated office, and write a report."""
    process.prepare()
    process.compile_ahead()
    from detector.files.demo import run_demo
    from detector.files.progress import progress_bar
    from detector.files.run import Outputs

    outputs = Outputs(_write_report, events=events, incidents=incidents, report=report)
    with progress_bar(outputs.on_terminal) as start:
        done = run_demo(outputs, start)
    _print_run(done, outputs)


def _write_report(*arguments: Any) -> None:
    from detector.console.report import write_report  # only the runs that ask for one pay for its imports

    write_report(*arguments)


def _print_run(done: "Run", outputs: "Outputs", stateful: bool = False) -> None:
    from detector.files import summary

    out = summary.Printer(sys.stderr if outputs.on_stdout else sys.stdout)
    summary.print_account(out, done.account)
    summary.print_sensors(out, done.status)
    summary.print_learning(out, done.status.baseline)
    summary.print_review(out, done.status.baseline)
    summary.print_stories(out, done.incidents)
    summary.print_incidents(out, done.incidents, done.account, stateful)
    summary.print_unraised(out, done.status)
    summary.print_leads(out, done.hunt)
    if done.written:
        out.line()
        out.line(f"Wrote {', '.join(map(str, done.written))}")
