"""Firewalls' logs, and whatever else comes by syslog. The lines follow their makers' layouts."""

import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_features.errors import UserError
from stream_features.flows import ANSWERED, INTERIM, LAST_PART, PART, REFUSED, SECOND, UNANSWERED
from stream_features.formats.catalog.firewalls import FORTIGATE, PALO_ALTO_COLUMNS
from stream_features.formats.scan_pairs import scan_pairs
from stream_features.formats.spans import PADDING, split_lines
from tests.support.reading import decode, joined, read_text, utc

START = utc("2026-03-02 09:15:00")
ENDS = "host", "src_port", "peer", "port", "proto"
WEB = "10.0.4.7", 50111, "203.0.113.9", 443, 6
RECORD = '{"ts": 1772442900, "host": "10.0.4.7", "peer": "203.0.113.9"}'


def palo_alto(stage="end", kind="TRAFFIC"):
    return (
        f"1,2026/03/02 09:15:31,0070001,{kind},{stage},2561,2026/03/02 09:15:31,10.0.4.7,203.0.113.9,"
        '192.0.2.1,203.0.113.9,"web, out",,,ssl,vsys1,trust,untrust,eth2,eth1,all,2026/03/02 09:15:31,4711,1,'
        "50111,443,31000,443,0x40001c,tcp,allow,53842,1842,52000,60,2026/03/02 09:15:00,16,any,0,77,0x0,"
        "10.0.0.0-10.255.255.255,Netherlands,0,20,40,tcp-fin,0,0,0,0,,edge,from-policy"
    )


def fortigate(seconds=16, logid="0000000013", action="close", kind="traffic", name="desk"):
    return (
        f'date=2026-03-02 time=10:15:16 devname="edge" eventtime={START * 1000 + seconds * 10**9} '
        f'tz="+0100" logid="{logid}" type="{kind}" subtype="forward" srcip=10.0.4.7 srcname="{name}" '
        f'srcport=50111 srcintf="lan" dstip=203.0.113.9 dstport=443 sessionid=4711 proto=6 action="{action}" '
        f"transport=31000 duration={seconds} sentbyte=1842 rcvdbyte=52000 sentpkt=20 rcvdpkt=40"
    )


def asa(number, text, header="Mar 02 2026 09:15:00 edge : "):
    return f"{header}%ASA-6-{number}: {text}"


def teardown(
    ends="outside:203.0.113.9/443 to inside:10.0.4.7/50111", ending="bytes 53842 TCP FINs", **header
):
    return asa(302014, f"Teardown TCP connection 4711 for {ends} duration 1:00:16 {ending}", **header)


def both_ways(folder, *lines, **options):
    """The lines as a file, which must mean what they do as messages."""
    decoded, messages = read_text(folder, "\n".join([*lines, ""]), **options), decode(*lines, **options)
    assert decoded.flows.drop("id", "vantage").equals(messages.flows.drop("id", "vantage"))
    assert (decoded.skipped, decoded.rejected.height) == (messages.skipped, messages.rejected.height)
    return decoded


HEADERS = {
    "Mar  2 09:16:30 fw1 app[812]: ": "fw1",
    "<134>Mar  2 09:16:30 fw1.example.org app: @cee:": "fw1.example.org",
    "2026-03-02T09:16:30.123456+01:00 192.0.2.1 app: ": "192.0.2.1",
    '201 <134>1 2026-03-02T09:16:30Z fw1 app 812 - [meta sequenceId="1"] ': "fw1",
    "<134>": None,
}


@pytest.mark.parametrize("header", HEADERS)
def test_json_behind_a_syslog_header_is_read_with_its_sender(tmp_path, header):
    decoded = both_ways(tmp_path, header + "started, für", header + RECORD, header + RECORD[:30], "garbage")
    assert decoded.flows["start", "host", "sensor"].rows() == [(START, "10.0.4.7", HEADERS[header])]
    assert decoded.skipped == {"not_a_flow": 1} and decoded.rejected["index"].to_list() == [3, 4]


@pytest.mark.parametrize(
    ("line", "sensor"),
    [
        (palo_alto(), "0070001"),
        ("<14>Mar  2 09:15:31 edge " + palo_alto(), "0070001"),
        (fortigate(), "edge"),
        ("<189>" + fortigate().replace('"', ""), "edge"),
        ("Mar  2 09:15:31 192.0.2.1 " + fortigate().replace(" ", ","), "edge"),
        (fortigate(name=r"x \" dstip=192.0.2.66 %ASA-6-302014: {\"ts\""), "edge"),
    ],
)
def test_a_session_has_its_start_and_both_directions(tmp_path, line, sensor):
    flows = both_ways(tmp_path, line).flows
    assert flows["start", "duration", "sensor", "flow_id"].rows() == [(START, 16 * SECOND, sensor, "4711")]
    assert flows[*ENDS, "bytes_sent", "bytes_received", "packets_sent"].rows() == [(*WEB, 1842, 52000, 20)]


