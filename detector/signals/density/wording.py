"""A window's levels in plain words."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from detector.signals.density.levels import BYTES, ENTROPY, FLOWS, PEERS, REGULARITY
from stream_features.kernels import inline
from stream_features.services import ALL_SERVICES, INSIDE, service_text

KINDS: tuple[Any, ...] = ("burst", "port_scan", "regular", "sweep", "upload")  # by the level that marks each


@inline
def leading_level(point: np.ndarray, host_view: Any) -> int:
    """The level that best names a point's shape. More peers or ports bring more flows, so they go first."""
    flows, entropy, regularity, peers, sent = point[0], point[1], point[2], point[3], point[4]
    if sent > max(flows, entropy, regularity, peers):
        return BYTES
    if host_view and entropy > max(0.4 * flows, peers, 0.5 * regularity):
        return ENTROPY
    if max(peers, 0 if host_view else entropy) > max(0.4 * flows, 0.25 * regularity):
        return PEERS
    return FLOWS if flows >= 0.25 * regularity else REGULARITY


def sentence(
    level: int,
    service: int,
    window: float,
    value: Sequence[float],
    usual: Sequence[float] | None,
    similar: Sequence[float],
) -> str:
    """Says what a host did, without naming it. The figures are in plain units."""
    name = "" if service == ALL_SERVICES else service_text(service)
    on = f" on {name}" if name else ""
    during = f"in {window / 60:g} min" if window % 60 == 0 else f"in {window:g} s"
    side = "" if service == ALL_SERVICES or service & INSIDE else "outside "
    flows, peers = _counted(value[FLOWS], "flow"), _counted(value[PEERS], f"{side}host")
    spell: Callable[[float], str]
    if level == REGULARITY and value[level] <= similar[level]:  # only the paper's raw variance leads so
        return f"opened {flows}{on} {during} at unusually uneven intervals"
    if level == REGULARITY:
        did, verb, spell = f"opened {flows}{on} {during} at intervals that varied by", "varies by", _variation
        did = f"{did} {spell(value[level])}"
    elif level == BYTES:
        did, verb, spell = f"sent {_size(value[level])} in one flow{on}", "sends at most", _size
    elif level == ENTROPY:
        did, verb, spell = f"spread {flows} over about {_ports(value[level])} ports {during}", "uses", _ports
    elif level == PEERS:
        did, verb, spell = f"reached {peers}{on} {during}", "reaches", _whole
    else:
        did, verb, spell = f"opened {flows} to {peers}{on} {during}", "opens", _whole
    if usual is None:
        return f"{did}, against {spell(similar[level])} for similar hosts"
    return f"{did}; it usually {verb} {spell(usual[level])}, and similar hosts {spell(similar[level])}"


def _whole(number: float) -> str:
    return f"{number:,.0f}"


def _counted(number: float, noun: str) -> str:
    return f"{_whole(number)} {noun}{'' if number == 1 else 's'}"


def _ports(bits: float) -> str:
    """As many ports, used evenly, would have this entropy."""
    return _whole(float(f"{2**bits:.2g}"))


def _variation(regularity: float) -> str:
    return f"{np.exp(-regularity):.0%}" + (" or less" if regularity >= 2.99 else "")


def _size(count: float) -> str:
    power = min(int(np.log10(max(count, 1) * 1.005) // 3), 4)
    return f"{float(f'{count / 1000**power:.3g}'):g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
