"""A calm network and blatant attacks, for tests of the engine that must outlast any tuning.

Times are minutes from the network's start.
"""

import io
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import polars as pl

from detector.config.detection import DetectionSettings
from detector.engine import Engine
from detector.records.times import to_micros
from stream_features.flows import SECOND
from stream_features.formats import flow_batch

START = datetime(2026, 3, 3, 9, tzinfo=UTC)
LEARNED = 60
HOST, OTHER = "10.0.0.1", "10.0.0.2"
STORE = "198.51.100.7"


def at(minute):
    return START + timedelta(minutes=minute)


def settings(**changes):
    return DetectionSettings(**{"shards": 3, "memory_mb": 64, **changes})


def addresses(prefix, numbers):
    return [f"{prefix}.{number // 250}.{number % 250 + 1}" for number in numbers]


def made(name, minutes, host, peer, port, sent=60, received=0):
    starts = to_micros(START) + (np.asarray(minutes) * 60 * SECOND).astype(np.int64)
    columns = {"start": starts, "host": host, "peer": peer, "proto": 6, "port": port}
    frame = pl.DataFrame(columns | {"bytes_sent": sent, "bytes_received": received})
    return flow_batch(frame.with_columns(id=pl.format(name + ":{}", pl.int_range(pl.len()))))


def spread(first, minutes, count):
    return first + np.sort(np.random.default_rng(count).uniform(0, minutes, count))


def calm(first, last, hosts=24, each_minute=3):
    """Light browsing by the hosts from 10.0.0.1 on."""
    count = round((last - first) * hosts * each_minute)
    rng = np.random.default_rng([hosts, count])
    return made(
        f"calm{first}",
        spread(first, last - first, count),
        addresses("10.0", rng.integers(hosts, size=count)),
        addresses("198.18", rng.integers(40, size=count)),
        rng.choice([443, 443, 80], count),
        rng.lognormal(7, 1, count).round(),
        5000,
    )


def sweep(minute, host=HOST, port=445, count=1500, minutes=2):
    peers = addresses("10.7", range(count))
    return made(f"sweep{minute}{host}:{port}", spread(minute, minutes, count), host, peers, port)


def port_scan(minute, host=HOST):
    return made(f"scan{minute}{host}", spread(minute, 1, 3000), host, "10.7.0.1", np.arange(1, 3001))


def backup(minute, host=HOST, count=100):
    """Terabytes to one outside peer."""
    return made(f"backup{minute}{host}", spread(minute, 4, count), host, STORE, 873, 5 * 10**10, 5000)


def merged(*parts):
    return pl.concat(parts).sort("start", maintain_order=True)


def saved(engine):
    file = io.BytesIO()
    engine.save(file)
    return file.getvalue()


def loaded(state, detection=None):
    return Engine.load(io.BytesIO(state), detection or settings())


@cache
def learned_state():
    engine = Engine(settings())
    engine.process(calm(0, LEARNED))
    assert not engine.status().baseline.learning
    return saved(engine)


class Watch:
    """An engine that has learned the calm network, and all that it has said since."""

    def __init__(self, **changes):
        self.detection = settings(**changes)
        self.engine = loaded(learned_state(), self.detection)
        self.minute, self.changes = LEARNED, []

    def run(self, until, *attacks):
        """Returns the events of the attacks."""
        result = self.engine.process(merged(calm(self.minute, until), *attacks))
        self.minute = until
        self.changes += result.changes
        return result.events.filter(~pl.col("id").str.starts_with("calm"))

    def tell(self, command):
        self.changes += self.engine.apply(command)

    def restart(self):
        self.engine = loaded(saved(self.engine), self.detection)

    def incidents(self, status=None):
        return [incident for incident in self.engine.incidents() if status in (None, incident.status)]

    def only(self, status=None):
        (incident,) = self.incidents(status)
        return incident

    def story(self, incident):
        """The statuses that the SOC was told of, in order."""
        told = [c.incident.status for c in self.changes if c.announce and c.incident.id == incident.id]
        return [status for status, before in zip(told, [None, *told], strict=False) if status != before]
