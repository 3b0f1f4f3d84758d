"""The Elastic Common Schema: Packetbeat, Filebeat and Elastic's integrations."""

import re

import numpy as np

from stream_features.flows import INTERIM, LAST_PART, PART, WHOLE
from stream_features.formats.candidates import CLIENT, FIRST_SEEN, SENDER, Candidates
from stream_features.formats.catalog.firewalls import fortigate_sessions
from stream_features.formats.catalog.netflow import icmp_type_in_port
from stream_features.formats.declaration import Format
from stream_features.formats.numbers import ABSENT

_ECS_NOT_FLOWS = re.compile(
    r"(zeek|corelight|network_traffic)\.(?!flow$|conn$|connection$)"
    r"|(.*\.)?(alert|anomaly|dhcp.*|dns|fileinfo|http|icmp|metric|signal|smb|ssh|stats|threat|tls)$"
    # Packetbeat names each transaction inside a flow after its protocol.
    r"|(amqp|cassandra|memcache|mongodb|mysql|nfs|pgsql|redis|sip|thrift)$"
)


def _ecs(candidates: Candidates) -> None:
    cells = candidates.cells
    for field in ("dataset", "kind"):
        candidates.skip(cells.words(field, lambda kind: bool(_ECS_NOT_FLOWS.match(kind))), "not_a_flow")
    if "final" in cells:
        going_on, over = (PART, LAST_PART) if candidates.options.delta_reports else (INTERIM, WHOLE)
        candidates.extent = cells.words(
            "final", lambda final: {"false": going_on, "true": over}.get(final, WHOLE)
        )
    if candidates.options.one_way is None:
        one_way = cells.has("netflow") | cells.words("dataset", lambda name: name.endswith("vpcflow"))
        candidates.direction[:] = np.where(one_way, SENDER, np.where(cells.has("final"), FIRST_SEEN, CLIENT))
    candidates.icmp_type = np.where(candidates.port > 0, icmp_type_in_port(candidates), ABSENT)
    if "type_and_code" in cells:
        candidates.icmp_type = np.maximum(candidates.icmp_type, cells.numbers("type_and_code") >> 8)
    fortigate_sessions(candidates)


ECS = Format(
    "ecs",
    dict(
        # Filebeat works out event.start only from times that count from the exporter's boot.
        start="event.start|netflow.flow_start_milliseconds|netflow.flow_start_microseconds"
        "|netflow.flow_start_nanoseconds|netflow.flow_start_seconds",
        logged="@timestamp",
        end="event.end|netflow.flow_end_milliseconds|netflow.flow_end_microseconds"
        "|netflow.flow_end_nanoseconds|netflow.flow_end_seconds",
        duration="event.duration",
        host="source.ip",
        peer="destination.ip",
        proto="network.iana_number|network.transport",
        port="destination.port",
        src_port="source.port",
        bytes_sent="source.bytes",
        bytes_received="destination.bytes",
        bytes_total="network.bytes",
        packets_sent="source.packets",
        packets_received="destination.packets",
        packets_total="network.packets",
        application="network.protocol",
        sensor="observer.name|observer.hostname|observer.ip|device.ip|agent.name",
        sampling_rate="netflow.sampling_interval",
        tcp_flags="netflow.tcp_control_bits",
        type_and_code="netflow.icmp_type_code_ipv4|netflow.icmp_type_code_ipv6",
        flow_id="flow.id",
        community_id="network.community_id",
        dataset="suricata.eve.event_type|event.dataset|data_stream.dataset|type",
        kind="event.kind",
        final="flow.final",
        log_type="fortinet.firewall.type",
        log_id="event.code",
        action="event.action",
        netflow="netflow.type|netflow.exporter.version",
    ),
    marks=("source.ip", "destination.ip", "network.transport", "_source.source.ip"),
    wrappers=("_source",),
    signs=("event.start", "event.dataset", "event.duration", "network.transport", "source.bytes"),
    rules=_ecs,
    duration_unit="ns",
)
