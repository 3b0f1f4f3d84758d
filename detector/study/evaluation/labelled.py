"""Quality on a capture whose attack flows carry a label."""

from dataclasses import dataclass

import polars as pl

from detector.study.evaluation.alarms import GRACE, spell
from detector.study.evaluation.ranking import roc_auc_and_precision
from detector.study.evaluation.rivals import OURS, Rivals
from detector.study.evaluation.run import SCORED, Run
from detector.study.simulator.columns import HOUR
from stream_features.flows import SECOND

_LABELLED = pl.col("label").is_not_null()


@dataclass(frozen=True)
class Quality:
    detector: str
    episodes: pl.DataFrame
    """label, begin, end, flows, hosts, hosts_found, and `delay` in seconds, null where it was missed."""
    false_alarms: pl.DataFrame
    false_rate: float | None
    """False alarms on home hosts, for each 100 home hosts and day."""
    auc: float | None
    average_precision: float | None

    @property
    def found(self) -> int:
        return self.episodes["delay"].count()


def qualities(run: Run, rivals: Rivals | None = None) -> list[Quality]:
    """Ours, then each baseline's at the tuning that finds most."""
    judge = _Judge(run)
    judged = [judge.quality(OURS, run.alarms, run.flows.filter(SCORED))]
    if rivals:
        for name, scored in rivals.clean.items():
            best = max((tuning.alarms(scored) for tuning in rivals.tunings[name]), key=judge.merit)
            judged.append(judge.quality(name, best, scored))
    return judged


class _Judge:
    """An episode is the flows of one label with no pause over an hour, whichever hosts send them."""

    def __init__(self, run: Run) -> None:
        self._host_days = run.hosts.filter("home").height * run.days
        attacks = run.flows.filter(_LABELLED).with_columns(spell(HOUR * SECOND, "label"))
        self._parts = attacks.group_by("label", "spell", "host").agg(
            begin=pl.col("start").min(), end=pl.col("start").max(), flows=pl.len(), scored=SCORED.any()
        )

    def quality(self, detector: str, alarms: pl.DataFrame, scored: pl.DataFrame) -> Quality:
        false = self._false(alarms)
        rate = 100 * false.filter("home").height / self._host_days if self._host_days else None
        ranking = roc_auc_and_precision(scored["score"].to_numpy(), scored["label"].is_not_null().to_numpy())
        return Quality(detector, self._episodes(alarms), false, rate, *(ranking or (None, None)))

    def merit(self, alarms: pl.DataFrame) -> tuple[int, int]:
        return self._episodes(alarms)["delay"].count(), -self._false(alarms).height

    def _episodes(self, alarms: pl.DataFrame) -> pl.DataFrame:
        raised = self._true(alarms).group_by("label", "spell", "host").agg(pl.col("opened").min())
        return (
            self._parts.join(raised, on=["label", "spell", "host"], how="left")
            .group_by("label", "spell")
            .agg(
                pl.col("begin").min(),
                pl.col("end").max(),
                pl.col("flows").sum(),
                pl.col("scored").any(),
                hosts=pl.len(),
                hosts_found=pl.col("opened").count(),
                delay=((pl.col("opened").min() - pl.col("begin").min()) / SECOND).clip(0),
            )
            .drop("spell")
            .sort("begin", "label")
        )

    def _true(self, alarms: pl.DataFrame) -> pl.DataFrame:
        overlap = pl.col("opened") <= pl.col("end") + GRACE, pl.col("until") >= pl.col("begin")
        return self._parts.join(alarms, on="host").filter(*overlap)

    def _false(self, alarms: pl.DataFrame) -> pl.DataFrame:
        return alarms.join(self._true(alarms), on=["host", "opened"], how="anti", maintain_order="left")
