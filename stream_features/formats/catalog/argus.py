"""Argus, as `ra` prints it, and the binetflow files of CTU-13."""

from stream_features.formats.candidates import FIRST_SEEN, Candidates
from stream_features.formats.declaration import Format
from stream_features.formats.numbers import ABSENT
from stream_features.formats.protocols import flags_of_letters


def _argus(candidates: Candidates) -> None:
    candidates.direction[candidates.cells.words("arrow", lambda arrow: "?" in arrow)] = FIRST_SEEN
    # With -Z b, a TCP flow's state is the flags of each side, such as S_RA.
    if "state" in candidates.cells:
        candidates.tcp_flags, candidates.reply_flags = candidates.cells.words(
            "state", _flags_of_both
        ).T.copy()


def _flags_of_both(state: str) -> tuple[int, int]:
    ours, joint, theirs = state.partition("_")
    return (flags_of_letters(ours), flags_of_letters(theirs)) if joint else (ABSENT, ABSENT)


ARGUS = Format(
    "argus",
    dict(
        start="StartTime|stime",
        end="LastTime|ltime",
        duration="Dur",
        host="SrcAddr|saddr",
        peer="DstAddr|daddr",
        proto="Proto",
        port="Dport",
        src_port="Sport",
        bytes_sent="SrcBytes|sbytes",
        bytes_received="DstBytes|dbytes",
        bytes_total="TotBytes",
        packets_sent="SrcPkts|spkts",
        packets_received="DstPkts|dpkts",
        packets_total="TotPkts",
        payload_sent="SAppBytes",
        payload_received="DAppBytes",
        sensor="SrcId",
        state="State",
        label="Label",
        arrow="Dir",
    ),
    marks=("saddr", "Sport", "StartTime"),
    bare_rows=(
        "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,sTos,dTos,TotPkts,TotBytes,SrcBytes,Label",
    ),
    signs=("Dir", "Dur", "Flgs", "TotBytes", "stime"),
    rules=_argus,
    date_order="mdy",
)
