"""`rhowatch evaluate`."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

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

app = typer.Typer()


@app.command()
def evaluate(
    paths: Paths,
    splice: Annotated[bool, Option("--splice", help="Add attacks to the capture, and count those.")] = False,
    attack: Annotated[
        list[str] | None, Option(metavar="KIND", help="Splice only this kind; may be repeated.")
    ] = None,
    recording: Annotated[
        Path | None, Option(metavar="FILE", help="Splice a real controller's flows, from this capture.")
    ] = None,
    controller: Annotated[
        list[str] | None, Option(metavar="ADDRESS", help="Its address in the recording; may be repeated.")
    ] = None,
    seeds: Annotated[int, Option(min=1, max=1000, help="Each splices every kind twice.")] = 5,
    first_seed: Annotated[int, Option(min=0, max=2**32, help="Other seeds give other trials.")] = 0,
    baselines: Annotated[bool, Option("--baselines", help="Compare with other detectors.")] = False,
    benign: Annotated[
        list[str] | None, Option(metavar="LABEL", help="A label that is no attack; may be repeated.")
    ] = None,
    details: Annotated[
        Path | None, Option(metavar="FILE", help="One JSON line for each episode or trial, or -.")
    ] = None,
    home: Home = None,
    sensitivity: Sensitivity = None,
    profile: Profile = None,
    window: Window = None,
    input_format: Format = None,
    timezone: Timezone = None,
    config: Config = None,
) -> None:
    """Measure how well attacks are found: labelled ones, or ones spliced into any capture."""
    from detector.files.outputs import PendingOutput, check_outputs, is_stdout
    from detector.study.evaluation.capture import calls_to, read_capture
    from detector.study.evaluation.command import evaluate_labels, evaluate_splices
    from detector.study.evaluation.rivals import require_baselines
    from detector.study.simulator.shapes import kind_named
    from stream_features.errors import UserError
    from stream_features.formats import ReadOptions, find_inputs

    settings = scoring_settings(config, home, sensitivity, profile, window, input_format, timezone)
    kinds = tuple(dict.fromkeys(map(kind_named, attack or ())))
    if bool(recording) != bool(controller) or ("controller" in kinds and not recording):
        raise UserError("to splice a real controller, give both --recording FILE and --controller ADDRESS")
    if baselines:
        require_baselines()
    options = settings.input.options()
    inputs = find_inputs(paths, options)
    # The settings describe the user's own sensor, not the recording's.
    recorded = find_inputs([recording], ReadOptions()) if recording else []
    read = [*paths, *(source.path for source in (*inputs, *recorded)), config, settings.detection.assets]
    check_outputs({"--details": details} if details else {}, filter(None, read))
    say = partial(typer.echo, err=bool(details and is_stdout(details)))

    with PendingOutput(details) if details else nullcontext() as draft:
        calls = calls_to(controller, read_capture(recorded, ReadOptions())) if controller else None
        capture = read_capture(inputs, options, benign or ())
        for note in capture.notes:
            say(f"Note: {note}")
        common = capture.batches, settings.detection, baselines, say
        if splice or attack or recording:
            chosen = range(first_seed, first_seed + seeds)
            found = evaluate_splices(*common, seeds=chosen, kinds=kinds, controller=calls)
        else:
            found = evaluate_labels(*common)
        if draft:
            draft.write(found.write_ndjson().encode())
            draft.publish()
