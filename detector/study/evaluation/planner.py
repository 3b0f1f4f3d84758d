"""Who is attacked, when and how."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.random import Generator

from detector.study.evaluation.alarms import GRACE, HOST
from detector.study.evaluation.run import Run
from detector.study.simulator import LOUD_KINDS, SLOW_KINDS, STANDARD_KINDS, Attack
from detector.study.simulator.attacks import own_servers
from detector.study.simulator.columns import MINUTE, UDP, moment_at
from detector.study.simulator.office import RARE_NETWORKS
from detector.study.simulator.shapes import SHAPES
from stream_features.errors import UserError
from stream_features.flows import SECOND

_FEWEST_FLOWS = 50  # of a victim, where the capture has such hosts
_MOST_CLIENTS = 2  # of a host that is taken for a workstation
_SETTLING = 5 * MINUTE * SECOND  # after learning
_LOUD_ROOM = 30 * MINUTE * SECOND
_ALWAYS_KNOWN = ("label", "site")


class Planner:
    """Chooses victims, times and shapes by the seed. It never looks at what a detector found."""

    def __init__(
        self, batches: Sequence[pl.DataFrame], clean: Run, recordings: Mapping[str, pl.DataFrame]
    ) -> None:
        self._recordings = recordings
        self._begin, self._end = clean.learned_at + _SETTLING, clean.minutes[-1] + MINUTE * SECOND
        if self._begin + _SETTLING > self._end:
            raise UserError("to splice attacks, a capture must go on for ten minutes after learning ends")
        self._minutes = clean.minutes.filter(clean.minutes >= self._begin).to_numpy()
        home = clean.innocent.filter("home")
        if home.is_empty():
            raise UserError("no home host without labelled flows to splice attacks onto: is --home right?")
        active = home.filter(pl.col("flows") >= _FEWEST_FLOWS)
        self._at_once = max(1, min(active.height, home.height // 10, RARE_NETWORKS))
        self._capture = capture = pl.concat(batches, rechunk=False)
        self._home = clean.hosts.filter("home")["host"].implode()
        self._unknown = [
            column.name
            for column in capture
            if column.null_count() == capture.height and column.name not in _ALWAYS_KNOWN
        ]
        resolver = pl.col("peer").filter(pl.col("proto").eq(UDP), pl.col("port").eq(53)).mode().min()
        self._victims = (
            capture.filter(HOST.is_in((active if active.height else home)["host"].implode()))
            .group_by("site", "host")
            .agg(resolver=resolver)
            .sort("site", "host")
        )

    def usual_kinds(self) -> tuple[str, ...]:
        """The standard kinds, and the slow ones that the capture is long enough for."""
        return STANDARD_KINDS + tuple(kind for kind in SLOW_KINDS if _room(kind) <= self._end - self._begin)

    def runs(self, seed: int, kinds: Sequence[str], each: int) -> Iterator[list[Attack]]:
        """The attacks of each run. No more than a tenth of the home hosts are victims at once."""
        rng, wanted = np.random.default_rng(seed), list(kinds) * each
        for first in range(0, len(wanted), self._at_once):
            now = wanted[first : first + self._at_once]
            victims = self._victims[rng.choice(self._victims.height, len(now), replace=False)]
            yield [
                self._attack(kind, victim, number, rng)
                for number, (kind, victim) in enumerate(zip(now, victims.rows(named=True), strict=True))
            ]

    def flows(self, attack: Attack, seed: int) -> pl.DataFrame:
        """As the capture's sensor would have seen them: only its fields, and only while it ran."""
        flows = attack.flows(seed).filter(pl.col("start") < self._end)
        flows = flows.with_columns(
            pl.col("duration").clip(upper_bound=self._end - pl.col("start")),
            host_is_home=True,
            peer_is_home=pl.when(pl.col("peer").is_in(self._home)).then(True),
        )
        return flows.with_columns(pl.lit(None, flows.schema[name]).alias(name) for name in self._unknown)

    def _attack(self, kind: str, victim: dict, number: int, rng: Generator) -> Attack:
        roomy = self._minutes[self._minutes <= max(self._end - _room(kind), self._minutes[0])]
        start = moment_at(rng.choice(roomy) + rng.integers(MINUTE * SECOND))
        attack = replace(Attack.varied(kind, victim["host"], start, rng), site=victim["site"])
        if kind in self._recordings:
            taken = _stretch(self._recordings[kind], _room(kind), rng)
            attack = replace(attack, pace=1, size=1, recording=taken)
        if kind == "dns_tunnel":
            return replace(attack, peer=victim["resolver"])
        return replace(attack, peers=self._peers(attack, number, rng))

    def _peers(self, attack: Attack, number: int, rng: Generator) -> tuple[str, ...]:
        """Where there are none to choose from, the attack makes up its own."""
        shape = SHAPES[attack.kind]
        if shape.peers == "own server":
            # A network for each victim: one that several hosts used would no longer be rare.
            count = 1 if attack.recording is None else attack.recording["peer"].n_unique()
            return own_servers(number, attack.host, count)
        if shape.peers not in ("home server", "workstations"):
            return ()
        others = self._clients.filter(
            pl.col("site").eq_missing(pl.lit(attack.site, pl.String)),
            pl.col("host") != attack.host,
            pl.col("host").str.contains(":") == (":" in attack.host),
        )
        if shape.peers == "home server":
            return tuple(others.top_k(1, by=[pl.col("clients").list.len(), "host"])["host"])
        strangers = others.filter(
            pl.col("clients").list.len() <= _MOST_CLIENTS, ~pl.col("clients").list.contains(attack.host)
        )["host"]
        chosen = rng.permutation(len(strangers))[: shape.flows]
        return tuple(strangers.gather(chosen)) if len(chosen) == shape.flows else ()

    @cached_property
    def _clients(self) -> pl.DataFrame:
        """Each home host, with the home hosts that began a flow to it."""
        links = self._capture.filter(HOST.is_in(self._home)).select("site", "host", "peer").unique()
        clients = links.group_by("site", pl.col("peer")).agg(clients="host").rename({"peer": "host"})
        return (
            links.select("site", "host")
            .unique()
            .join(clients, on=["site", "host"], how="left", nulls_equal=True)
            .with_columns(pl.col("clients").fill_null([]))
            .sort("site", "host")
        )


def _room(kind: str) -> int:
    """What is left for an attack before the capture ends, and taken from a recording."""
    return _LOUD_ROOM if kind in LOUD_KINDS else round(SHAPES[kind].length * SECOND) + GRACE


def _stretch(recording: pl.DataFrame, length: int, rng: Generator) -> pl.DataFrame:
    starts = recording["start"].to_numpy()
    first = rng.choice(starts[starts <= max(starts.max() - length, starts.min())])
    return recording.filter(pl.col("start").is_between(first, first + length))
