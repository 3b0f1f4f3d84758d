"""Rows that give names, beside the calm network's flows. Times are minutes from its start."""

from ipaddress import ip_address

import polars as pl

from detector.engine import Engine
from detector.records.times import to_micros
from stream_features.flows import A_LEASE, A_LOOKUP, A_NAME, ANSWERED, RELAYED, SECOND
from stream_features.formats import flow_batch
from tests.support.engine import HOST, START, settings

PEER, RESOLVER = "203.0.113.9", "10.0.0.53"


def flow(minute, peer=PEER, host=HOST, src_port=40000, seconds=1, **more):
    start = to_micros(START) + round(minute * 60 * SECOND)
    ends = {"host": host, "peer": peer, "proto": 6, "port": 443, "src_port": src_port}
    return {"start": start, "duration": seconds * SECOND} | ends | more


def lookup(minute, name, *answers, host=HOST, ttl=300):
    addresses = (ip_address(each if ":" in each else f"::ffff:{each}") for each in answers or [PEER])
    packed = b"".join(address.packed for address in addresses)
    told = {"about": A_LOOKUP, "peer_name": name, "answers": packed, "outcome": ANSWERED, "port": 53}
    return flow(minute, RESOLVER, host, seconds=ttl, **told)


def claim(minute, name, peer=PEER, relayed=False, **more):
    return flow(minute, peer, about=A_NAME, peer_name=name, outcome=RELAYED if relayed else None, **more)


def lease(minute, address, mac, name=None, hours=8):
    return flow(minute, address, address, seconds=hours * 3600, about=A_LEASE, mac=mac, peer_name=name)


def batch(*rows):
    frame = pl.DataFrame(rows, infer_schema_length=None)
    return flow_batch(frame.with_columns(id=pl.format("row{}", pl.int_range(pl.len()))))


def named(*rows, **changes):
    """Each flow's name, and how it has it."""
    seen = []
    engine = Engine(settings(**changes), observe=lambda _, batch, events: seen.append(batch.records))
    names = engine.process(batch(*rows)).events["peer_name"]
    return list(zip(names, seen[0]["named"][seen[0]["about"] == 0].tolist(), strict=True))