def test_palo_altos_own_export_is_read_too(tmp_path):
    header = PALO_ALTO_COLUMNS + ",Reason,A,B,C,D,E,F,G"
    decoded = read_text(tmp_path, "\n".join([header, palo_alto()]), timezone="Europe/Prague")
    assert decoded.flows["start", *ENDS].rows() == [(START - 3600 * SECOND, *WEB)]


def test_reports_on_a_session_that_goes_on_are_running_totals(tmp_path):
    lines = fortigate(0, "0000000015", "start"), fortigate(120, "0000000020", "accept"), palo_alto("start")
    flows = both_ways(tmp_path, *lines, fortigate(130, action="accept")).flows
    assert flows["start", "extent"].rows() == [*[(START, INTERIM)] * 3, (START, None)]


def test_elastics_fortigate_records_are_stamped_at_their_end():
    def record(code, kind):
        event = {"code": code, "start": "2026-03-02T09:17:00Z", "duration": 120 * 10**9}
        ends = {"source": {"ip": "10.0.4.7"}, "destination": {"ip": "203.0.113.9"}}
        return ends | {"event": event} | ({"fortinet": {"firewall": {"type": kind}}} if kind else {})

    decoded = decode(record("0000000020", "traffic"), record("0316013056", "utm"), record("00020", None))
    assert decoded.flows["start", "extent"].rows() == [(START, INTERIM), (START + 120 * SECOND, None)]


def test_a_firewalls_other_logs_are_no_flows(tmp_path):
    others = (
        palo_alto("url", "THREAT"),
        "1,2026/03/02 09:15:31,0070001,SYSTEM,general,1,2026/03/02 09:15:31,,Config installed",
        fortigate(logid="0316013056", kind="utm"),
        fortigate(logid="0000000011", action="ip-conn"),
        asa(302013, "Built outbound TCP connection 1 for outside:192.0.2.7/80 to inside:10.0.0.1/5000"),
        asa(106100, "access-list in permitted tcp inside/10.0.0.1(5000) -> outside/192.0.2.7(80)"),
        asa(106023, "Deny icmp src outside:192.0.2.7 dst inside:10.0.0.1 (type 3, code 3) by access-group"),
    )
    decoded = both_ways(tmp_path, teardown(), *others, fortigate(), palo_alto())
    assert decoded.skipped == {"not_a_flow": 6, "icmp_error": 1} and decoded.index.tolist() == [1, 9, 10]


@pytest.mark.parametrize(
    ("line", "ends", "outcome"),
    [
        (teardown(), WEB, ANSWERED),
        (teardown(r"outside:10.0.4.7/50111(LOCAL\Zoë A) to dmz:203.0.113.9/443"), WEB, ANSWERED),
        (teardown(ending="bytes 0 SYN Timeout"), WEB, UNANSWERED),
        (teardown(ending="bytes 0 TCP Reset-O from outside"), WEB, REFUSED),
        (
            teardown("a:2001:db8::1/443 to b:2001:db8::2/50111"),
            ("2001:db8::2", 50111, "2001:db8::1", 443, 6),
            1,
        ),
    ],
)
def test_an_asa_teardown_is_a_flow_of_its_client_without_bytes(tmp_path, line, ends, outcome):
    flows = both_ways(tmp_path, line).flows
    assert flows["start", "duration", "sensor"].rows() == [(START - 3616 * SECOND, 3616 * SECOND, "edge")]
    assert flows[*ENDS, "outcome", "bytes_sent"].rows() == [(*ends, outcome, None)]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (106023, 'Deny tcp src inside:10.0.4.7/50111 dst outside:203.0.113.9/443 by access-group "in"'),
        (106100, "access-list in denied tcp inside/10.0.4.7(50111) -> outside/203.0.113.9(443) hit-cnt 1"),
        (106001, "Inbound TCP connection denied from 10.0.4.7/50111 to 203.0.113.9/443 flags SYN"),
        (710003, "TCP access denied by ACL from 10.0.4.7/50111 to outside:203.0.113.9/443"),
    ],
)
def test_what_an_asa_denies_is_unanswered(tmp_path, number, text):
    flows = both_ways(tmp_path, asa(number, text)).flows
    assert flows["start", *ENDS, "outcome"].rows() == [(START, *WEB, UNANSWERED)]


