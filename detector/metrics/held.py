"""What a worker holds now, as series that leave with it."""

from collections.abc import Iterator
from operator import attrgetter
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from detector.records.incident import Severity
from detector.records.indicators import SourceStatus
from detector.records.status import BaselineStatus, Counters, EngineStatus

FOLLOWING = {
    "unread_bytes": "Of the files that are followed.",
    "unreadable_files": "Files or folders that are followed, and cannot be read.",
    "blocked_seconds": "How long the state or an output could not be written.",
    "unsaved_seconds": "How long a snapshot or the history could not be written.",
    "history_bytes": "Size of the history's files.",
    "history_seconds": "The period that the history covers.",
}


class Held(Collector):
    """What the worker holds now. These series leave with a shard, so sums over workers stay true."""

    def __init__(self) -> None:
        self.shards: dict[int, Counters] = {}
        self.lags: dict[int | None, int] = {}
        self.baseline: BaselineStatus | None = None
        self.input: EngineStatus | None = None
        self.sources: list[SourceStatus] = []
        self.following: dict[str, float] = {}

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
        for name, value in list(self.following.items()):
            yield GaugeMetricFamily(f"rhowatch_{name}", FOLLOWING[name], value)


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
