"""What a worker tells Prometheus. Every call is for a batch, and no label takes text from a flow
but the names of sensors, of which there are at most 256.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any, Literal, get_args

import numpy as np
import polars as pl
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from detector.records.incident import Change, Severity, Status
from detector.records.indicators import SourceStatus
from detector.records.status import BaselineStatus, Counters, EngineStatus
from stream_features.formats import REASONS, SKIPS

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4

Stage = Literal["decode", "route", "score", "commit", "reference", "checkpoint", "restore", "end_to_end"]
Delivery = Literal["delivered", "failed", "refused", "stale"]

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)
_RHO = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, np.inf)
_FOLLOWING = {
    "unread_bytes": "Of the files that are followed.",
    "unreadable_files": "Files or folders that are followed, and cannot be read.",
    "blocked_seconds": "How long the state or an output could not be written.",
}


class Metrics:
    """Report a batch once it is committed, and never one that is replayed after a restore."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._density, self._held = _Density(), _Held()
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
        self._changes = add(Counter, "incident_changes", "Records on the SOC feed.", "status", "severity")
        self._seconds = add(Histogram, "stage_seconds", "Time for one batch.", "stage", buckets=_SECONDS)
        self._checkpoints = add(Counter, "checkpoints", "Snapshots of a shard that were committed.")
        self._checkpoint_bytes = add(Counter, "checkpoint_bytes", "Size of those snapshots.")
        self._recoveries = add(Counter, "recoveries", "Times that memory was discarded and restored.")
        self._deliveries = add(Counter, "deliveries", "Notices to receivers.", "receiver", "outcome")
        self._waiting = add(Gauge, "delivery_wait_seconds", "How long a receiver has failed.", "receiver")

        # A series that is born above zero hides its first rise from rate().
        self.routed(0, dict.fromkeys(SKIPS, 0), dict.fromkeys(REASONS, 0))
        for status in get_args(Status):
            for severity in get_args(Severity):
                self._changes.labels(status, severity)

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
        """A shard's output: all its events, of which only `rho` and `anomaly` are read."""
        column = events["rho"]
        rho = (column.drop_nulls() if column.has_nulls() else column).to_numpy()
        self._events.inc(events.height)
        self._scored.inc(len(rho))
        self._flagged.inc(events["anomaly"].sum())
        self._density.observe(rho)
        self.changed(changes)

    def changed(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if change.announce:
                self._changes.labels(change.incident.status, change.incident.severity).inc()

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

    def following(self, unread_bytes: int, unreadable_files: int, blocked_seconds: float) -> None:
        """From `detect --follow`."""
        self._held.following = unread_bytes, unreadable_files, blocked_seconds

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


class _Held(Collector):
    """What the worker holds now. These series leave with a shard, so sums over workers stay true."""

    def __init__(self) -> None:
        self.shards: dict[int, Counters] = {}
        self.lags: dict[int | None, int] = {}
        self.baseline: BaselineStatus | None = None
        self.input: EngineStatus | None = None
        self.sources: list[SourceStatus] = []
        self.following: tuple[float, ...] = ()

    def collect(self) -> Iterator[Metric]:
        lag = GaugeMetricFamily("rhowatch_lag_messages", "Messages not yet read.", labels=["stage", "shard"])
        for shard, messages in list(self.lags.items()):
            lag.add_metric(["route", ""] if shard is None else ["score", str(shard)], messages)
        yield lag
        yield from _source_metrics(self.sources)
        yield from _shard_metrics(dict(self.shards))
        if self.baseline and self.shards:
            yield from _baseline_metrics(self.baseline)
        if status := self.input:
            yield from _input_metrics(status)
        for (name, meaning), value in zip(_FOLLOWING.items(), self.following, strict=False):
            yield GaugeMetricFamily(f"rhowatch_{name}", meaning, value)


def _source_metrics(sources: list[SourceStatus]) -> Iterator[Metric]:
    for name, meaning, value in (
        ("indicators", "Indicators in use.", attrgetter("indicators")),
        ("indicator_source_failing", "1 while its last reading has failed.", lambda s: bool(s.problem)),
        ("indicator_source_read_seconds", "Its last good reading, since 1970.", attrgetter("loaded")),
    ):
        family = GaugeMetricFamily(f"rhowatch_{name}", meaning, labels=["source"])
        for label, source in {source.name: source for source in sources}.items():
            family.add_metric([label], value(source))
        yield family


def _input_metrics(status: EngineStatus) -> Iterator[Metric]:
    yield GaugeMetricFamily("rhowatch_waiting_flows", "Flows that wait for more records.", status.waiting)
    # A sensor may be named "unnamed", and Prometheus refuses a scrape that has a series twice.
    sensors = {sensor.label: sensor for sensor in status.sensors}
    for kind, name, meaning, value in (
        (CounterMetricFamily, "records", "Its records.", attrgetter("records")),
        (
            GaugeMetricFamily,
            "last_flow_seconds",
            "Its last start, since 1970.",
            lambda s: s.last_flow.timestamp(),
        ),
        (GaugeMetricFamily, "silent_seconds", "Others' traffic since its last record.", attrgetter("silent")),
        (GaugeMetricFamily, "offset_seconds", "How far its clock is ahead.", attrgetter("offset")),
        (GaugeMetricFamily, "sampling", "It sees one packet in this many.", attrgetter("sampling")),
    ):
        family = kind(f"rhowatch_sensor_{name}", meaning, labels=["sensor"])
        for label, sensor in sensors.items():
            family.add_metric([label], value(sensor))
        yield family


def _shard_metrics(shards: dict[int, Counters]) -> Iterator[Metric]:
    hosts = GaugeMetricFamily("rhowatch_hosts", "Hosts held.", labels=["shard"])
    evicted = CounterMetricFamily("rhowatch_evicted", "Hosts dropped to make room.", labels=["shard"])
    late = CounterMetricFamily("rhowatch_late", "Flows older than their window.", labels=["shard"])
    unraised = GaugeMetricFamily("rhowatch_unraised", "Hosts that wait for an incident.", labels=["shard"])
    incidents = GaugeMetricFamily("rhowatch_open_incidents", "Incidents open.", labels=["shard", "severity"])
    for number, counters in shards.items():
        shard = str(number)
        hosts.add_metric([shard], counters.hosts)
        evicted.add_metric([shard], counters.evicted)
        late.add_metric([shard], counters.late)
        unraised.add_metric([shard], counters.unraised)
        for severity in get_args(Severity):
            incidents.add_metric([shard, severity], counters.open_incidents.get(severity, 0))
    yield from (hosts, evicted, late, unraised, incidents)


def _baseline_metrics(status: BaselineStatus) -> Iterator[Metric]:
    for name, meaning, value in (
        ("epsilon", "The radius within which reference points are counted.", status.epsilon),
        ("min_pts", "The density below which a flow is flagged.", status.min_pts),
        ("learning_progress", "From 0 to 1, at which scoring starts.", status.progress),
        ("flag_rate", "Recent share of flows flagged, with hosts weighted equally.", status.flag_rate),
        ("flag_rate_target", "The flag rate that epsilon aims for.", status.target_flag_rate),
        ("reference_age_seconds", "Traffic seen since the reference was built.", status.age),
        ("reference_frozen", "1 while the reference is frozen.", status.frozen),
    ):
        if value is not None:
            yield GaugeMetricFamily(f"rhowatch_{name}", meaning, float(value))
    points = GaugeMetricFamily("rhowatch_reference_points", "Size of a reference.", labels=["view", "side"])
    for reference in status.references:
        points.add_metric([reference.view, "home" if reference.home else "outside"], reference.size)
    yield points
