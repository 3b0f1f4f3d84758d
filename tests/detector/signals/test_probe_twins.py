"""The kernel that counts failed probes, against a Counter."""

from collections import Counter
from random import Random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from detector.signals.probes import _PROBER, _TOTAL, _count
from stream_features.flows import ANSWERED, REFUSED, UNANSWERED, UNKNOWN
from stream_features.packing import FLOW
from stream_features.table import new_table, used_rows


@given(st.integers(0, 10**6), st.sampled_from([2, 20]))
def test_failed_flows_from_outside_are_all_counted_and_their_senders_while_there_is_room(seed, room):
    rng, flows, probes = Random(seed), np.zeros(60, FLOW), []
    rows = sorted(rng.sample(range(len(flows)), 50))
    for row, flow in enumerate(flows):
        host, outcome = rng.randint(1, 6), rng.choice([UNKNOWN, ANSWERED, REFUSED, UNANSWERED])
        marks = {"home": rng.random() < 0.3, "peer_home": rng.random() < 0.7, "interim": rng.random() < 0.2}
        fields = {"host": host, "host_hi": 7, "host_lo": 100 + host, "outcome": outcome, "now": 1000 + row}
        for name, value in (fields | marks).items():
            flow[name] = value
        is_inbound = marks == {"home": False, "peer_home": True, "interim": False}
        if row in rows and is_inbound and outcome in (REFUSED, UNANSWERED):
            probes.append((1000 + row, (7, 100 + host)))
    table, totals = new_table(_PROBER, room), np.zeros(1, _TOTAL)
    for part in np.split(np.array(rows), [rng.randint(0, 50)]):
        _count(table, totals, flows, part)
    times = [time for time, _ in probes] or [0]
    assert totals[["probes", "first", "last"]].item() == (len(probes), times[0], times[-1])
    senders = [(*address, count) for address, count in Counter(address for _, address in probes).items()]
    assert used_rows(table)[1:][["hi", "lo", "probes"]].tolist() == senders[:room]
