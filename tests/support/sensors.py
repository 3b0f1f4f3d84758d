"""Flow batches written as each sensor writes them. Shares no code with the readers."""

import io
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from stream_features.formats import write_records

c = pl.col
END = c("start") + c("duration").fill_null(0)
SECONDS = c("duration").fill_null(0) / 1e6
IS_ICMP = c("proto") == 1
NAME = c("proto").replace_strict({1: "icmp", 6: "tcp", 17: "udp"}, return_dtype=pl.String)
PACKETS = 1 + c("bytes_sent") // 1400
NUMBER = pl.int_range(pl.len())
UID = pl.format("C{}", (NUMBER + 10**16).cast(pl.String))
# NetFlow's way with an echo request, and 0 for its reply.
NETFLOW_PORT = c("port").fill_null(c("icmp_type") * 256)
FLAG_LETTERS = c("flags").replace_strict({0: "........", 2: "......S.", 20: "...A.R..", 27: "...AP.SF"})


def spelled(time, pattern):
    return time.cast(pl.Datetime("us")).dt.to_string(pattern)


def epoch(time):
    return pl.format("{}.{}", time // 10**6, (time % 10**6).cast(pl.String).str.zfill(6))


def table(flows, columns, **options):
    return flows.select(**columns).write_csv(**options).encode()


def lines(flows, columns):
    return flows.select(**columns).write_ndjson().encode()


def each_direction(flows):
    """A record for each flow's client, followed by one for its server if that answered."""
    tcp, answered = c("proto") == 6, c("bytes_received") > 0
    refused = c("bytes_received") <= 60
    numbered = flows.with_row_index()
    asked = numbered.with_columns(
        flags=pl.when(~tcp).then(0).when(refused).then(2).otherwise(27), icmp_type=pl.lit(8), is_reply=False
    )
    answers = numbered.filter(answered).with_columns(
        host="peer",
        peer="host",
        port="src_port",
        src_port="port",
        bytes_sent="bytes_received",
        flags=pl.when(~tcp).then(0).when(refused).then(20).otherwise(27),
        icmp_type=pl.lit(0),
        is_reply=True,
    )
    return pl.concat([asked, answers]).sort("index", "is_reply")


def _zeek_columns(ts):
    return {
        "ts": ts,
        "uid": UID,
        "id.orig_h": c("host"),
        "id.orig_p": c("src_port").fill_null(8),
        "id.resp_h": c("peer"),
        "id.resp_p": c("port").fill_null(0),
        "proto": NAME,
        "service": pl.lit("ssl"),
        "duration": SECONDS,
        "orig_bytes": (c("bytes_sent") - 40).clip(0),
        "resp_bytes": (c("bytes_received") - 40).clip(0),
        "conn_state": pl.when(c("bytes_received") > 0).then(pl.lit("SF")).otherwise(pl.lit("S0")),
        "local_orig": pl.lit(None),
        "local_resp": pl.lit(None),
        "missed_bytes": pl.lit(0),
        "history": pl.lit("ShADadFf"),
        "orig_pkts": PACKETS,
        "orig_ip_bytes": c("bytes_sent"),
        "resp_pkts": PACKETS,
        "resp_ip_bytes": c("bytes_received"),
        "tunnel_parents": pl.lit(None),
    }


def zeek_tsv(flows):
    rows = table(flows, _zeek_columns(epoch(c("start"))), separator="\t", null_value="-", float_precision=6)
    head = (
        b"#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n#path\tconn\n#fields\t"
    )
    return head + rows + b"#close\t2026-03-02-00-00-00\n"


def zeek_json(flows):
    named = {"_system_name": c("sensor")} if "sensor" in flows and flows["sensor"].count() else {}
    return lines(flows, _zeek_columns(c("start") / 1e6) | named)


def zeek_kafka(flows):
    columns = _zeek_columns(spelled(c("start"), "%Y-%m-%dT%H:%M:%S%.6fZ"))
    return lines(
        flows, {"conn": pl.struct(**{key.replace(".", "_"): value for key, value in columns.items()})}
    )


def _eve(flows, kind, counts, **more):
    start, end, logged = (
        spelled(t, "%Y-%m-%dT%H:%M:%S%.6f+0000") for t in (c("start"), END, END + 60 * 10**6)
    )
    columns = dict(
        timestamp=logged, flow_id=NUMBER + 10**15, in_iface=pl.lit("eth0"), event_type=pl.lit(kind)
    )
    columns |= dict(src_ip=c("host"), src_port=c("src_port"), dest_ip=c("peer"), dest_port=c("port"))
    columns |= dict(proto=NAME.str.to_uppercase(), **more)
    return lines(flows, columns | {kind: pl.struct(**counts, start=start, end=end, age=SECONDS.cast(int))})


def suricata(flows):
    counts = dict(pkts_toserver=PACKETS, bytes_toserver=c("bytes_sent"), bytes_toclient=c("bytes_received"))
    return _eve(flows, "flow", counts)


def suricata_netflow(flows):
    icmp_type = pl.when(IS_ICMP).then("icmp_type")
    tcp = pl.struct(tcp_flags=c("flags").replace_strict({0: None, 2: "02", 20: "14", 27: "1b"}))
    return _eve(
        each_direction(flows),
        "netflow",
        dict(pkts=PACKETS, bytes=c("bytes_sent")),
        icmp_type=icmp_type,
        tcp=tcp,
    )


def goflow2_v1(flows):
    columns = dict(Type=pl.lit("NETFLOW_V9"), TimeReceived=END // 10**6 + 30, SamplingRate=pl.lit(0))
    columns |= dict(TimeFlowStart=c("start") // 10**6, TimeFlowEnd=END // 10**6, Bytes=c("bytes_sent"))
    columns |= dict(
        Packets=PACKETS, SrcAddr=c("host"), DstAddr=c("peer"), Etype=pl.lit(2048), Proto=c("proto")
    )
    columns |= dict(SrcPort=c("src_port").fill_null(0), DstPort=NETFLOW_PORT, TCPFlags=c("flags"))
    return lines(each_direction(flows), columns)


def goflow2_v2(flows):
    columns = dict(type=pl.lit("IPFIX"), time_received_ns=END * 1000 + 30 * 10**9, sampling_rate=pl.lit(0))
    columns |= dict(time_flow_start_ns=c("start") * 1000, time_flow_end_ns=END * 1000, bytes=c("bytes_sent"))
    columns |= dict(packets=PACKETS, src_addr=c("host"), dst_addr=c("peer"), etype=pl.lit("IPv4"))
    columns |= dict(proto=NAME.str.to_uppercase(), src_port=c("src_port").fill_null(0))
    columns |= dict(dst_port=c("port").fill_null(0), tcp_flags=c("flags"), icmp_type=c("icmp_type") * IS_ICMP)
    return lines(each_direction(flows), columns)


def pmacct(flows):
    columns = dict(event_type=pl.lit("purge"), ip_src=c("host"), ip_dst=c("peer"))
    columns |= dict(port_src=c("src_port").fill_null(0), port_dst=c("port").fill_null(0), ip_proto=NAME)
    columns |= dict(
        tcp_flags=c("flags").cast(str), timestamp_start=epoch(c("start")), timestamp_end=epoch(END)
    )
    return lines(each_direction(flows), columns | dict(packets=PACKETS, bytes=c("bytes_sent")))


def nfdump_csv(flows):
    columns = dict(ts=spelled(c("start"), "%F %T"), te=spelled(END, "%F %T"), td=SECONDS, sa=c("host"))
    columns |= dict(da=c("peer"), sp=c("src_port").fill_null(0), dp=NETFLOW_PORT, pr=NAME.str.to_uppercase())
    columns |= dict(flg=FLAG_LETTERS, fwd=pl.lit(0), stos=pl.lit(0), ipkt=PACKETS, ibyt=c("bytes_sent"))
    rows = table(each_direction(flows), columns | dict(opkt=pl.lit(0), obyt=pl.lit(0)), float_precision=3)
    return rows + b"Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n1,2,3,4,5,6\n"


def nfdump_json(flows):
    columns = dict(type=pl.lit("FLOW"), sampled=pl.lit(0), export_sysid=pl.lit(1))
    columns |= dict(
        first=spelled(c("start"), "%FT%T%.3f"), last=spelled(END, "%FT%T%.3f"), in_packets=PACKETS
    )
    columns |= dict(
        in_bytes=c("bytes_sent"), proto=c("proto"), tcp_flags=FLAG_LETTERS, src_port=c("src_port")
    )
    columns |= dict(dst_port=c("port"), icmp_type=pl.when(IS_ICMP).then("icmp_type"))
    for key, address in (("src", c("host")), ("dst", c("peer"))):
        columns[f"{key}4_addr"] = pl.when(~address.str.contains(":")).then(address)
        columns[f"{key}6_addr"] = pl.when(address.str.contains(":")).then(address)
    spread = lines(each_direction(flows), columns).strip().replace(b"\n", b",\n").replace(b',"', b',\n\t"')
    return b"[\n" + spread.replace(b"{", b"{\n\t").replace(b"}", b"\n}") + b"\n]\n"


def aws_vpc(flows):
    columns = {
        "version": pl.lit(2),
        "account-id": pl.lit(123456789010),
        "interface-id": pl.lit("eni-0a1b2c3d"),
    }
    columns |= dict(srcaddr=c("host"), dstaddr=c("peer"), srcport=c("src_port").fill_null(0))
    columns |= dict(
        dstport=c("port").fill_null(0), protocol=c("proto"), packets=PACKETS, bytes=c("bytes_sent")
    )
    columns |= dict(start=c("start") // 10**6, end=END // 10**6, action=pl.lit("ACCEPT"))
    return table(each_direction(flows), columns | {"log-status": pl.lit("OK")}, separator=" ")


def ecs(flows):
    start, end = (spelled(time, "%FT%T%.3fZ") for time in (c("start"), END))
    columns = {
        "@timestamp": end,
        "destination": pl.struct(bytes=c("bytes_received"), ip=c("peer"), port=c("port")),
        "event": pl.struct(
            dataset=pl.lit("network_traffic.flow"), duration=c("duration") * 1000, start=start, end=end
        ),
        "flow": pl.struct(final=pl.lit(True), id=UID),
        "network": pl.struct(bytes=c("bytes_sent") + c("bytes_received"), transport=NAME),
        "source": pl.struct(bytes=c("bytes_sent"), ip=c("host"), port=c("src_port")),
    }
    return lines(flows, columns)


def argus(flows):
    columns = dict(
        StartTime=spelled(c("start"), "%Y/%m/%d %T%.6f"), Dur=SECONDS, Proto=NAME, SrcAddr=c("host")
    )
    columns |= dict(Sport=c("src_port").cast(str).fill_null("0x0008"), Dir=pl.lit("   ->"), DstAddr=c("peer"))
    columns |= dict(Dport=c("port").cast(str).fill_null("0x4a3f"), State=pl.lit("CON"), sTos=pl.lit(0))
    columns |= dict(dTos=pl.lit(0), TotPkts=PACKETS, TotBytes=c("bytes_sent") + c("bytes_received"))
    columns |= dict(SrcBytes=c("bytes_sent"), Label=pl.lit("flow=Background"))
    return table(flows, columns, float_precision=6)


def cicflowmeter(flows):
    columns = {
        "Flow ID": pl.format("{}-{}", "host", "peer"),
        "Src IP": c("host"),
        "Src Port": c("src_port").fill_null(0),
        "Dst IP": c("peer"),
        "Dst Port": c("port").fill_null(0),
        "Protocol": c("proto"),
        "Timestamp": spelled(c("start"), "%d/%m/%Y %I:%M:%S %p"),
        "Flow Duration": c("duration"),
        "Total Length of Fwd Packet": c("bytes_sent").cast(float),
        "Total Length of Bwd Packet": c("bytes_received").cast(float),
        "SYN Flag Count": (c("proto") == 6).cast(int),
        "Label": pl.lit("NeedManualLabel"),
    }
    return table(flows, columns)


def own_records(flows):
    return ("\n".join(write_records(flows.with_columns(label=pl.lit(None, str)))) + "\n").encode()


def _plain_columns():
    columns = dict(timestamp=c("start").cast(pl.Datetime("us", "UTC")), src_ip=c("host"), dst_ip=c("peer"))
    columns |= dict(protocol=c("proto"), src_port=c("src_port"), dst_port=c("port"), duration=SECONDS)
    return columns | dict(bytes_out=c("bytes_sent"), bytes_in=c("bytes_received"))


def plain_csv(flows):
    return table(flows, _plain_columns())


def parquet(flows):
    file = io.BytesIO()
    flows.select(**_plain_columns()).write_parquet(file)
    return file.getvalue()


class Sensor(NamedTuple):
    format: str
    write: Callable[[pl.DataFrame], bytes]
    tick: int = 1  # the precision of its start times, in microseconds
    one_way: bool = False


SENSORS = {
    "rhowatch": Sensor("rhowatch", own_records),
    "zeek-tsv": Sensor("zeek", zeek_tsv),
    "zeek-json": Sensor("zeek", zeek_json),
    "zeek-kafka": Sensor("zeek", zeek_kafka),
    "suricata": Sensor("suricata", suricata),
    "suricata-netflow": Sensor("suricata-netflow", suricata_netflow, one_way=True),
    "goflow2-v1": Sensor("goflow2", goflow2_v1, 10**6, one_way=True),
    "goflow2-v2": Sensor("goflow2", goflow2_v2, one_way=True),
    "pmacct": Sensor("pmacct", pmacct, one_way=True),
    "nfdump-csv": Sensor("nfdump", nfdump_csv, 10**6, one_way=True),
    "nfdump-json": Sensor("nfdump", nfdump_json, 1000, one_way=True),
    "aws-vpc": Sensor("aws-vpc", aws_vpc, 10**6, one_way=True),
    "ecs": Sensor("ecs", ecs, 1000),
    "argus": Sensor("argus", argus),
    "cicflowmeter": Sensor("cicflowmeter", cicflowmeter, 10**6),
    "csv": Sensor("table", plain_csv),
    "parquet": Sensor("table", parquet),
}
