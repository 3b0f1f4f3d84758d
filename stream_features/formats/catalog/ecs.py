"""The Elastic Common Schema: Packetbeat, Filebeat and Elastic's integrations."""

import re

import numpy as np

from stream_features.flows import INTERIM, LAST_PART, PART, WHOLE
from stream_features.formats.candidates import CLIENT, FIRST_SEEN, SENDER, Candidates
from stream_features.formats.catalog.firewalls import fortigate_sessions
from stream_features.formats.catalog.netflow import icmp_type_in_port
from stream_features.formats.declaration import Format
from stream_features.formats.name_records import names_format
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
    if "name" in cells:  # from a source that names no data set
        is_flow = cells.has("bytes_sent") | cells.has("bytes_total") | cells.has("dataset")
        candidates.skip(cells.has("name") & ~is_flow, "not_a_flow")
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


_SENSOR = "observer.name|observer.hostname|observer.ip|device.ip|agent.name"
_NAMES = names_format(
    "ecs",
    ("_source",),
    start="event.start|@timestamp",
    host="source.ip|client.ip",
    peer="destination.ip|server.ip",
    proto="network.iana_number|network.transport",
    port="destination.port|server.port",
    src_port="source.port|client.port",
    sensor=_SENSOR,
    community_id="network.community_id",
    event="suricata.eve.event_type",
    query="dns.question.name",
    qtype="dns.question.type",
    part="suricata.eve.dns.type",
    rcode="dns.response_code",
    answers="dns.resolved_ip|dns.answers.data",
    ttls="dns.answers.ttl|dns.answers",
    server_name="tls.client.server_name|zeek.ssl.server.name",
    http_host="url.domain",
    method="http.request.method",
    uri="url.original",
    assigned="zeek.dhcp.address.assigned|dhcpv4.assigned_ip|suricata.eve.dhcp.assigned_ip",
    mac="zeek.dhcp.address.mac|dhcpv4.client_mac|suricata.eve.dhcp.client_mac",
    host_name="zeek.dhcp.hostname|dhcpv4.option.hostname|suricata.eve.dhcp.hostname",
    lease_time="zeek.dhcp.lease_time|dhcpv4.option.ip_address_lease_time_sec|suricata.eve.dhcp.lease_time",
    dhcp_type="zeek.dhcp.msg.types|zeek.dhcp.msg_types|dhcpv4.option.message_type"
    "|suricata.eve.dhcp.dhcp_type",
)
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
        sensor=_SENSOR,
        sampling_rate="netflow.sampling_interval",
        tcp_flags="netflow.tcp_control_bits",
        type_and_code="netflow.icmp_type_code_ipv4|netflow.icmp_type_code_ipv6",
        flow_id="flow.id",
        community_id="network.community_id",
        dataset="suricata.eve.event_type|event.dataset|data_stream.dataset|type",
        kind="event.kind",
        host_mac="source.mac",
        name="dns.question.name|tls.client.server_name",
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
    naming=_NAMES,
    duration_unit="ns",
)
