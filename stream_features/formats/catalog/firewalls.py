"""The traffic logs of Palo Alto and FortiGate firewalls, and firewalls' NetFlow events."""

import numpy as np

from stream_features.flows import INTERIM, LAST_PART, PART, REFUSED, UNANSWERED, WHOLE
from stream_features.formats.candidates import CLIENT, Candidates
from stream_features.formats.declaration import Format
from stream_features.formats.limits import EARLIEST
from stream_features.formats.numbers import ABSENT
from stream_features.formats.protocols import TCP
from stream_features.formats.times import READ, parse_dates


def stamped_at_the_end(candidates: Candidates, rows: np.ndarray | bool = True) -> None:
    """These records' one time is when they were written."""
    candidates.start -= np.where(rows, np.maximum(candidates.duration, 0), 0)
    candidates.reject(candidates.start < EARLIEST, "time_out_of_range", lambda _: "its duration is too long")


def _palo_alto(candidates: Candidates) -> None:
    cells = candidates.cells
    candidates.skip(cells.words("kind", lambda kind: kind not in ("traffic", "")), "not_a_flow")
    candidates.extent[cells.words("stage", lambda stage: stage == "start")] = INTERIM


# As the web interface exports them. By syslog they come in this order, and later versions add more.
PALO_ALTO_COLUMNS = (
    "Domain,Receive Time,Serial #,Type,Threat/Content Type,Config Version,Generate Time,Source address,"
    "Destination address,NAT Source IP,NAT Destination IP,Rule,Source User,Destination User,Application,"
    "Virtual System,Source Zone,Destination Zone,Inbound Interface,Outbound Interface,Log Action,Time Logged,"
    "Session ID,Repeat Count,Source Port,Destination Port,NAT Source Port,NAT Destination Port,Flags,"
    "IP Protocol,Action,Bytes,Bytes Sent,Bytes Received,Packets,Start Time,Elapsed Time (sec),Category,"
    "Padding,Sequence Number,Action Flags,Source Country,Destination Country,Padding,Packets Sent,"
    "Packets Received"
)
PALO_ALTO = Format(
    "palo-alto",
    dict(
        start="Start Time",
        logged="Generate Time",
        duration="Elapsed Time (sec)",
        host="Source address",
        peer="Destination address",
        proto="IP Protocol",
        port="Destination Port",
        src_port="Source Port",
        bytes_sent="Bytes Sent",
        bytes_received="Bytes Received",
        packets_sent="Packets Sent|pkts_sent",
        packets_received="Packets Received|pkts_received",
        application="Application",
        sensor="Serial #",
        flow_id="Session ID",
        kind="Type",
        stage="Threat/Content Type",
    ),
    signs=("Threat/Content Type",),
    rules=_palo_alto,
)

# The last digits of a traffic log's id.
_FAILED_CONNECTION = "00011"  # a remark on a session that has its own log as well
_STATISTICS = ("00020", "00021")  # every two minutes, while a session lasts


def fortigate_sessions(candidates: Candidates) -> None:
    """The rules for FortiGate's records, as they come and as Elastic maps them: those with a `log_type`."""
    cells = candidates.cells
    if "log_type" not in cells:
        return
    ours = cells.has("log_type")
    other = cells.words("log_type", lambda kind: kind != "traffic")
    other |= cells.words("log_id", lambda code: code.endswith(_FAILED_CONNECTION))
    candidates.skip(ours & other, "not_a_flow")
    stamped_at_the_end(candidates, ours)
    actions = cells.words("action", lambda action: ("start", "deny", "server-rst", action).index(action))
    going_on = (actions == 0) | cells.words("log_id", lambda code: code.endswith(_STATISTICS))
    candidates.extent[ours & going_on] = INTERIM
    candidates.outcome[ours & (actions == 1)] = UNANSWERED
    reset = (actions == 2) & (candidates.proto == TCP) & (candidates.packets_received == 1)
    candidates.outcome[ours & reset] = REFUSED


FORTIGATE = Format(
    "fortigate",
    dict(
        start="eventtime",
        duration="duration",
        host="srcip",
        peer="dstip",
        proto="proto",
        port="dstport",
        src_port="srcport",
        bytes_sent="sentbyte",
        bytes_received="rcvdbyte",
        packets_sent="sentpkt",
        packets_received="rcvdpkt",
        application="app",
        sensor="devname|devid",
        flow_id="sessionid",
        log_type="type",
        log_id="logid",
        action="action",
    ),
    marks=("srcintf", "sentbyte"),
    signs=("logid",),
    rules=fortigate_sessions,
    spreadsheet_days=False,
)

_CREATED, _DELETED, _DENIED, _ALERT, _UPDATED = range(1, 6)  # IPFIX's firewallEvent


def firewall_events(candidates: Candidates) -> None:
    """The rules for the records that nfdump calls EVENT."""
    cells = candidates.cells
    is_event = cells.words("kind", lambda kind: kind == "event") | cells.has("event")
    if not is_event.any():
        return
    event, counts = cells.numbers("event"), (candidates.bytes_sent > 0) & (candidates.start >= EARLIEST)
    # Address translations and alerts are about flows that have records of their own.
    is_session = np.isin(event, [_CREATED, _DELETED, _DENIED, _UPDATED])
    candidates.skip(is_event & ~is_session & ~counts, "not_a_flow")
    candidates.outcome[event == _DENIED] = UNANSWERED
    # An ASA gives no end time. It reports both directions at once: what is new in each update, and the
    # totals when the session is deleted. Other firewalls' records are those of any exporter.
    asa = is_session & (candidates.duration < 0)
    candidates.direction[asa] = CLIENT
    candidates.extent[asa] = np.where(np.isin(event[asa], [_CREATED, _UPDATED]), PART, WHOLE)
    candidates.extent[~asa & (event == _DELETED)] = LAST_PART
    if asa.any():
        # Both times are on one clock, whose zone does not matter here.
        began, now = (parse_dates(cells[field], None, None, True) for field in ("start", "event_time"))
        timed = asa & (began[1] & now[1] & READ > 0)
        candidates.duration[timed] = (now[0] - began[0])[timed]
    # nfdump prints 0 for the packets that older versions do not count.
    uncounted = asa & (candidates.packets_sent <= 0)
    candidates.packets_sent[uncounted] = candidates.packets_received[uncounted] = ABSENT
