"""`rhowatch table` and `rhowatch reproduce`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from rich.console import Console

app = typer.Typer()

_ROWS, _RULE, _FILE = "Columns and rows", "The rule", "How the file is written (found out if not given)"


@app.command()
def table(
    file: Annotated[Path, Argument(help="CSV or Parquet, or - for standard input.", show_default=False)],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Each row with its results: .csv, .parquet or -.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="The paper's figures.")] = None,
    umap: Annotated[bool, Option("--umap", help="Add UMAP to the report; slow.")] = False,
    show_sweep: Annotated[
        bool, Option("--sweep", help="Show how flags vary with epsilon and MinPts.")
    ] = False,
    columns: Annotated[
        list[str] | None, Option(metavar="A,B,...", help="Measure only these.", rich_help_panel=_ROWS)
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="A,B,...", help="Do not measure these.", rich_help_panel=_ROWS)
    ] = None,
    normal: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=VALUE", help="Fit on these rows only; may be repeated.", rich_help_panel=_ROWS
        ),
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="Break the summary down by it.", rich_help_panel=_ROWS)
    ] = None,
    epsilon: Annotated[
        float | None, Option(help="The radius. Else by the paper's rule.", rich_help_panel=_RULE)
    ] = None,
    min_pts: Annotated[
        int | None, Option(help="Fewer within the radius is a flag. Else 5 to 50.", rich_help_panel=_RULE)
    ] = None,
    false_alarm_rate: Annotated[
        float | None, Option(help="Aim to flag this share of normal rows, as 0.01.", rich_help_panel=_RULE)
    ] = None,
    scale: Annotated[bool, Option(help="Give each column unit variance.", rich_help_panel=_RULE)] = True,
    index: Annotated[
        Literal["exact", "pynndescent"], Option(help="pynndescent is for wide tables.", rich_help_panel=_RULE)
    ] = "exact",
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="For every sample.", rich_help_panel=_RULE)] = 0,
    separator: Annotated[str | None, Option(help="One character, or \\t.", rich_help_panel=_FILE)] = None,
    decimal: Annotated[
        str | None, Option(metavar=".|,", help="The decimal mark.", rich_help_panel=_FILE)
    ] = None,
    header: Annotated[
        bool | None, Option(help="Whether a line names the columns.", rich_help_panel=_FILE)
    ] = None,
) -> None:
    """Run the paper's density rule on any numeric table."""
    from detector.files.outputs import PendingOutput, check_outputs, is_stdout
    from detector.study.table import summary, writing
    from detector.study.table.model import Rule
    from detector.study.table.reading import Dialect, read_table
    from detector.study.table.scoring import Choice, score_table
    from detector.study.table.sweep import sweep
    from stream_features.errors import UserError

    rule = Rule(epsilon, min_pts, false_alarm_rate, scale, index, seed)
    dialect = Dialect("\t" if separator == "\\t" else separator, decimal, header)
    encode = writing.to_parquet if out and writing.is_parquet(out) else writing.to_csv
    if umap and not report:
        raise UserError("--umap adds a figure to the report: give --report FILE.html too")
    if report:
        from detector.study.table.report import render_report
    outputs = {flag: path for flag, path in (("--out", out), ("--report", report)) if path}
    check_outputs(outputs, [file])

    with ExitStack() as stack:
        drafts = {flag: stack.enter_context(PendingOutput(path)) for flag, path in outputs.items()}
        choice = Choice(columns or [], ignore or [], normal or [], label)
        scored = score_table(read_table(file, dialect), choice, rule)
        swept = sweep(scored.model, scored.points) if report or show_sweep else None
        if report and swept:
            drafts["--report"].write(render_report(file.name, scored, swept, umap))
        if out:
            drafts["--out"].write(encode(scored.with_results()))
        for draft in drafts.values():
            draft.publish()

    console = _console(stderr=any(map(is_stdout, outputs.values())))
    for name, fact in summary.facts(scored).items():
        console.print(f"{name:<8} {fact}", soft_wrap=True)
    summary.print_sheets(console, summary.sheets(scored) + ([swept.sheet()] if swept and show_sweep else []))
    if scored.notes:
        console.print("", *scored.notes, sep="\n", soft_wrap=True)


@app.command()
def reproduce(
    unsw: Annotated[
        Path | None, Option(metavar="FILE", help="UNSW-NB15's training or testing table.")
    ] = None,
    adfa: Annotated[Path | None, Option(metavar="PATH", help="ADFA-LD, as a zip or a folder.")] = None,
    kyoto: Annotated[Path | None, Option(metavar="PATH", help="Kyoto 2006+: a day, or a folder.")] = None,
    seeds: Annotated[int, Option(min=1, help="How many samples of each data set.")] = 5,
) -> None:
    """Repeat the paper's experiments, beside Isolation Forest and LOF."""
    from detector.study.table import datasets
    from detector.study.table.experiments import compare, table_3
    from detector.study.table.summary import print_sheets

    loaders = ((datasets.load_unsw, unsw), (datasets.load_adfa, adfa), (datasets.load_kyoto, kyoto))
    loaded = [load(path) for load, path in loaders if path]
    console = _console(stderr=False)
    print_sheets(console, [table_3()])
    for data in loaded:
        print_sheets(console, compare(data, seeds))


def _console(stderr: bool) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else 200
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=width)
