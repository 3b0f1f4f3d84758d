"""What verdicts teach: levels that are expected with certain peers, and windows that are never learned."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from detector.records.answers import expected_peers
from detector.records.commands import Verdict
from detector.records.incident import Reason, is_echo, telling
from detector.signals.density.echoes import start_echo, take_echo
from detector.signals.density.levels import BYTES, FLOWS, PEERS
from stream_features.features import window_key
from stream_features.kernels import inline, record
from stream_features.networks import network_bits
from stream_features.packing import contains, key_of_host
from stream_features.services import ALL_SERVICES, join_service
from stream_features.sites import site_code
from stream_features.table import Table, find, keyed, new_table, put_all

_WINDOW = keyed(first="i4", end="i4", barred="?")
_EXPECTED = record(peers=("u8", 4), levels=("f4", 5), flows_a_peer="f4")  # the last as a level
_SPARE_FLOWS = math.log(3)


class Rulings(NamedTuple):
    windows: Table  # by the window's key, where a site's code stands for all its hosts
    expected: Any  # a window's are expected[first:end]
    levels: Any  # float32[2, 5]: where `excuse` works


def rulings_of(verdicts: Sequence[Verdict]) -> Rulings:
    expected: dict[int, list[Any]] = defaultdict(list)
    barred = set()
    for verdict in verdicts:
        everywhere = verdict.verdict == "expected" and verdict.scope == "every_host"
        host = np.uint64(
            site_code(verdict.site)
            if everywhere
            else key_of_host(verdict.host, verdict.site, verdict.machine)
        )
        for reason in (reason for reason in verdict.reasons if reason.levels):
            if len(reason.levels) != 5 or not np.isfinite(reason.levels).all():
                raise ValueError("a reason has five finite levels")
            service = (
                ALL_SERVICES
                if reason.view == "host"
                else join_service(reason.proto, reason.port, reason.inside)
            )
            key = int(window_key(host, np.uint32(service)))
            if verdict.verdict == "threat":
                barred.add(key)
            else:
                # A sweep's many flows are expected only of as many peers, or it would excuse a brute force.
                is_sweep = (reason.kind, reason.view) == ("sweep", "service")
                each = reason.levels[FLOWS] - reason.levels[PEERS] + _SPARE_FLOWS if is_sweep else np.inf
                expected[key] += [
                    (network_bits(peers), reason.levels, each) for peers in _scope(verdict, reason)
                ]
    keys = sorted(barred | expected.keys())
    windows = np.zeros(len(keys), _WINDOW)
    rows: list[Any] = []
    for number, key in enumerate(keys):
        windows[number] = key, 0, len(rows), len(rows) + len(expected[key]), key in barred
        rows += expected[key]
    table = new_table(_WINDOW, len(windows))
    if keys:
        put_all(table, windows)
    return Rulings(table, np.array(rows, _EXPECTED), np.zeros((2, 5), np.float32))


def _scope(verdict: Verdict, reason: Reason) -> list[str]:
    causes = telling(verdict.reasons) if is_echo(reason, verdict.reasons) else [reason]
    return [peers for cause in causes for peers in expected_peers(verdict, cause) or ["::/0"]]


@inline
def excuse(
    rulings: Rulings, key: Any, service: Any, flow: Any, view: int, habit: Any, window: Any, length: int
) -> bool:
    """Puts the levels that are expected of this flow in rulings.levels[0], and says whether there are any.

    `habit` keeps the window's echo, unless it is the blank row.
    """
    levels, named, others = rulings.levels, False, False
    for axis in range(5):
        levels[0, axis] = levels[1, axis] = 0
    for each in (key, window_key(np.uint64(flow.site), service)):
        ruled = rulings.windows.rows[find(rulings.windows, each)]
        for row in range(ruled.first, ruled.end):
            expected = rulings.expected[row]
            other = not contains(expected.peers, flow.peer_hi, flow.peer_lo)
            named, others = named or not other, others or other
            for axis in range(5):
                most = math.log(max(window.endpoints, 1)) + expected.flows_a_peer if axis == FLOWS else np.inf
                levels[int(other), axis] = max(levels[int(other), axis], min(expected.levels[axis], most))
    if named and habit.key:
        start_echo(habit, flow.clock, length, window)
    elif others and not named and take_echo(habit, flow.clock, length, window, view):
        for axis in range(BYTES):
            levels[0, axis] = levels[1, axis]
        return True
    return named
