"""One sum as a row of a table, and how a flow is added to it."""

import math
from typing import Any

from detector.signals.base import DAY, EPOCH
from detector.signals.finding import HOST_FIELDS, note_host, time_of
from detector.signals.ranges import RANGE_FIELDS, note_peer
from stream_features.kernels import inline, inner, record
from stream_features.table import Table, insert, keyed

HOUR = DAY // 24
EPOCHS_AN_HOUR = HOUR // EPOCH
WARM_UP = 8  # epochs in which all that happens is taken for usual
YOUTH = 48 * EPOCHS_AN_HOUR  # until the first day has become a habit
MARGIN = 3  # a sum is judged against this many times its habit
NEWS = 0.1  # of the hour's limit: less is no cause to raise a sum again, or to keep its incident open

_RECENT = EPOCHS_AN_HOUR + 1  # the present epoch has only begun
_PEERS = 8
_MOST_LEFT_OUT = 1e9  # of one flow: a verdict may have lifted the other signal's limit far past this

SUM = keyed(
    **HOST_FIELDS,
    subject="u1",  # what is summed, as its signal numbers it
    cohort="u8",  # the key under which it votes; 0 if it does not
    voted="u4",  # for so many levels, in this period
    # Amounts and flows by epoch, in a ring, and by hour, the newest first.
    epoch="i4",
    recent=("f4", _RECENT),
    recent_flows=("u4", _RECENT),
    hourly=("f4", 48),
    hourly_flows=("u4", 24),
    largest=("f4", 24),  # of the flows that another signal judges one by one
    tainted="u8",  # a bit for each hour that must not be learned from
    # The latest peers.
    peer_hi=("u8", _PEERS),
    peer_lo=("u8", _PEERS),
    peer_service=("u4", _PEERS),
    peer_flows=("u4", _PEERS),
    peer_epoch=("i4", _PEERS),
    **RANGE_FIELDS,  # of all peers since the day's first flow
    service="u4",  # the main one, by a majority vote
    lead="f4",  # of that service over all others
    hour_began="i8",  # the first flow after an empty hour
    day_began="i8",
    last_seen="i8",
    clock="i8",
    # What it is judged against.
    least_hour="f4",  # limits for a sum with no habit
    least_day="f4",
    similar="f4",  # what other hosts reach in a day
    usual_hour="f4",
    usual_day="f4",
    early="f4",  # the amount of the warm-up
    # How it stood at its latest flow.
    hour="f4",
    day="f4",
    weight="f4",
    by_day="?",  # the day weighs more than the hour
    # What the ledger has been told.
    told="f4",
    until="i8",
    untold="f4",  # since then, as a share of the hour's limit
    due="?",
    waits="?",  # the density rule is likely to raise the same flows
    # The last time that it passed its limit, and how far it went.
    raised_at="i8",
    raised_hour="f4",
    raised_day="f4",
)

STATE = record(
    age="i4",  # in epochs
    period="i4",  # of the votes
    votes="i4",  # in the ballot
    least_weight="f4",  # that is worth a finding, by the present settings
    due="?",  # some row is
    crowded="?",  # some table is short of room
)


@inner
def new_sum(sums: Table, key: Any, subject: Any, flow: Any) -> int:
    """The caller has seen to it that there is room."""
    place = insert(sums, key)
    note_host(sums.rows[place], flow)
    sums.rows[place].subject = subject
    return place


@inner
def add(
    row: Any, state: Any, flow: Any, amount: float, flows: Any, is_judged_alone: Any, bulky: float
) -> bool:
    """Returns whether the ledger should hear of the row at once. Lesser news marks it as due.

    A sum whose flows are `bulky` or more on average is left to the density rule until the epoch's end.
    """
    for epoch in range(max(row.epoch, state.age - _RECENT) + 1, state.age + 1):
        row.recent[epoch % _RECENT] = row.recent_flows[epoch % _RECENT] = 0
    row.epoch, row.clock = state.age, flow.clock
    hour, day, day_flows = 0.0, 0.0, flows
    for place in range(_RECENT):
        hour += row.recent[place]
    for place in range(24):
        day += row.hourly[place]
        day_flows += row.hourly_flows[place]
    time = time_of(flow)
    row.hour_began = min(row.hour_began, time) if hour else time
    row.day_began = min(row.day_began, time) if day else time
    if not day:
        row.range_flows[:], row.merged = 0, False
    row.merged |= note_peer(row.ranges, row.range_flows, flow.peer_hi, flow.peer_lo)
    row.last_seen = max(row.last_seen, time)

    # Of a long flow that is logged at its end, only a part fell into the last hour or day.
    lasted = 0 if flow.continued else flow.duration
    in_hour, in_day = amount * HOUR / max(lasted, HOUR), amount * DAY / max(lasted, DAY)
    row.recent[state.age % _RECENT] += in_hour
    row.recent_flows[state.age % _RECENT] += flows
    row.hourly[0] += in_day
    row.hourly_flows[0] += flows
    row.largest[0] = max(row.largest[0], min(in_day, _MOST_LEFT_OUT) * is_judged_alone)
    row.hour, row.day = hour + in_hour, day + in_day
    row.waits = row.day >= bulky * day_flows
    _note_peer(row, state, flow, amount)
    if state.age < WARM_UP:
        return False

    row.untold += in_hour / max(row.least_hour, MARGIN * row.usual_hour)
    weigh(row, state)
    if flow.clock >= row.until:
        urgent = row.due = row.weight >= state.least_weight and row.untold >= NEWS
    else:
        # Where it passes the next power of two, so that a flood of flows makes few findings.
        urgent = row.weight >= 2.0 ** (math.floor(math.log2(row.told)) + 1)
        goes_on = row.weight >= min(row.told, 1) and row.untold >= NEWS
        row.due = urgent or goes_on or row.weight > 1.01 * row.told
    state.due |= row.due
    return urgent and not row.waits


@inline
def _note_peer(row: Any, state: Any, flow: Any, amount: float) -> None:
    slot, is_known = 0, False
    for place in range(_PEERS):
        is_known = row.peer_lo[place] == flow.peer_lo and row.peer_hi[place] == flow.peer_hi
        if is_known or row.peer_epoch[place] < row.peer_epoch[slot]:
            slot = place
        if is_known:
            break
    is_recent = is_known and state.age - row.peer_epoch[slot] < 24 * EPOCHS_AN_HOUR
    row.peer_flows[slot] = row.peer_flows[slot] * is_recent + 1
    row.peer_hi[slot], row.peer_lo[slot] = flow.peer_hi, flow.peer_lo
    row.peer_service[slot], row.peer_epoch[slot] = flow.service, state.age + 1  # 0 is a free slot

    lead = min(row.lead, row.day - amount) + (amount if flow.service == row.service else -amount)
    if lead < 0:
        row.service = flow.service
    row.lead = abs(lead)


@inline
def weigh(row: Any, state: Any) -> None:
    """Sets the weight: the hour's or the day's sum over its limit, whichever is more."""
    largest = 0.0
    for place in range(24):
        largest = max(largest, row.largest[place])
    by_hour = (row.hour - max(row.largest[0], row.largest[1])) / max(row.least_hour, MARGIN * row.usual_hour)
    by_day = (row.day - largest) / max(row.least_day, MARGIN * usual_day(row, state))
    row.weight, row.by_day = max(by_hour, by_day), by_day > by_hour


@inline
def usual_day(row: Any, state: Any) -> float:
    """Until a whole day has been learned, what went on during the warm-up is taken to go on all day."""
    return max(row.usual_day, 24 * row.early * (state.age < YOUTH))
