"""Floods and sprays laid over a campus, and traffic that must raise neither: `python -m benchmarks.targets`.

The captures are read from the folder that RHOWATCH_SAMPLES names. All runs use the default settings.
"""

import io
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.measure import Row, report
from benchmarks.quality import CAMPUS, Bench, _sample
from benchmarks.traffic import strangers
from detector.config.detection import DetectionSettings
from detector.engine import Engine, Router
from detector.records.incident import Incident
from stream_features.flows import SECOND
from stream_features.formats import flow_batch
from stream_features.formats.protocols import PROTOCOL_NUMBERS, SYN
from tests.support.records import one_way

c = pl.col
MINUTE = 60 * SECOND
FLOODS = ("pkt.TCP.synflood.spoofed", "amp.UDP.snmp.src161", "amp.TCP.reflection.SYNACK")
CLEAN = {
    "stratosphere-008.conn.log.gz": "147.32.0.0/16",
    "stratosphere-010.conn.log.gz": "147.32.0.0/16",
    "iot23-34-1.conn.log.gz": None,
    "forge-office/conn.json.gz": None,
    "dapt2020-monday.cicflowmeter.csv.gz": None,
    "ctu-botnet-4.conn.log.gz": None,
}


class Outcome(NamedTuple):
    new: list[Incident]  # that the clean run does not have, or has for no host of the attack
    delay: float  # seconds from the attack's first record to that at which its target was raised

    def is_one_on(self, server: str) -> bool:
        return [(incident.host, incident.role) for incident in self.new] == [(server, "target")]


class Campus:
    """CTU-13's scenario 6 (Stratosphere Laboratory). Attacks begin after an hour, and it runs on."""

    def __init__(self, flows: pl.DataFrame, minutes: int = 20) -> None:
        self.begin = int(flows["start"].min()) + 60 * MINUTE  # type: ignore[arg-type]
        inbound = flows.filter(c("peer").str.starts_with("147.32."), ~c("host").str.starts_with("147.32."))
        called = inbound.filter(proto=6).group_by("peer").agg(c("host").n_unique())
        self.servers = called.sort("host", "peer", descending=True)["peer"].head(20).to_list()
        logged = c("start") + c("duration").fill_null(0) * c("one_way").fill_null(False)
        flows = flows.with_columns(logged=logged)
        engine, file = Engine(CAMPUS), io.BytesIO()
        engine.process(flows.filter(c("logged") < self.begin).drop("logged"))
        engine.save(file)
        self._state = file.getvalue()
        self._rest = flows.filter(c("logged").is_between(self.begin, self.begin + minutes * MINUTE))

    @cached_property
    def _clean(self) -> set[tuple[str, str]]:
        return {_identity(incident) for incident in self._run(self._rest.clear())[0]}

    def trial(self, attack: pl.DataFrame) -> Outcome:
        """`attack` has times from 0."""
        incidents, delay = self._run(flow_batch(attack.with_columns(c("start") + self.begin + MINUTE)))
        return Outcome([incident for incident in incidents if _identity(incident) not in self._clean], delay)

    def _run(self, attack: pl.DataFrame) -> tuple[list[Incident], float]:
        engine, delay = Engine.load(io.BytesIO(self._state), CAMPUS), np.inf
        flows = pl.concat([self._rest, attack.with_columns(logged="start")]).sort(
            "logged", maintain_order=True
        )
        first = attack["start"].min() or self.begin
        # Second by second at first, so that the delay is the feed's own.
        ends = [*range(1, 11), *range(30, 901, 30), np.inf]
        cuts = np.searchsorted(flows["logged"].to_numpy() - first, np.array(ends) * SECOND).tolist()
        for end, low, high in zip(ends, [0, *cuts], cuts, strict=False):
            changes = engine.process(flows[low:high].drop("logged")).changes
            if any(change.announce and change.incident.role == "target" for change in changes):
                delay = min(delay, end)
        engine.flush()
        return engine.incidents(), delay


def _identity(incident: Incident) -> tuple[str, str]:
    return incident.role, "" if incident.reasons[0].kind == "background_scan" else incident.host


