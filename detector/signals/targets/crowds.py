"""Marks the flows that are part of an attack by many, so that their sources get no incidents of their own."""

from typing import Any

import numpy as np

from detector.signals.targets.loads import is_backwards, login_shape, login_weight
from detector.signals.targets.reports import LET_IN, MINUTE, RULES, SPRAY, SUSPECTED, WAVE, network_of
from stream_features.flows import A_FLOW, A_TARGET, ANSWERED, REFUSED
from stream_features.kernels import inline, kernel, record
from stream_features.packing import IN_ATTACK, IN_WAVE
from stream_features.services import port_of

MOST_CROWDS = 64
CROWD = record(until="i8", hi="u8", lo="u8", site="u4", port="i4", rule="u1", raised="?")
_LINGERS = 7 * MINUTE  # for the flows that wait in the router, and those that a sensor logs late


@kernel
def mark(crowds: np.ndarray, rows: np.ndarray, reports: np.ndarray, backwards: np.ndarray) -> None:
    """`reports` is another view of the rows. Sets `backwards` where the target stands as a flow's host."""
    used = len(crowds)
    while used and not crowds[used - 1].until:
        used -= 1
    for index in range(len(rows)):
        flow = rows[index]
        if flow.about == A_TARGET:
            used = max(used, _note(crowds, reports[index]))
        if flow.about != A_FLOW or flow.home == flow.peer_home or (flow.home and not is_backwards(flow)):
            continue
        target = (flow.host_hi, flow.host_lo) if flow.home else (flow.peer_hi, flow.peer_lo)
        for place in range(used):
            crowd = crowds[place]
            if crowd.until <= flow.clock or crowd.site != flow.site:
                continue
            if network_of(*target, RULES[crowd.rule].level) == (crowd.hi, crowd.lo):
                backwards[index] |= flow.home and crowd.rule < SPRAY
                if crowd.raised and (not flow.home or crowd.rule < SPRAY):
                    flow.crowd = max(flow.crowd, _part(crowd, flow))


@inline
def _part(crowd: Any, flow: Any) -> int:
    if crowd.rule == WAVE:
        return IN_WAVE * (flow.outcome >= REFUSED)
    if crowd.rule >= SPRAY:
        return IN_ATTACK * (port_of(flow.service) == crowd.port)
    # A flood is no cover for guessing passwords, unless the flood is of logins itself.
    guesses = flow.outcome == ANSWERED and login_weight(flow.service) > 0 and login_shape(flow) > 0
    return IN_ATTACK * (not guesses or port_of(flow.service) == crowd.port)


@inline
def _note(crowds: np.ndarray, report: Any) -> int:
    """Returns how many places it needs. A new crowd takes the first that is over, or else the oldest."""
    if report.news == LET_IN:
        return 0
    hi, lo = network_of(report.host_hi, report.host_lo, RULES[report.rule].level)
    port, chosen = port_of(report.service), 0
    for place in range(len(crowds)):
        crowd = crowds[place]
        same = (crowd.hi, crowd.lo) == (hi, lo) and crowd.site == report.site and crowd.rule == report.rule
        if same and crowd.until > report.clock and (crowd.port == port or not SPRAY <= crowd.rule < WAVE):
            chosen = place
            break
        if crowds[chosen].until > max(report.clock, crowd.until):
            chosen = place
    else:
        crowds[chosen].raised = False
    crowd = crowds[chosen]
    if report.news != SUSPECTED or not crowd.raised:
        crowd.hi, crowd.lo, crowd.site, crowd.rule, crowd.port = hi, lo, report.site, report.rule, port
        crowd.until = report.clock + max(_LINGERS, RULES[report.rule].lasts)
        crowd.raised = report.news != SUSPECTED
    return chosen + 1
