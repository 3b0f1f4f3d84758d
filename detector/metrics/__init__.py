"""What a worker, or a run that follows, tells Prometheus.

Every call is for a batch. No label takes text from a flow but the names of sensors, of which there are at
most 256.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Literal

import numpy as np
import polars as pl
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from detector.metrics.held import Held
from detector.metrics.incidents import IncidentCounts
from detector.records.incident import Change
from detector.records.indicators import SourceStatus
from detector.records.status import BaselineStatus, Counters, EngineStatus
from stream_features.formats import REASONS, SKIPS

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4

Stage = Literal["decode", "route", "score", "commit", "reference", "checkpoint", "restore", "end_to_end"]
Delivery = Literal["delivered", "failed", "refused", "stale"]

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)
_RHO = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, np.inf)


class Metrics:
    """Report a batch once it is committed, and never one that is replayed after a restore."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._density, self._held = _Density(), Held()
        self.registry.register(self._density)
        self.registry.register(self._held)

        def add(kind: Any, name: str, meaning: str, *labels: str, **options: Any) -> Any:
            return kind(f"rhowatch_{name}", meaning, labels, registry=self.registry, **options)

        self._records = add(Counter, "records", "Input records, by what became of them.", "outcome")
        self._skipped = add(Counter, "skipped", "Records that are not flows.", "reason")
        self._rejected = add(Counter, "rejected", "Records that could not be used.", "reason")
        self._events = add(Counter, "events", "Flows that reached a shard, those while learning included.")
        self._scored = add(Counter, "scored", "Flows that were given a density.")
        self._flagged = add(Counter, "flagged", "Flows with a density below MinPts.")
        self._named = add(Counter, "named", "Flows whose peer has a name.")
        self._history = add(Counter, "history_writes", "Times that hourly totals were added to the history.")
        self._incidents = IncidentCounts(self.registry)
        self._seconds = add(Histogram, "stage_seconds", "Time for one batch.", "stage", buckets=_SECONDS)
        self._checkpoints = add(Counter, "checkpoints", "Snapshots of a shard that were committed.")
        self._checkpoint_bytes = add(Counter, "checkpoint_bytes", "Size of those snapshots.")
        self._recoveries = add(Counter, "recoveries", "Times that memory was discarded and restored.")
        self._deliveries = add(Counter, "deliveries", "Notices to receivers.", "receiver", "outcome")
        self._waiting = add(Gauge, "delivery_wait_seconds", "How long a receiver has failed.", "receiver")

        # A series that is born above zero hides its first rise from rate().
        self.routed(0, dict.fromkeys(SKIPS, 0), dict.fromkeys(REASONS, 0))

    def render(self) -> bytes:
        """The body of /metrics, of type CONTENT_TYPE."""
        return generate_latest(self.registry)

    def routed(self, flows: int, skipped: Mapping[str, int], rejected: Mapping[str, int]) -> None:
        """A batch of input: the flows passed on to shards, and the other records by reason."""
        self._records.labels("flow").inc(flows)
        for outcome, counter, reasons in (
            ("skipped", self._skipped, skipped),
            ("rejected", self._rejected, rejected),
        ):
            self._records.labels(outcome).inc(sum(reasons.values()))
            for reason, records in reasons.items():
                counter.labels(reason).inc(records)

    def scored(self, events: pl.DataFrame, changes: Iterable[Change] = ()) -> None:
        """A shard's output: all its events, of which only `rho`, `anomaly` and `peer_name` are read."""
        column = events["rho"]
        rho = (column.drop_nulls() if column.has_nulls() else column).to_numpy()
        self._events.inc(events.height)
        self._scored.inc(len(rho))
        self._flagged.inc(events["anomaly"].sum())
        self._named.inc(events["peer_name"].count())
        self._density.observe(rho)
        self.changed(changes)

    def changed(self, changes: Iterable[Change]) -> None:
        self._incidents.count(changes)

    def shard(self, number: int, counters: Counters) -> None:
        self._held.shards[number] = counters

    def baseline(self, status: BaselineStatus) -> None:
        self._held.baseline = status

    def input(self, status: EngineStatus) -> None:
        """The sensors and the waiting flows, from the worker that holds shard 0."""
        self._held.input = status

    def indicators(self, sources: list[SourceStatus]) -> None:
        """From the worker that routes."""
        self._held.sources = sources

    def lag(self, shard: int | None, messages: int) -> None:
        """Messages that wait for a shard, or with None for the router."""
        self._held.lags[shard] = messages

    def release(self, shard: int | None) -> None:
        """This worker no longer holds the shard, or with None the router."""
        self._held.lags.pop(shard, None)
        if shard is not None:
            self._held.shards.pop(shard, None)
        if shard == 0:
            self._held.input = None

    def following(self, **gauges: float) -> None:
        """From `detect --follow`: any of `held.FOLLOWING`."""
        self._held.following.update(gauges)

    def totalled(self) -> None:
        self._history.inc()

    def latency(self, stage: Stage, seconds: float) -> None:
        self._seconds.labels(stage).observe(max(seconds, 0))

    def timed(self, stage: Stage) -> AbstractContextManager[Any]:
        return self._seconds.labels(stage).time()

    def checkpointed(self, size: int) -> None:
        self._checkpoints.inc()
        self._checkpoint_bytes.inc(size)

    def recovered(self) -> None:
        self._recoveries.inc()

    def delivery(self, receiver: str, outcome: Delivery, notices: int = 1) -> None:
        self._deliveries.labels(receiver, outcome).inc(notices)

    def delivered(self, receiver: str, outcome: Delivery) -> int:
        labels = {"receiver": receiver, "outcome": outcome}
        return int(self.registry.get_sample_value("rhowatch_deliveries_total", labels) or 0)

    def delivery_wait(self, receiver: str, seconds: float) -> None:
        self._waiting.labels(receiver).set(seconds)


class _Density(Collector):
    """A histogram that takes an array at a time, which prometheus_client's cannot."""

    def __init__(self) -> None:
        self._counts = np.zeros(len(_RHO), np.int64)
        self._sum = 0

    def observe(self, rho: np.ndarray) -> None:
        self._counts += np.bincount(np.searchsorted(_RHO, rho), minlength=len(_RHO))
        self._sum += int(rho.sum(dtype=np.int64))

    def collect(self) -> Iterator[Metric]:
        buckets = list(zip(map(floatToGoString, _RHO), self._counts.cumsum().tolist(), strict=True))
        yield HistogramMetricFamily("rhowatch_rho", "Density of scored flows.", buckets, self._sum)
