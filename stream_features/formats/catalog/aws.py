"""AWS VPC flow logs."""

from stream_features.flows import UNANSWERED
from stream_features.formats.candidates import Candidates
from stream_features.formats.declaration import Format
from stream_features.formats.protocols import ACK, SYN


def _aws_vpc(candidates: Candidates) -> None:
    if "status" in candidates.cells:
        candidates.skip(
            candidates.cells.words("status", lambda status: status in ("nodata", "skipdata")), "no_data"
        )
    # AWS reports ACK only as part of a SYN-ACK, which only a server sends.
    flags = candidates.tcp_flags
    flags[(flags > 0) & (flags & SYN == 0)] |= ACK
    # A security group drops what it rejects, in silence.
    candidates.outcome[candidates.cells.words("action", lambda action: action == "reject")] = UNANSWERED


AWS_VPC = Format(
    "aws-vpc",
    dict(
        start="start",
        end="end",
        # Behind NAT or in a pod, the packet's addresses are the true ones.
        host="pkt-srcaddr|pkt_srcaddr|srcaddr",
        peer="pkt-dstaddr|pkt_dstaddr|dstaddr",
        proto="protocol",
        port="dstport",
        src_port="srcport",
        bytes_sent="bytes",
        packets_sent="packets",
        action="action",
        vantage="interface-id|interface_id",
        tcp_flags="tcp-flags|tcp_flags",
        status="log-status|log_status",
    ),
    marks=("srcaddr", "pkt_srcaddr", "pkt-srcaddr", "log_status", "log-status"),
    bare_rows=(
        "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end "
        "action log-status",
        "exported version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes "
        "start end action log-status",  # CloudWatch's exports put a time in front
    ),
    signs=("version", "account-id", "interface-id", "log-status", "action", "pkt-srcaddr"),
    rules=_aws_vpc,
    one_way=True,
    unordered=True,
)
