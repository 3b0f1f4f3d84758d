import pytest

from tests.support.reading import decode, joined, read_text


def record(source_port, port, flags=0, proto="TCP", source="10.0.0.1", destination="10.0.0.2", **more):
    fields = dict(type="NETFLOW_V9", time_flow_start_ns=17 * 10**17, src_addr=source, dst_addr=destination)
    return fields | dict(proto=proto, src_port=source_port, dst_port=port, tcp_flags=flags, bytes=100) | more


@pytest.mark.parametrize(("source", "client"), [("10.0.0.1", "10.0.0.1"), ("203.0.113.9", "10.0.0.2")])
def test_a_sample_of_a_public_time_servers_answer_is_its_clients(source, client):
    assert decode(record(123, 123, 0, "UDP", source, type="SFLOW_5")).flows["host"].item() == client


def test_a_sweep_from_the_port_that_it_probes_still_counts():
    sweep = [record(137, 137, 0, "UDP", "10.0.0.9", f"10.0.0.{number}") for number in (1, 20)]
    decoded = joined(decode(*sweep, record(53, 5353, 0, "UDP", destination="224.0.0.251")))
    assert decoded.flows["host"].to_list() == ["10.0.0.9", "10.0.0.9", "10.0.0.1"]


@pytest.mark.parametrize(
    ("proto", "asked", "answered"),
    [
        ("ICMP", {"dst_port": 2048}, {"dst_port": 0}),
        ("ICMP", {"icmp_type": 8}, {"dst_port": 3 * 256 + 3}),
        ("IPv6-ICMP", {"icmp_type": 128}, {"icmp_type": 129}),
    ],
)
def test_icmp_has_no_ports_and_its_answers_are_replies(proto, asked, answered):
    decoded = decode(
        record(0, 0, 0, proto, "10.0.0.2", "10.0.0.1") | answered, record(0, 0, 0, proto) | asked
    )
    assert joined(decoded).flows.select("id", "port", "src_port").rows() == [("m1", None, None)]


def test_a_sampled_download_is_not_an_upload():
    flows = decode(record(443, 50000, 0x10, type="SFLOW_5", sampling_rate=1000)).flows
    assert flows["host", "port", "bytes_sent", "bytes_received"].rows() == [("10.0.0.2", 443, None, 100_000)]


def test_one_way_can_be_switched_off():
    assert decode(record(443, 50000), one_way=False).flows["host"].to_list() == ["10.0.0.1"]


def test_a_flow_joined_midway_is_turned_only_if_its_source_is_plainly_a_server(tmp_path):
    rows = [("22", "<?>", "10005"), ("22", "->", "10005"), ("13363", "<?>", "50369"), ("443", "?>", "80")]
    rows += [("50051", "<?>", "18707")]  # a service's port, but also one that clients are given
    text = "StartTime,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,TotBytes,SrcBytes\n" + "".join(
        f"2011/08/16 10:00:00,tcp,10.0.0.1,{source_port},{arrow},10.0.0.2,{port},100,70\n"
        for source_port, arrow, port in rows
    )
    assert read_text(tmp_path, text).flows["host", "port", "bytes_sent"].rows() == [
        ("10.0.0.2", 22, 30),
        ("10.0.0.1", 10005, 70),
        ("10.0.0.1", 50369, 70),
        ("10.0.0.1", 80, 70),
        ("10.0.0.1", 18707, 70),
    ]
