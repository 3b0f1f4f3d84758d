"""The kinds of attack: what each looks like in flows, and how its trials differ."""

from typing import Literal, NamedTuple

from detector.study.simulator.columns import DAY, GB, HOUR, KB, MB, MINUTE, TCP, UDP
from stream_features.errors import UserError


class Variety(NamedTuple):
    """The ranges from which a trial draws its pace and size, log-uniformly, and its jitter."""

    pace: tuple[float, float] = (1, 1)
    size: tuple[float, float] = (1, 1)
    most_jitter: float | None = None


class Shape(NamedTuple):
    flows: int
    gap: float  # mean seconds between them
    jitter: float  # each gap varies by up to this share
    peers: Literal[
        "neighbours", "neighbour", "workstations", "home server", "outsider", "own server", "mail servers"
    ]
    services: tuple[tuple[int, int], ...]  # the first is the usual one; port 0 stands for every port
    sent: float  # median bytes a flow
    received: float = 0
    duration: float = 0
    spread: float = 0  # of those three, log-normal
    growth: float = 1  # the last flows come this many times as fast as the first
    variety: Variety = Variety()
    # What stays as it is at another pace or size: each flow's bytes, the number of flows, the attack's
    # length, or its length and its total of bytes.
    keeps: Literal["bytes", "flows", "length", "total"] = "bytes"

    @property
    def length(self) -> float:
        """Seconds, at the usual pace and size."""
        return max(self.flows * self.gap, self.duration)


def _tcp(*ports: int) -> tuple[tuple[int, int], ...]:
    return tuple((TCP, port) for port in ports)


_SWEPT = _tcp(445, 22, 3389, 23, 135, 1433, 5900, 80)
_FLOODED = (*_tcp(80, 443), (UDP, 53), (UDP, 123))
_LOGINS = _tcp(22, 3389, 21, 445, 1433)
_CALLED = _tcp(443, 80, 8080)
_UPLOADED = _tcp(443, 22, 80, 8443)

_LOUD = {
    "sweep": Shape(1000, 0.1, 0.5, "neighbours", _SWEPT, 62),
    "port_scan": Shape(1000, 0.05, 0.5, "neighbour", _tcp(0), 60, 54),
    "slow_sweep": Shape(360, 5, 0.5, "neighbours", _SWEPT, 62),
    "brute_force": Shape(600, 1, 0.5, "neighbour", _LOGINS, 1.5 * KB, 2.5 * KB, 2, 0.1),
    "flood": Shape(12_000, 0.005, 1, "outsider", _FLOODED, 60),
    "dns_tunnel": Shape(3000, 0.2, 0.8, "outsider", ((UDP, 53),), 210, 260, 0.1, 0.15),
    "spam": Shape(1100, 1.6, 1, "mail servers", _tcp(25), 900, 400, 4, 0.8),
    "upload": Shape(5, 60, 0.3, "outsider", _UPLOADED, 200 * MB, 2 * MB, 40, 0.05, keeps="flows"),
}
_BEACON = Shape(120, 30, 0.02, "own server", _CALLED, 900, 400, 0.3, 0.05, keeps="length")
_PIECES = Shape(125, 28, 0.5, "own server", _UPLOADED, 4 * MB, 20 * KB, 5, 0.05, keeps="total")
_PULL = Shape(200, 18, 0.5, "home server", _tcp(445), 200 * KB, 250 * MB, 10, 0.5, keeps="total")
_SESSION = Shape(1, 0, 0, "own server", _tcp(443, 4444, 22), 2 * MB, 200 * KB, 12 * HOUR, keeps="flows")
_QUIET = {
    "beacon": _BEACON._replace(variety=Variety((0.5, 6), (0.25, 16), 0.3)),
    "split_upload": _PIECES._replace(variety=Variety(pace=(1, 8))),
    "pull": _PULL._replace(variety=Variety((0.1, 10), (0.5, 4))),
    "lateral": Shape(4, 14 * MINUTE, 0.4, "workstations", _tcp(445, 3389, 5985), 40 * KB, 80 * KB, 60, 1.0),
}
_SLOW = {
    "slow_beacon": _BEACON._replace(flows=96, gap=5 * MINUTE, variety=Variety((0.25, 5), (0.25, 16), 0.5)),
    "long_session": _SESSION._replace(variety=Variety(size=(0.1, 10))),
    "slow_upload": _PIECES._replace(flows=250, gap=173, variety=Variety((1, 8), (1, 8))),
}
SHAPES = {
    **{kind: shape._replace(variety=Variety((0.5, 2), (0.5, 2))) for kind, shape in _LOUD.items()},
    **_QUIET,
    **_SLOW,
    "controller": _BEACON._replace(flows=2880),  # stands in for a day of a real one's flows
    "day_long": Shape(DAY // 2, 2, 0.5, "neighbours", _SWEPT, 62),
    "worm": Shape(3 * HOUR, 2, 0.5, "neighbours", _tcp(445), 62),
    # From one flow in five minutes to two a second, in six hours.
    "ramp": Shape(6750, 3.2, 0.5, "neighbours", _SWEPT, 62, growth=600),
    "long_upload": Shape(1, 0, 0, "outsider", _tcp(443), 5 * GB, 50 * MB, 2 * HOUR, keeps="flows"),
    "quiet_intruder": Shape(5, 10 * MINUTE, 0.4, "neighbours", _tcp(445, 3389), 40 * KB, 80 * KB, 60, 1.0),
}
KINDS = tuple(SHAPES)
LOUD_KINDS, QUIET_KINDS, SLOW_KINDS = tuple(_LOUD), tuple(_QUIET), tuple(_SLOW)
STANDARD_KINDS = LOUD_KINDS + QUIET_KINDS  # each is over in an hour or so


def kind_named(name: str) -> str:
    """
    >>> kind_named("Port scan")
    'port_scan'
    """
    kind = name.lower().replace("-", "_").replace(" ", "_")
    if kind not in SHAPES:
        raise UserError(f"unknown attack {name!r}: choose from {', '.join(KINDS)}")
    return kind
