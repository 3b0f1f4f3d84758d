"""An attack in words: its kind, its rate, where it comes from, and a filter that matches it."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from detector.records.incident import Chart, Count, Reason
from detector.records.times import to_datetime
from detector.signals.density.wording import size_text
from detector.signals.sums.reading import listed
from detector.signals.targets.attacks import KEPT, SAMPLE
from detector.signals.targets.loads import CALLS
from detector.signals.targets.reports import RULES, SPRAY, free_bits
from stream_features.flows import SECOND
from stream_features.formats.protocols import ICMP, ICMPV6, SYN, TCP, UDP, WITH_PORTS
from stream_features.networks import address_text, network_text
from stream_features.services import port_of, proto_of, protocol_name, service_code, service_text

_NEARLY_ALL = 0.85
_SHOWN = 8
# Services that answer a small question at length, by their port.
_AMPLIFIERS = {
    17: "QOTD", 19: "CHARGEN", 53: "DNS", 69: "TFTP", 111: "portmap", 123: "NTP", 137: "NetBIOS", 161: "SNMP",
    389: "CLDAP", 427: "SLP", 520: "RIP", 1434: "SQL Server", 1900: "SSDP", 3283: "ARD", 3389: "RDP",
    3702: "WS-Discovery", 5353: "mDNS", 5683: "CoAP", 11211: "memcached",
}  # fmt: skip


class Shape(NamedTuple):
    """What nearly all of an attack has in common. An empty list means that it varies."""

    protos: list[int]
    ports: list[int]
    src_ports: list[int]
    answered: bool
    only_syn: bool  # as far as the sensor says

    @property
    def reflected(self) -> bool:
        served = all(port < 1024 or port in _AMPLIFIERS for port in self.src_ports)
        return bool(self.src_ports) and served and self.protos in ([TCP], [UDP]) and self.src_ports != [0]

    @property
    def name(self) -> str:
        if self.reflected:
            services = [_AMPLIFIERS.get(port, "UDP") for port in self.src_ports if port]
            return (
                f"{'TCP' if self.protos == [TCP] else listed(list(dict.fromkeys(services)))} reflection flood"
            )
        if self.answered and self.protos not in ([ICMP], [ICMPV6]):
            return "application flood"
        if self.protos == [TCP] and self.only_syn:
            return "SYN flood"
        return f"{listed([protocol_name(proto).upper() for proto in self.protos] or ['mixed'])} flood"


class Account:
    """Of one row of ATTACK. Shares come from its latest reports, and totals from all."""

    def __init__(self, attack: Any) -> None:
        self._attack, self.is_spray = attack, attack["rule"] >= SPRAY
        samples = np.zeros(min(attack["reports"], KEPT), SAMPLE)
        for name in SAMPLE.names or ():
            samples[name] = attack[name][: len(samples)]
        # What the target is usually sent comes along, mostly in other lanes.
        self._samples = samples = samples[samples["lane"] == np.bincount(samples["lane"]).argmax()]
        self._sources = _addresses(samples["source_hi"], samples["source_lo"])
        self._targets = _addresses(samples["target_hi"], samples["target_lo"])
        self._free = int(free_bits(samples["target_hi"][0], int(RULES[attack["rule"]]["level"])))
        self.network = network_text(self._targets[0], self._free)
        self.shape = _shape(samples)
        proto = self.shape.protos[0] if len(self.shape.protos) == 1 else -1
        self._service = proto, self.shape.ports[0] if len(self.shape.ports) == 1 else -1

    def peers(self) -> list[Count]:
        return _counts(address_text(*divmod(source, 1 << 64)) for source in self._sources)

    def ports(self) -> list[Count]:
        return _counts(filter(None, map(service_text, self._samples["service"].tolist())))

    def reason(self) -> Reason:
        attack, (proto, port) = self._attack, self._service
        step, span = int(attack["step"]), int(attack["last_seen"] - attack["first_seen"])
        values = attack["chart"][: span // step + 1]
        # A burst that is shorter than a step was faster than its step shows.
        rate = int(values.max()) * SECOND / (step if span >= step else max(span, step // 100))
        networks, filter_ = self._networks(), self._filter()
        deed = self._spray(span, rate) if self.is_spray else self._flood(span, rate)
        title = "Attempts" if self.is_spray else "Packets"
        return Reason(
            kind="spray" if self.is_spray else "flood",
            text=f"{self._where()}{deed}, {self._whence(networks)}; {self._usual()}. Filter: {filter_}",
            view="target",
            window=RULES[attack["rule"]]["window"].item() / SECOND,
            proto=protocol_name(proto) if proto >= 0 else None,
            port=port if port >= 0 else None,
            share=1.0,
            chart=Chart(
                title=title,
                unit=title.lower(),
                start=to_datetime(int(attack["first_seen"])),
                step=step / SECOND,
                values=values.astype(float).tolist(),
            ),
            flows=int(attack["flows"]),
            bytes_received=int(attack["bytes"]) or None,
            amount=round(rate, 3),
            networks=networks,
            filter=filter_,
        )

    def let_in(self) -> Reason | None:
        sources = [address_text(hi, lo) for hi, lo in self._attack["let_in"].tolist() if hi or lo]
        if not sources:
            return None
        proto, port = self._service
        return Reason(
            kind="break_in",
            text=(
                f"{self._where()}had a long session or a large download{self._on()} by {listed(sources)}, "
                "which took part in a spray of logins; it may have succeeded"
            ),
            view="target",
            window=RULES[SPRAY]["window"].item() / SECOND,
            proto=protocol_name(proto) if proto >= 0 else None,
            port=port,
            share=1.0,
            peer=sources[0],
            peer_ranges=sources if len(sources) > 1 else [],
        )

    def _where(self) -> str:
        return f"and the rest of {self.network} " if self._free else ""

    def _on(self) -> str:
        if len(self.shape.protos) > 1:
            return ""
        services = [service_text(service_code(self._service[0], port)) for port in self.shape.ports]
        return f" on {listed(services)}" if services and not self.shape.reflected else ""

    def _flood(self, span: int, rate: float) -> str:
        attack, name = self._attack, self.shape.name
        each = attack["bytes"] / attack["packets"]
        bits = f" ({size_text(8 * each * rate).removesuffix('B')}bit/s)" if each else ""
        if self._free and name == "SYN flood" and 2 * len(set(self._sources)) < len(self._sources):
            name = "wave of scans or a SYN flood"
        article = (
            "an" if name.startswith(("app", "ICMP", "IP", "SN", "SS", "SL", "SQ", "NT", "R", "A")) else "a"
        )
        return (
            f"received {article} {name}{self._on()}: {attack['flows']:,} flows in {span_text(span)}, "
            f"at up to {_rounded(rate)} packets a second{bits}"
        )

    def _spray(self, span: int, rate: float) -> str:
        return (
            f"received {self._attack['flows']:,} login attempts{self._on()} in {span_text(span)}, "
            f"at up to {_rounded(60 * rate)} a minute"
        )

    def _whence(self, networks: list[Count]) -> str:
        sources, sampled = len(set(self._sources)), len(self._sources)
        shares = [f"{count.name} ({count.flows / sampled:.0%})" for count in networks[:3]]
        if 0.95 * sampled <= sources and sampled >= 32:
            many = "sources that hardly ever repeat"
        else:
            many = f"at least {sources:,} sources"
        return f"from {many}, led by {listed(shares)}"

    def _usual(self) -> str:
        rule = RULES[self._attack["rule"]]
        if self._attack["usual"] * rule["times"] < rule["floor"]:
            return "it usually receives few such"
        return f"that is {self._attack['pressure'] * rule['times']:,.0f} times its usual peak"

    def _networks(self) -> list[Count]:
        """The narrowest prefixes that tell something. Spoofed sources are spread over all."""
        for narrow, wide in ((8, 64), (16, 80), (24, 96)):
            top = _counts(network_text(source, wide if source >> 64 else narrow) for source in self._sources)
            if 10 * top[0].flows >= len(self._sources):
                break
        return top

    def _filter(self) -> str:
        """For tcpdump, and easily read into an access list."""
        shape, parts = self.shape, [f"dst {'net' if self._free else 'host'} {self.network}"]
        named = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMPV6: "icmp6"}
        parts += _any_of(named.get(proto, f"proto {proto}") for proto in shape.protos)
        if set(shape.protos) <= set(WITH_PORTS):
            # Fragments have no ports, and flow records give them port 0.
            fragment = "ip6[6] = 44" if ":" in self.network else "ip[6:2] & 0x1fff != 0"
            for end, ports in (("src", shape.src_ports), ("dst", [] if shape.reflected else shape.ports)):
                parts += _any_of(f"{end} port {port}" if port else fragment for port in ports)
        if shape.name == "SYN flood" and not self.is_spray and ":" not in self.network:
            parts.append("tcp[tcpflags] & (tcp-syn|tcp-ack) = tcp-syn")
        networks = _common(network_text(source, 64 if source >> 64 else 8) for source in self._sources)
        return " and ".join(dict.fromkeys([*parts, *_any_of(f"src net {network}" for network in networks)]))


def _shape(samples: np.ndarray) -> Shape:
    # A reflection draws in the errors of reflectors that are gone.
    protos = _common(proto_of(samples["service"].astype(np.int64)).tolist(), least=1 - _NEARLY_ALL)
    if protos:  # the others' ports would blur theirs
        samples = samples[np.isin(proto_of(samples["service"].astype(np.int64)), protos)]
    ports, flags = port_of(samples["service"].astype(np.int64)), samples["tcp_flags"] & 63
    src_ports = _common(samples["src_port"].tolist())
    return Shape(
        [proto for proto in protos if proto >= 0],
        [port for port in _common(ports.tolist()) if port >= 0],
        src_ports if src_ports != [0] else [],
        samples["lane"][0] == CALLS,
        np.mean((flags == SYN) | (flags == 0)) >= _NEARLY_ALL,
    )


def _common(values: Iterable[Any], least: float = 0.04) -> list[Any]:
    """The three or fewer values with over that share each, if together they are nearly all."""
    counts = Counter(values)
    chosen = [value for value, count in counts.most_common(3) if count > max(least * counts.total(), 1)]
    return sorted(chosen) if sum(counts[value] for value in chosen) >= _NEARLY_ALL * counts.total() else []


def _any_of(tests: Iterable[str]) -> list[str]:
    given = list(tests)
    return [f"({' or '.join(given)})"] if len(given) > 1 else given


def _addresses(highs: np.ndarray, lows: np.ndarray) -> list[int]:
    return [hi << 64 | lo for hi, lo in zip(highs.tolist(), lows.tolist(), strict=True)]


def _counts(names: Iterable[str]) -> list[Count]:
    return [Count(name=name, flows=count) for name, count in Counter(names).most_common(_SHOWN)]


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.0f}"


def span_text(span: int) -> str:
    """>>> [span_text(span) for span in (0, 23_000, 95 * SECOND, 600 * SECOND, 9000 * SECOND)]
    ['under a second', 'under a second', '95 s', '10 min', '2.5 h']
    """
    if (seconds := span / SECOND) < 1:
        return "under a second"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
