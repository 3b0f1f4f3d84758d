"""What `rhowatch evaluate` does. Each evaluation says its findings as they come, and returns the details."""

from collections.abc import Callable, Sequence

import polars as pl

from detector.config.detection import DetectionSettings
from detector.study.evaluation import report
from detector.study.evaluation.labelled import qualities
from detector.study.evaluation.rivals import Rivals
from detector.study.evaluation.run import score
from detector.study.evaluation.splice import Splicer, at_best_tunings

Say = Callable[[str], object]


def evaluate_labels(
    batches: Sequence[pl.DataFrame], detection: DetectionSettings, baselines: bool, say: Say
) -> pl.DataFrame:
    run = score(batches, detection, points=baselines)
    say(report.describe_run(run))
    labelled = run.hosts["labelled"].sum() > 0
    judged = qualities(run, Rivals(run, batches, detection) if baselines and labelled else None)
    say(report.quality_table(judged))
    if labelled:
        say(report.label_table(judged[0]))
    else:
        say(
            "No flow is labelled as an attack, so every incident counts as false. --splice measures recall.\n"
        )
    episodes = pl.concat(
        one.episodes.select(pl.lit(one.detector).alias("detector"), pl.all()) for one in judged
    )
    return episodes.with_columns(_as_time("begin"), _as_time("end"))


def evaluate_splices(
    batches: Sequence[pl.DataFrame],
    detection: DetectionSettings,
    baselines: bool,
    say: Say,
    *,
    seeds: range,
    kinds: Sequence[str],
    controller: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """With no `kinds`: the controller if there is one, else the usual kinds that there is room for."""
    recordings = {} if controller is None else {"controller": controller}
    splicer = Splicer(batches, detection, baselines=baselines, recordings=recordings)
    kinds = tuple(dict.fromkeys((*kinds, *recordings))) or splicer.planner.usual_kinds()
    say(report.describe_run(splicer.clean))
    trials = pl.concat(splicer.trials(seed, kinds) for seed in seeds)
    say(report.splice_table(trials))
    if baselines:
        say("Found, with as many hosts falsely accused:\n")
        say(report.rivals_table(trials))
    return at_best_tunings(trials).with_columns(_as_time("start"))


def _as_time(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.Datetime("us", "UTC"))
