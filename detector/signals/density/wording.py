"""A window's levels in plain words."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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


class Deed(NamedTuple):
    """What one window showed. Of a habit, only its peaks are known, and they need not have come together."""

    level: int  # that names it
    service: int
    window: float
    value: Sequence[float]  # the peaks, in plain units
    flows_then: int | None = None  # at the peak of ports
    peers_then: int | None = None  # at the peak of flows
    ports: int | None = None
    overflowed: bool = False  # the peak of flows follows from their rate
    flagged: int = 0  # flows in all
    sent: int = 0  # bytes in all
    peer: str | None = None  # that most went to
    only_peer: bool = False
    answered: Sequence[str] = ()


def sentence(deed: Deed, usual: Sequence[float] | None, similar: Sequence[float], built_in: bool) -> str:
    """Says what a host did, without naming it. `built_in` says that `similar` was not measured."""
    level = deed.level
    if level == REGULARITY and deed.value[level] <= similar[level]:  # only the paper's raw variance leads so
        return f"opened {_counted(deed.value[FLOWS], 'flow')}{_where(deed)} at unusually uneven intervals"
    tell, verb, spell = _WORDS[level]
    did, limit = tell(deed), spell(similar[level])
    others = f"a built-in limit of {limit}" if built_in else f"{limit} for similar hosts"
    if usual is None:
        text = f"{did}, against {others}"
    else:
        others = f"the built-in limit is {limit}" if built_in else f"similar hosts {limit}"
        text = f"{did}; it usually {verb} {spell(usual[level])}, and {others}"
    return f"{text}; among those that answered: {', '.join(deed.answered)}" if deed.answered else text


def _on(deed: Deed) -> str:
    name = "" if deed.service == ALL_SERVICES else service_text(deed.service)
    return f" on {name}" if name else ""


def _where(deed: Deed) -> str:
    return _on(deed) + (
        f" in {deed.window / 60:g} min" if deed.window % 60 == 0 else f" in {deed.window:g} s"
    )


def _hosts(deed: Deed, number: float) -> str:
    return _counted(
        number, "host" if deed.service == ALL_SERVICES or deed.service & INSIDE else "outside host"
    )


def _in_all(deed: Deed) -> str:
    longer = deed.flagged > deed.value[FLOWS] or deed.overflowed
    return f" ({deed.flagged:,} flagged flows in all)" if longer else ""


def _mostly(deed: Deed) -> str:
    return f"{' to' if deed.only_peer else ', mostly to'} {deed.peer}" if deed.peer else ""


def _burst(deed: Deed) -> str:
    to = "" if deed.peers_then is None else f" to {_hosts(deed, deed.peers_then)}"
    if deed.peers_then == 1 and deed.peer:
        to = f" to {deed.peer}" if deed.only_peer else ""
    mostly = f", mostly to {deed.peer}" if deed.peer and deed.peer not in to else ""
    flows = _counted(deed.value[FLOWS], "flow")
    did = f"opened flows at a rate of {_whole(deed.value[FLOWS])}" if deed.overflowed else f"opened {flows}"
    return f"{did}{to}{_where(deed)}{mostly}{_in_all(deed)}"


def _port_scan(deed: Deed) -> str:
    if deed.ports is None:
        return f"spread its flows as if evenly over {_even_ports(deed.value[ENTROPY])} ports{_where(deed)}"
    mostly = f", mostly to {deed.peer}" if deed.peer else ""
    return f"spread {deed.flows_then:,} flows over {deed.ports:,} ports{_where(deed)}{mostly}{_in_all(deed)}"


def _regular(deed: Deed) -> str:
    did = f"opened up to {_counted(deed.value[FLOWS], 'flow')}{_where(deed)}{_mostly(deed)}"
    return f"{did}, at intervals that varied by {_variation(deed.value[REGULARITY])}"


def _sweep(deed: Deed) -> str:
    return f"reached {_hosts(deed, deed.value[PEERS])}{_where(deed)}{_in_all(deed)}"


def _upload(deed: Deed) -> str:
    largest = size_text(deed.value[BYTES])
    if deed.flagged <= 1:
        return f"sent {largest}{_mostly(deed)}{_on(deed)} in one flow"
    to = f"{_mostly(deed)}{_on(deed)}" if deed.only_peer else f"{_on(deed)}{_mostly(deed)},"
    return f"sent {size_text(deed.sent)}{to} in {deed.flagged:,} flows of up to {largest}"


def _whole(number: float) -> str:
    return f"{number:,.0f}"


def _counted(number: float, noun: str) -> str:
    return f"{_whole(number)} {noun}{'' if number == 1 else 's'}"


def _even_ports(bits: float) -> str:
    """As many ports, used evenly, would have this entropy."""
    return _whole(float(f"{2**bits:.2g}"))


def _variation(regularity: float) -> str:
    return f"{np.exp(-regularity):.0%}" + (" or less" if regularity >= 2.99 else "")


def size_text(count: float) -> str:
    power = min(int(np.log10(max(count, 1) * 1.005) // 3), 4)
    return f"{float(f'{count / 1000**power:.3g}'):g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


# By level: what the host did, and how its habit and the limit are told.
_WORDS: dict[int, tuple[Callable[[Deed], str], str, Callable[[float], str]]] = {
    FLOWS: (_burst, "opens", _whole),
    ENTROPY: (_port_scan, "uses", lambda bits: f"about {_even_ports(bits)}"),
    REGULARITY: (_regular, "varies by", _variation),
    PEERS: (_sweep, "reaches", _whole),
    BYTES: (_upload, "sends at most", lambda count: f"{size_text(count)} a flow"),
}
