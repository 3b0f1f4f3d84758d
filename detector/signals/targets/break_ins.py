"""An outsider's brute force that ends in a long session or a large download."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from detector.config.detection import DetectionSettings
from detector.records.incident import Count, Reason
from detector.signals.base import DAY, EPOCH, Context, Signal, Stored
from detector.signals.batch import Batch
from detector.signals.density.wording import size_text
from detector.signals.finding import Finding, sample_of, time_of
from detector.signals.sums import habits
from detector.signals.targets.loads import ATTEMPT, SESSION, login_shape, login_weight
from detector.signals.targets.wording import span_text
from stream_features.flows import SECOND
from stream_features.kernels import brief_kernel, mix
from stream_features.services import service_text
from stream_features.table import Table, find, insert, keyed, new_table, room, row_bytes, size, used_rows

_HOUR = 3600 * SECOND
_FEWEST_TRIES = 30
_SLOWEST = 40 * SECOND  # between tries, on average. Monitors log in once a minute.
_REMEMBERED = 35 * DAY

_CALLER = keyed(
    seen="i8",  # by the clock
    first="i8",  # of its latest run of tries
    last="i8",
    tries="i4",
    known="?",  # it has had a session without guessing, so it needs no guesses
)


class BreakIns(Signal):
    """It misses a guess that is used briefly or from another address, and logins over HTTP."""

    name = "break_ins"
    memory = 0.003

    def __init__(self, detection: DetectionSettings, shard: int, budget: int) -> None:
        super().__init__(detection, shard, budget)
        self._callers = new_table(_CALLER, budget // row_bytes(_CALLER))

    def stored(self) -> Stored:
        return {"callers": self._callers}

    def update(self, batch: Batch, rows: np.ndarray, context: Context) -> Iterable[tuple[int, Finding]]:
        while len(rows):
            taken, place = _follow(self._callers, batch.records, rows)
            row, rows = int(rows[taken - 1]), rows[taken:]
            if place:
                yield row, _finding(self._callers.rows[place], batch, row, context)
                self._callers.rows["tries"][place] = 0

    def end_epoch(self, clock: int, held: np.ndarray, context: Context) -> tuple[Any, Iterable[Finding]]:
        if size(self._callers) and clock // EPOCH % 12 == 0:
            callers = used_rows(self._callers)
            habits.drop(self._callers, clock - callers["seen"] > np.where(callers["known"], _REMEMBERED, DAY))
        if habits.is_crowded(self._callers):
            callers = used_rows(self._callers)
            habits.drop_least(
                self._callers, callers["seen"] + np.int64(_HOUR) * callers["tries"].clip(max=24)
            )
        return None, ()


@brief_kernel
def _follow(callers: Table, flows: np.ndarray, rows: np.ndarray) -> tuple[int, int]:
    """Stops at a session that follows a brute force. Returns how many rows it took, and its caller or 0."""
    for index in range(len(rows)):
        flow = flows[rows[index]]
        weight = login_weight(flow.service) if flow.peer_home and not flow.home else 0.0
        if not weight:
            continue
        shape, key = login_shape(flow), mix(flow.host ^ flow.peer, np.int64(flow.service))
        row = find(callers, key)
        # The tries of a spray are told of its target.
        tries = shape == ATTEMPT and not flow.interim and not flow.continued and not flow.crowd
        space = room(callers)
        if not (tries or shape == SESSION) or not (row or space):
            continue
        if not row:
            row = insert(callers, key)
        caller = callers.rows[row]
        caller.seen = flow.clock
        if flow.start > caller.last + (_HOUR if tries else DAY):
            caller.first, caller.tries = flow.start, 0
        if tries:
            caller.last, caller.tries = max(caller.last, flow.start), caller.tries + 1
            continue
        guessed = caller.tries * weight >= _FEWEST_TRIES and flow.start > caller.first
        if guessed and not caller.known and caller.last - caller.first <= caller.tries * _SLOWEST:
            return index + 1, row
        # One try that hangs in the midst of a brute force makes nobody known.
        caller.known |= not flow.continued and (caller.tries <= 3 or flow.start <= caller.first)
    return len(rows), 0


def _finding(caller: np.void, batch: Batch, row: int, context: Context) -> Finding:
    flow, sample = batch.records[row], sample_of(batch.flows.row(row, named=True))
    service, tries = service_text(int(flow["service"])), int(caller["tries"])
    length = f" of {span_text(int(flow['duration']))}" if flow["duration"] >= SECOND else ""
    taken = f" that downloaded {size_text(sample.bytes_received)}" if sample.bytes_received else ""
    reason = Reason(
        kind="break_in",
        text=(
            f"tried to log in to {sample.peer} on {service} {tries:,} times in "
            f"{span_text(int(caller['last'] - caller['first']))}, and then had a session{length}{taken}; "
            "it may have succeeded"
        ),
        view="link",
        window=max(int(caller["last"] - caller["first"]) / SECOND, 1.0),
        peer=sample.peer,
        proto=sample.proto,
        port=sample.port,
        inside=True,
        share=1.0,
        flows=tries + 1,
    )
    return Finding(
        host=context.host(flow),
        topic=int(caller["key"]),
        weight=2.0,
        until=int(flow["clock"]) + _HOUR,
        reasons=[reason],
        first_seen=int(caller["first"]),
        last_seen=int(time_of(flow)),
        flows=tries + 1,
        peers=[Count(name=sample.peer, flows=tries + 1)],
        ports=[Count(name=service, flows=tries + 1)],
        samples=[sample],
    )