@pytest.mark.parametrize("types", [("", ""), (" type 8 code 0", " type 0 code 0")])
def test_a_ping_through_an_asa_counts_once(tmp_path, types):
    ends = "ICMP connection for faddr 192.0.2.7/0 gaddr 192.0.2.1/9 laddr 10.0.4.7/9"
    lines = asa(302020, f"Built outbound {ends}{types[0]}"), asa(302020, f"Built inbound {ends}{types[1]}")
    assert both_ways(tmp_path, *lines).flows["host", "peer", "proto"].rows() == [("10.0.4.7", "192.0.2.7", 1)]


def test_an_asa_line_takes_its_best_time_and_no_year_is_guessed(tmp_path):
    zoned = teardown(header="2026-03-02T11:15:16+01:00 edge Mar 02 2026 11:15:16: ")
    assert both_ways(tmp_path, zoned).flows["start"].to_list() == [START]
    yearless = teardown(header="Mar  2 10:15:16 192.0.2.1 ")
    assert both_ways(tmp_path, yearless, year=2026).flows["start"].to_list() == [START]
    with pytest.raises(UserError, match=r"input\.year"):
        read_text(tmp_path, yearless)


def test_a_line_that_is_cut_short_is_no_flow(tmp_path):
    assert both_ways(tmp_path, teardown(), teardown()[:90], palo_alto()[:200]).rejected.height == 2
    packed = gzip.compress("\n".join([fortigate(), fortigate()[:-40]]).encode())[:-8]
    assert read_text(tmp_path, packed).flows.height == 1


def test_flows_are_found_far_down_a_syslog_file(tmp_path):
    text = "Mar  2 09:16:30 fw1 cron[1]: a job has started\n" * 4000 + teardown()
    assert read_text(tmp_path, text).index.tolist() == [4001]


def test_a_message_of_several_kinds_gives_each_record_its_own_id():
    message = "\r\n".join([fortigate(), "<1>" + RECORD * 2, palo_alto(), fortigate(), ""])
    ids = decode(RECORD, message, RECORD).flows["id"].to_list()
    assert ids == ["m0", "m1", "m1#2", "m1#3", "m1#4", "m1#5", "m2"]


def nfdump_event(event, sent, last="1970-01-01T00:00:00.000", **more):
    ends = dict(zip(("src4_addr", "src_port", "dst4_addr", "dst_port", "proto"), WEB, strict=True))
    times = {"first": "2026-03-02T09:15:00.000", "last": last, "t_event": "2026-03-02T09:15:20.5"}
    return json.dumps({"type": "EVENT", "event_id": event, "in_bytes": sent} | ends | times | more)


def test_an_asas_updates_are_parts_and_its_deletion_has_the_totals():
    events = ("1", 0), ("5", 1000), ("5", 842), ("2", 1842), ("3", 0), ("4", 0)
    decoded = decode(*(nfdump_event(*each) for each in events), nfdump_event(None, 0, nat_event_id="1"))
    assert decoded.flows["extent"].to_list() == [PART, PART, PART, None, None]
    assert decoded.flows["duration", "outcome", "one_way"].row(-1) == (20_005_000, UNANSWERED, None)
    assert decoded.skipped == {"not_a_flow": 2}
    session = decode(*(nfdump_event(*each) for each in events[:4]))
    assert joined(session).flows["bytes_sent"].to_list() == [1842]


def test_other_firewalls_events_are_one_way():
    flows = decode(nfdump_event("2", 1842, "2026-03-02T09:15:10.000")).flows
    assert flows["extent", "one_way", "duration"].rows() == [(LAST_PART, True, 10 * SECOND)]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(["srcip", "app", "x", "=", "=", '"', "\\", " ", ",", "1"]), max_size=16))
def test_the_scanner_of_pairs_finds_what_a_pattern_does(pieces):
    line, expected = "".join(pieces), {}
    for key, quoted, bare in re.findall(r'([^ ,=]*)=(?:"((?:[^"\\]|\\.?)*)"?|([^ ,]*))', line):
        expected[key] = expected.get(key) or quoted or bare
    cells = scan_pairs(split_lines(line.encode() + b"\n" + PADDING), FORTIGATE)
    found = [cells[field].raw(0).decode() for field in ("host", "application")]
    assert found == [expected.get(key, "") for key in ("srcip", "app")]
