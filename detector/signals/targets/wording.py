"""An attack in words: its kind, its rate, where it comes from, and a filter that matches it."""

from collections import Counter
from collections.abc import Iterable, Iterator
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
from stream_features.formats.protocols import ICMP, ICMPV6, PROTOCOL_NAMES, SYN, TCP, UDP, WITH_PORTS
from stream_features.networks import address_text, network_text
from stream_features.services import (
    port_of,
    proto_of,
    protocol_name,
    service_code,
    service_text,
    split_service,
)

_NEARLY_ALL = 0.85
_LEADING = 0.1  # the least share for which a network is named
_SHOWN = 8
_PCAP_PROTOCOLS = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMPV6: "icmp6"}
# Services that answer a small question at length, by their port.
_AMPLIFIERS = {
    17: "QOTD", 19: "CHARGEN", 53: "DNS", 69: "TFTP", 111: "portmap", 123: "NTP", 137: "NetBIOS", 161: "SNMP",
    389: "CLDAP", 427: "SLP", 520: "RIP", 1434: "SQL Server", 1900: "SSDP", 3283: "ARD", 3389: "RDP",
    3702: "WS-Discovery", 5353: "mDNS", 5683: "CoAP", 11211: "memcached",
}  # fmt: skip


class Vector(NamedTuple):
    """What nearly all of an attack on one protocol has in common. An empty list means that it varies."""

    proto: int
    ports: list[int]
    src_ports: list[int]
    answered: bool
    only_syn: bool  # as far as the sensor says
    has_flags: bool

    @property
    def reflected(self) -> bool:
        served = all(port < 1024 or port in _AMPLIFIERS for port in self.src_ports)
        return bool(self.src_ports) and served and self.proto in (TCP, UDP)

    @property
    def kind(self) -> str:
        if self.reflected:
            services = dict.fromkeys(_AMPLIFIERS.get(port, "UDP") for port in self.src_ports if port)
            return f"{'TCP' if self.proto == TCP else '/'.join(services)} reflection"
        if self.answered and self.proto not in (ICMP, ICMPV6):
            return "application"
        if self.proto == TCP and self.only_syn:
            return "SYN"
        return protocol_name(self.proto).upper() if self.proto in PROTOCOL_NAMES else "IP"

    @property
    def on(self) -> str:
        services = [service_text(service_code(self.proto, port)) for port in self.ports]
        return f" on {listed(services)}" if services else ""

    def tests(self, ipv6: bool) -> list[str]:
        """In a pcap filter."""
        tests = [_PCAP_PROTOCOLS.get(self.proto, f"proto {self.proto}")] if self.proto >= 0 else []
        # Fragments have no ports, and flow records give them port 0.
        fragment = "ip6[6] = 44" if ipv6 else "ip[6:2] & 0x1fff != 0"
        for end, ports in (("src", self.src_ports), ("dst", self.ports)):
            tests += _any_of(f"{end} port {port}" if port else fragment for port in ports)
        # Without flags a flood of ACKs looks the same, and the filter must match it too.
        if self.kind == "SYN" and self.has_flags and not ipv6:
            tests.append("tcp[tcpflags] & (tcp-syn|tcp-ack) = tcp-syn")
        return tests


