"""`rhowatch reference`: what was learned, for a state folder and a Kafka service alike."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from detector.cli import process
from detector.cli.options import Brokers, Config
from stream_features.errors import UserError

if TYPE_CHECKING:
    from detector.files.baseline import FolderBaseline
    from detector.kafka.tools.reference import KafkaBaseline

app = typer.Typer()
reference = typer.Typer(help="Show, export, import, freeze or reset what was learned.", no_args_is_help=True)
app.add_typer(reference, name="reference")

State = Annotated[Path | None, Option(metavar="DIR", help="The state folder of `detect`, in place of Kafka.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask on a terminal.")]


@reference.command()
def show(
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole status as JSON.")] = False,
) -> None:
    """Show learning progress, the reference and the review list."""
    import msgspec

    status = learned_at(state, brokers, config).status()
    if as_json:
        typer.echo(msgspec.json.encode(status))
    else:
        from detector.files.summary import Printer, print_reference

        print_reference(Printer(sys.stdout), status)


@reference.command()
def export(file: Path, state: State = None, brokers: Brokers = None, config: Config = None) -> None:
    """Write the reference, the ceilings and the habits to a file."""
    from detector.files.outputs import PendingOutput, check_outputs

    check_outputs({"the export": file}, filter(None, [config]), state)
    with PendingOutput(file) as draft:
        draft.write(learned_at(state, brokers, config).export())
        draft.publish()
    typer.echo(f"Wrote {file}", err=True)


@reference.command("import")
def import_(
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="Written by `reference export`.")],
    state: State = None,
    brokers: Brokers = None,
    config: Config = None,
    yes: Yes = False,
) -> None:
    """Replace what was learned with an export, to start warm."""
    baseline = learned_at(state, brokers, config)
    from detector.engine import describe_export

    exported = file.read_bytes()
    try:
        describe_export(exported)
    except UserError as error:
        raise UserError(f"cannot import {file}: {error}") from None
    _confirm(f"Replace all that was learned with {file}?", yes)
    _send(baseline, "import", exported)


@reference.command()
def freeze(state: State = None, brokers: Brokers = None, config: Config = None) -> None:
    """Stop learning; scoring goes on."""
    _send(learned_at(state, brokers, config), "freeze")


@reference.command()
def unfreeze(state: State = None, brokers: Brokers = None, config: Config = None) -> None:
    """Learn again."""
    _send(learned_at(state, brokers, config), "unfreeze")


@reference.command()
def reset(state: State = None, brokers: Brokers = None, config: Config = None, yes: Yes = False) -> None:
    """Forget what was learned, and learn anew."""
    baseline = learned_at(state, brokers, config)
    _confirm("Forget all that was learned? Nothing is scored until learning ends again.", yes)
    _send(baseline, "reset")


def learned_at(
    state: Path | None, brokers: str | None, config: Path | None
) -> "FolderBaseline | KafkaBaseline":
    process.prepare()
    from detector.config.source import source_settings
    from detector.files.baseline import FolderBaseline

    settings = source_settings(state, brokers, config)
    if state:
        return FolderBaseline(state, settings)
    from detector.kafka.tools.reference import KafkaBaseline

    return KafkaBaseline(settings)


def _confirm(question: str, yes: bool) -> None:
    if not yes and sys.stdin.isatty():
        typer.confirm(question, abort=True)


def _send(
    baseline: "FolderBaseline | KafkaBaseline",
    action: Literal["freeze", "unfreeze", "reset", "import"],
    exported: bytes = b"",
) -> None:
    from datetime import UTC, datetime
    from uuid import uuid4

    from detector.records.commands import Rebase

    typer.echo(baseline.send(Rebase(id=uuid4().hex, at=datetime.now(UTC), action=action, exported=exported)))