def recorded(name: str, server: str, seconds: int = 0) -> pl.DataFrame:
    """A flood by L. F. Haaijer (StopDDoS), over and over for that long, at 5,000 records a second at most."""
    flood = pl.read_csv(_sample(f"ddos/{name}.csv.gz"), schema_overrides={"proto": pl.String})
    has_ports = c("proto").is_in(["tcp", "udp"])
    flood = flood.select(
        start=((c("timestamp") - c("timestamp").min()) * SECOND).cast(pl.Int64),
        duration=(c("duration") * SECOND).cast(pl.Int64),
        host="src_ip",
        peer=pl.lit(server),
        proto=c("proto").replace_strict(PROTOCOL_NUMBERS),
        src_port=pl.when(has_ports).then("src_port"),
        port=pl.when(has_ports).then("dst_port"),
        packets_sent="packets",
        bytes_sent="bytes",
    )
    period = max(flood["start"][-1] + 1000, flood.height * SECOND // 5000)
    return pl.concat(flood.with_columns(c("start") + at) for at in range(0, seconds * SECOND + 1, period))


def sampled(server: str, udp: bool) -> pl.DataFrame:
    """Two minutes of 10,000 packets a second, of which a sensor sees one in 100."""
    numbers, rng = np.arange(12_000), np.random.default_rng(0)
    ports = rng.integers(1024, 65536, len(numbers))
    kind = {"proto": 17, "src_port": 123, "port": ports, "bytes_sent": 46_800}
    if not udp:
        kind = {"proto": 6, "src_port": ports, "port": 443, "bytes_sent": 4000, "tcp_flags": SYN}
    starts = np.sort(rng.integers(120 * SECOND, size=len(numbers)))
    columns = {
        "start": starts,
        "host": strangers(numbers),
        "peer": server,
        "duration": 0,
        "packets_sent": 100,
    }
    return pl.DataFrame(columns | kind | {"sampling": 100, "one_way": True})


def spray(rng: np.random.Generator, server: str, rotating: bool) -> pl.DataFrame:
    """RDP or SSH, from 100 to 400 sources or from all over one /64, at 10 to 240 tries a minute."""
    count = round(18 * 10 * 24 ** rng.random())
    if rotating:
        hosts = pl.Series(
            [f"2001:db8:7:1:{n >> 16:x}::{n & 0xFFFF:x}" for n in rng.integers(2**32, size=count)]
        )
    else:
        hosts = strangers(rng.integers(rng.integers(100, 400), size=count) + rng.integers(10**6))
    tries = {
        "start": np.sort(rng.integers(18 * MINUTE, size=count)),
        "host": hosts,
        "peer": server,
        "proto": 6,
        "port": int(rng.choice([22, 3389])),
        "src_port": rng.integers(1024, 65536, count),
        "bytes_sent": rng.lognormal(rng.uniform(6.5, 8), 0.2, count).astype(int),
        "bytes_received": rng.lognormal(rng.uniform(7, 8.5), 0.2, count).astype(int),
        "duration": (rng.lognormal(rng.uniform(-1, 2.5), 0.4, count) * SECOND).astype(int),
    }
    return pl.DataFrame(tries)


def flood_rows(campus: Campus, way: str, seconds: int) -> Iterator[Row]:
    written = {"one_way": True} if way == "one-way" else {"bytes_received": 0, "packets_received": 0}
    attacks = {
        f"{name}{', looped' if length else ''}": (
            server,
            recorded(name, server, length).with_columns(**written),
        )
        for name, server in zip(FLOODS, campus.servers, strict=False)
        for length in (0, seconds)
    }
    for udp in (False, True):
        server = campus.servers[udp]
        attacks[f"{'reflection' if udp else 'SYN flood'}, sampled"] = server, sampled(server, udp)
    for name, (server, attack) in attacks.items():
        outcome = campus.trial(attack)
        yield Row(f"{way} {name}: one incident, on the target", outcome.is_one_on(server), "of 1", at_least=1)
        yield Row("  raised within", outcome.delay, "s", at_most=10)


def spray_rows(campus: Campus, way: str, trials: int) -> Iterator[Row]:
    for rotating, name in enumerate(("sprays", "rotating /64s")):
        delays = []
        for seed in range(trials):
            rng = np.random.default_rng([seed, rotating])
            attack = flow_batch(spray(rng, server := str(rng.choice(campus.servers)), bool(rotating)))
            outcome = campus.trial(one_way(attack) if way == "one-way" else attack)
            delays.append(outcome.delay if outcome.is_one_on(server) else np.inf)
        found = 100 * np.mean(np.array(delays) <= 900)
        yield Row(f"{way} {name} found in 15 min as one incident, of {trials}", found, "%", at_least=90)
        yield Row("  median time", np.median(delays), "s")
        yield Row("  longest time", max(delays), "s")


def clean_row(name: str, batches: Iterable[pl.DataFrame], detection: DetectionSettings) -> Row:
    engine = Engine(detection)
    for batch in batches:
        engine.process(batch)
    engine.flush()
    false = [i for i in engine.incidents() if i.role == "target" or i.reasons[0].kind == "break_in"]
    return Row(f"target incidents and break-ins on {name}", len(false), "", at_most=0)


def state_row(name: str, flows: pl.DataFrame) -> Row:
    router = Router(CAMPUS)
    router.route(flows)
    return Row(f"the router's checkpoint after {name}", len(router.state(waiting_too=False)) / 1000, "kB")


def rows(scale: float = 1.0) -> list[Row]:
    bench, table = Bench(), []
    flows = pl.concat(bench.campus)
    for way, records in (("two-way", flows), ("one-way", one_way(flows, 1800))):
        table += [clean_row(f"the {way} campus", records.iter_slices(100_000), CAMPUS)]
        table += [state_row(f"the {way} campus", records)]
        campus = Campus(records)
        table += flood_rows(campus, way, max(round(300 * scale), 24))
        table += spray_rows(campus, way, max(round(30 * scale), 1))
    for name, home in CLEAN.items():
        table.append(clean_row(name, bench.capture(name), DetectionSettings(home=[home] if home else [])))
    return table


if __name__ == "__main__":
    report(rows, __doc__)
