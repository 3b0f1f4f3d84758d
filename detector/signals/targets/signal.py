"""The `flood` and `spray` reasons, from the router's reports."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.records.incident import SEVERITY_STARTS, SampleFlow
from detector.signals.base import Context, Signal, Stored
from detector.signals.batch import Batch
from detector.signals.finding import Finding, Host, sample_of
from detector.signals.sums import habits
from detector.signals.targets.attacks import ATTACK, take_reports
from detector.signals.targets.reports import REPORT
from detector.signals.targets.wording import Account
from stream_features.flows import A_TARGET
from stream_features.networks import address_text
from stream_features.services import split_service
from stream_features.table import new_table, row_bytes, size, used_rows

_MEDIUM = SEVERITY_STARTS[0]


class Targets(Signal):
    """It misses attacks from under a dozen sources, which the density rule tells by their source."""

    name = "targets"
    memory = 0.005
    sees = (A_TARGET,)

    def __init__(self, detection: DetectionSettings, shard: int, budget: int) -> None:
        super().__init__(detection, shard, budget)
        self._attacks = new_table(ATTACK, max(budget // row_bytes(ATTACK), 4))

    def stored(self) -> Stored:
        return {"attacks": self._attacks}

    def update(self, batch: Batch, rows: np.ndarray, context: Context) -> Iterable[tuple[int, Finding]]:
        reports = batch.records.view(REPORT)
        while len(rows):
            taken, place = take_reports(self._attacks, reports, rows)
            row, rows = int(rows[taken - 1]), rows[taken:]
            if place:
                self._attacks.rows["due"][place] = False
                for finding in self._findings(self._attacks.rows[place], context):
                    yield row, replace(finding, samples=[_sample(batch, row, reports[row])])

    def end_epoch(self, clock: int, held: np.ndarray, context: Context) -> tuple[Any, Iterable[Finding]]:
        if not size(self._attacks):
            return None, ()
        findings, attacks = list(self.current(context)), used_rows(self._attacks)
        attacks["due"] = False
        habits.drop(self._attacks, attacks["until"] <= clock)
        return None, findings

    def current(self, context: Context) -> Iterator[Finding]:
        attacks = used_rows(self._attacks)
        for row in np.flatnonzero(attacks["due"] & (attacks["key"] != 0)):
            yield from self._findings(attacks[row], context)

    def forget(self) -> None:
        """The habits are the router's."""

    def _findings(self, attack: np.void, context: Context) -> Iterator[Finding]:
        account, site = Account(attack), context.sites.get(int(attack["site"]))
        times = max(float(attack["pressure"]), 1.0)  # its limit
        finding = Finding(
            host=Host(int(attack["host"]), account.network.partition("/")[0], site, True, "target"),
            topic=int(attack["key"]),
            began=int(attack["began"]),
            weight=1 + math.log2(times) if account.is_spray else _MEDIUM * math.sqrt(times),
            until=int(attack["until"]),
            reasons=[account.reason()],
            first_seen=int(attack["first_seen"]),
            last_seen=int(attack["last_seen"]),
            flows=int(attack["flows"]),
            peers=account.peers(),
            ports=account.ports(),
        )
        yield finding
        if reason := account.let_in():
            own = replace(finding, topic=finding.topic ^ 1, weight=_MEDIUM, reasons=[reason], flows=0)
            yield replace(own, first_seen=own.last_seen)  # a story must not date it from the spray's start


def _sample(batch: Batch, row: int, report: np.void) -> SampleFlow:
    """The peer is the source, and `port` the target's, whichever way round the record had them."""
    return replace(
        sample_of(batch.flows.row(row, named=True)),
        peer=address_text(report["peer_hi"], report["peer_lo"]),
        port=split_service(int(report["service"]))[1],
        src_port=int(report["src_port"]) or None,
    )