class Account:
    """Of one row of ATTACK. Shares come from its latest reports, and totals from all."""

    def __init__(self, attack: Any) -> None:
        self._attack, self.is_spray = attack, attack["rule"] >= SPRAY
        samples = np.zeros(min(attack["reports"], KEPT), SAMPLE)
        for name in SAMPLE.names or ():
            samples[name] = attack[name][: len(samples)]
        self._samples = samples
        self._sources = _addresses(samples["source_hi"], samples["source_lo"])
        self._targets = _addresses(samples["target_hi"], samples["target_lo"])
        self._free = int(free_bits(samples["target_hi"][0], int(RULES[attack["rule"]]["level"])))
        self.network = network_text(self._targets[0], self._free)
        self._vectors = main, *others = list(_vectors(samples, self.is_spray))
        port = main.ports[0] if len(main.ports) == 1 else -1
        self._service = split_service(service_code(-1, -1) if others else service_code(main.proto, port))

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
        rate = max(rate, float(attack["peak"]))
        networks, filter_ = self._networks(), self._filter()
        deed = self._spray(span, rate) if self.is_spray else self._flood(span, rate)
        title = "Attempts" if self.is_spray else "Packets"
        return Reason(
            kind="spray" if self.is_spray else "flood",
            text=f"{self._where()}{deed}, {self._whence(networks)}; {self._usual()}. Filter: {filter_}",
            view="target",
            window=RULES[attack["rule"]]["window"].item() / SECOND,
            proto=proto,
            port=port,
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
            served=not self.is_spray and all(vector.kind == "application" for vector in self._vectors),
        )

    def let_in(self) -> Reason | None:
        sources = [address_text(hi, lo) for hi, lo in self._attack["let_in"].tolist() if hi or lo]
        if not sources:
            return None
        proto, port = self._service
        return Reason(
            kind="break_in",
            text=(
                f"{self._where()}had a long session or a large download{self._vectors[0].on} "
                f"by {listed(sources)}, which took part in a spray of logins; it may have succeeded"
            ),
            view="target",
            window=RULES[SPRAY]["window"].item() / SECOND,
            proto=proto,
            port=port,
            share=1.0,
            peer=sources[0],
            peer_ranges=sources if len(sources) > 1 else [],
        )

    def _where(self) -> str:
        return f"and the rest of {self.network} " if self._free else ""

    def _flood(self, span: int, rate: float) -> str:
        attack, name = self._attack, listed([_flood_text(vector) for vector in self._vectors])
        each = attack["bytes"] / attack["packets"]
        bits = f" ({size_text(8 * each * rate).removesuffix('B')}bit/s)" if each else ""
        if self._free and name.startswith("a SYN") and 2 * len(set(self._sources)) < len(self._sources):
            name = f"a wave of scans, or {name}"
        return (
            f"received {name}: {_about(attack['flows'])} flows in {span_text(span)}, "
            f"at up to {_rounded(rate)} packets a second{bits}"
        )

    def _spray(self, span: int, rate: float) -> str:
        attempts = f"{_about(self._attack['flows'])} login attempts{self._vectors[0].on}"
        return f"received {attempts} in {span_text(span)}, at up to {_rounded(60 * rate)} a minute"

    def _whence(self, networks: list[Count]) -> str:
        sources, sampled = len(set(self._sources)), len(self._sources)
        leaders = [count for count in networks[:3] if count.flows >= _LEADING * sampled]
        shares = [f"{count.name} ({count.flows / sampled:.0%})" for count in leaders]
        if 0.95 * sampled <= sources and sampled >= 32:
            many = "sources that hardly ever repeat"
        else:
            many = f"at least {sources:,} sources"
        return f"from {many}, " + (f"led by {listed(shares)}" if shares else "spread over many networks")

    def _usual(self) -> str:
        rule = RULES[self._attack["rule"]]
        if self._attack["usual"] * rule["times"] < rule["floor"]:
            return "it usually receives few such"
        return f"that is {self._attack['pressure'] * rule['times']:,.0f} times its usual peak"

    def _networks(self) -> list[Count]:
        """The narrowest prefixes that tell something. Spoofed sources are spread over all."""
        for narrow, wide in ((8, 64), (16, 80), (24, 96)):
            top = _counts(network_text(source, wide if source >> 64 else narrow) for source in self._sources)
            if top[0].flows >= _LEADING * len(self._sources):
                break
        return top

    def _filter(self) -> str:
        """For tcpdump, and easily read into an access list."""
        ways = [" and ".join(vector.tests(":" in self.network)) for vector in self._vectors]
        ways = [f"({way})" for way in ways] if len(ways) > 1 else ways
        networks = _common(network_text(source, 64 if source >> 64 else 8) for source in self._sources)
        return " and ".join(
            [
                f"dst {'net' if self._free else 'host'} {self.network}",
                *(_any_of(ways) if "" not in ways and "()" not in ways else ()),
                *_any_of(f"src net {network}" for network in networks),
            ]
        )


def _vectors(samples: np.ndarray, is_spray: bool) -> Iterator[Vector]:
    """The greatest first. A reflection draws in some ICMP from reflectors that are gone, which makes none."""
    services: Any = samples["service"].astype(np.int64)
    protos = Counter(map(proto_of, services.tolist())).most_common(3)
    for proto, count in protos:
        if count < protos[0][1] / 6:
            break
        own = proto_of(services) == proto
        ports, src_ports = (
            [port for port in _common(np.asarray(column).tolist()) if port >= 0]
            * (proto in (*WITH_PORTS, -1))
            for column in (port_of(services[own]), samples["src_port"][own])
        )
        vector = Vector(
            proto,
            ports,
            src_ports if any(src_ports) and not is_spray else [],
            is_spray or np.mean(samples["lane"][own] == CALLS) > 0.5,
            np.isin(samples["tcp_flags"][own] & 63, (0, SYN)).mean() >= _NEARLY_ALL,
            np.mean(samples["tcp_flags"][own] > 0) >= _NEARLY_ALL,
        )
        yield vector._replace(ports=[]) if vector.reflected else vector


def _flood_text(vector: Vector) -> str:
    spelled_with_a_vowel = vector.kind.startswith(("A", "E", "H", "I", "L", "M", "N", "R", "S", "a", "m"))
    article = (
        "an" if spelled_with_a_vowel and not vector.kind.startswith(("SYN", "Net", "RIP", "mem")) else "a"
    )
    return f"{article} {vector.kind} flood{vector.on}"


def _common(values: Iterable[Any]) -> list[Any]:
    """The three or fewer frequent values, if together they are nearly all."""
    counts = Counter(values)
    chosen = [value for value, count in counts.most_common(3) if count > max(counts.total() / 25, 1)]
    return sorted(chosen) if sum(counts[value] for value in chosen) >= _NEARLY_ALL * counts.total() else []


def _any_of(tests: Iterable[str]) -> list[str]:
    given = list(tests)
    return [f"({' or '.join(given)})"] if len(given) > 1 else given


def _addresses(highs: np.ndarray, lows: np.ndarray) -> list[int]:
    return [hi << 64 | lo for hi, lo in zip(highs.tolist(), lows.tolist(), strict=True)]


def _counts(names: Iterable[str]) -> list[Count]:
    return [Count(name=name, flows=count) for name, count in Counter(names).most_common(_SHOWN)]


def _about(count: int) -> str:
    """What came before the first report and after the last is not counted."""
    return f"about {_rounded(count)}"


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
