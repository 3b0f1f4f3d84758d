"""Series of lookups and named calls, over the sparse office. Times are minutes from its start."""

from random import Random

import numpy as np

from detector.engine import Engine
from stream_features.flows import ANSWERED, REFUSED
from tests.support.engine import HOST, merged, settings
from tests.support.links import office
from tests.support.names import RESOLVER, batch, flow, lookup

HEX, LETTERS = "0123456789abcdef", "abcdefghijklmnopqrstuvwxyz"


def random_names(pattern, count, size=30, alphabet=HEX, seed=0):
    rng = Random(seed)
    return [pattern.format("".join(rng.choices(alphabet, k=size))) for _ in range(count)]


def asked(names, first=30, last=60, host=HOST, server=RESOLVER, failed=False, **more):
    """Evenly spread, with no addresses in the answers."""
    told = {"peer": server, "answers": None, "outcome": REFUSED if failed else ANSWERED, "proto": 17} | more
    minutes = np.linspace(first, last, len(names))
    return [lookup(minute, name, host=host) | told for minute, name in zip(minutes, names, strict=True)]


def called(name_rows, peers, first=120, count=90, host=HOST, port=443):
    """A call a minute, to each peer in turn. `name_rows(minute, peer, **ends)` comes before each."""
    rng, rows = Random(1), []
    for call in range(count):
        minute, peer = first + call + rng.uniform(0, 0.3), peers[call % len(peers)]
        ends = {"host": host, "src_port": 20000 + call, "port": port}
        rows += name_rows(minute, peer, **ends)
        rows.append(flow(minute + 0.001, peer, bytes_sent=900, bytes_received=400, outcome=ANSWERED, **ends))
    return rows


def over_office(*series, hours=2):
    return merged(office(hours), batch(*(row for rows in series for row in rows)))


def watched(*series, hours=2, **changes):
    engine = Engine(settings(**changes))
    engine.process(over_office(*series, hours=hours))
    return engine


def raised(engine, *kinds):
    """The reasons of those kinds in open incidents, by host."""
    return {
        incident.host: reason
        for incident in engine.incidents()
        for reason in incident.reasons
        if reason.kind in kinds and incident.status == "open"
    }


def misuse():
    """A tunnel with its resolver, generated domains, and a beacon behind ten addresses."""
    tunnel, peers = random_names("{}.evil-4711.net", 60), [f"198.19.{number}.9" for number in range(10)]
    rows = [
        *asked(tunnel, host="10.0.0.7"),
        *asked(tunnel, host=RESOLVER, server="8.8.8.8"),
        *asked(random_names("{}.com", 30, 12), host="10.0.0.8", failed=True),
        *called(
            lambda at, peer, host, **_: [lookup(at, "c2-4711.net", peer, host=host)],
            peers,
            30,
            90,
            "10.0.0.9",
        ),
    ]
    return batch(*(row | {"duration": 0} for row in rows))
