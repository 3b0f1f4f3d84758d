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

if TYPE_CHECKING:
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

    settings = scoring_settings(config, home, sensitivity, profile, window, input_format, timezone)
    settings.indicators.files += indicators or []

    from detector.files.progress import progress_bar
    from detector.files.run import Outputs, detect_files

    outputs = Outputs(_write_report, events, incidents, rejected, report)
    with progress_bar(outputs.on_terminal) as start:
        done = detect_files(
            paths, settings, outputs, state=state, dry_run=dry_run, flush=flush, config=config, start=start
        )
    if state and dry_run:
        done.account.notes.append(f"This was a dry run: the state in {state} is unchanged.")
    _print_run(done, outputs, stateful=state is not None)


@app.command()
def demo(
    report: Report = Path("rhowatch-report.html"), events: Events = None, incidents: Incidents = None
) -> None:
    """Find the attacks in a simulated office, and write a report."""
    process.prepare()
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
    summary.print_incidents(out, done.incidents, done.account, stateful)
    summary.print_unraised(out, done.status)
    summary.print_leads(out, done.hunt)
    if done.written:
        out.line()
        out.line(f"Wrote {', '.join(map(str, done.written))}")
