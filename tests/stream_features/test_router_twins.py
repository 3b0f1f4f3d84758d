"""Pairing and the sensors' clocks against slow, obvious twins, on input whose right answer is plain."""

from collections import defaultdict
from statistics import median_low

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from stream_features.clock import RECENT
from stream_features.flows import SECOND
from stream_features.formats import flow_batch
from stream_features.formats.protocols import ACK, PSH, SYN, TCP
from stream_features.sensors import Sensors
from tests.support.records import ORIGIN, c, paired
from tests.support.windows import timed

SESSIONS = [
    ("10.0.0.1", 50000, "10.0.0.2", 443),
    ("10.0.0.1", 50001, "10.0.0.2", 443),
    ("::2", 40000, "::1", 22),
]
PARTS = st.tuples(st.sampled_from(SESSIONS), st.booleans(), st.sampled_from("ab"), st.integers(1, 10**9))


def as_records(parts):
    """Ten seconds hold them all. Each end of a session opens with a SYN, at each sensor."""
    seen = set()
    for number, (session, is_reply, sensor, size) in enumerate(parts):
        host, src_port, peer, port = session[2:] + session[:2] if is_reply else session
        flags = ACK | PSH | SYN * ((session, is_reply, sensor) not in seen)
        seen.add((session, is_reply, sensor))
        ends = dict(host=host, src_port=src_port, peer=peer, port=port, proto=TCP, tcp_flags=flags)
        start = ORIGIN + number * SECOND // 4 + SECOND * 15 * is_reply
        yield ends | dict(start=start, duration=0, bytes_sent=size, sensor=sensor, one_way=True)


def slow_join(parts):
    """A direction counts by the sensor that saw it first, and the others' records are copies."""
    observers, sizes, copies = {}, defaultdict(dict), 0
    for session, is_reply, sensor, size in parts:
        if observers.setdefault((session, is_reply), sensor) == sensor:
            sizes[session][is_reply] = sizes[session].get(is_reply, 0) + size
        else:
            copies += 1
    return {(*session, ways.get(False), ways.get(True)) for session, ways in sizes.items()}, copies


@given(st.lists(PARTS, min_size=1, max_size=40), st.integers(0, 40))
def test_join(parts, cut):
    rows, skipped = paired(flow_batch(pl.DataFrame(as_records(parts))), [cut])
    flows = rows.filter(~c("interim")).select(
        "host", "src_port", "peer", "port", "bytes_sent", "bytes_received"
    )
    expected, copies = slow_join(parts)
    assert (set(flows.rows()), flows.height, skipped.get("copy", 0)) == (expected, len(expected), copies)


def slow_now(starts, follows):
    """The highest median so far of the last nine starts that the stream follows."""
    followed, now = [], 0
    for start, is_followed in zip(starts, follows, strict=True):
        if is_followed:
            followed.append(start)
            median = median_low(followed[-RECENT:])
            now = max(now, median) if len(followed) > RECENT else median
        yield now


@given(st.integers(0, 1000), st.integers(1, 300 * 24) | st.integers(-300 * 24, -1))
def test_stamp(seed, hours_wrong):
    """Two sensors keep time, and a third that joins them is wrong by whole hours."""
    rng, count = np.random.default_rng(seed), 900
    true = ORIGIN + np.arange(count) * SECOND + rng.integers(0, 20 * SECOND, count)
    sensors = np.where(np.arange(count) < 30, rng.integers(0, 2, count), rng.integers(0, 3, count))
    right = sensors < 2
    logged = true + ~right * hours_wrong * 3600 * SECOND
    stamps = Sensors().stamp(timed(logged, sensor=pl.Series(sensors).cast(pl.String)))
    now = np.array(list(slow_now(logged, right)))
    assert (stamps["now"] == now).all()
    assert (stamps["clock"][RECENT:] == now[RECENT:] - now[RECENT - 1]).all()
    assert not stamps["shift"][right].any()
    assert np.abs(logged + stamps["shift"] - true)[count // 3 :].max() < 20 * SECOND
