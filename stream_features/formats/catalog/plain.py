"""Our own record, and tables whose columns have common names."""

from functools import partial

from stream_features.flows import A_LEASE, RELAYED, UNKNOWN
from stream_features.formats.candidates import CLIENT, SENDER, Candidates
from stream_features.formats.declaration import Format
from stream_features.formats.name_records import take_names
from stream_features.formats.record import ABOUT, EXTENTS, OUTCOMES, RECORD_SCHEMA
from stream_features.formats.scan_names import read_answers, read_macs


def _rhowatch(candidates: Candidates) -> None:
    cells = candidates.cells
    for field, names in (("outcome", OUTCOMES), ("extent", EXTENTS), ("about", ABOUT)):
        if field in cells:
            numbers = {word: number for number, name in names.items() for word in (name, str(number))}
            setattr(candidates, field, cells.words(field, partial(_number_of, numbers)))
    if "one_way" in cells:
        candidates.direction[cells.words("one_way", lambda word: word == "true")] = SENDER
    if candidates.about is not None and candidates.about.any():
        candidates.direction[candidates.about > 0] = CLIENT
        sizes, _ = take_names(candidates)
        candidates.texts["answers"] = read_answers(cells["answers"].only(candidates.about > 0))
        candidates.skip((candidates.about > 0) & (candidates.about != A_LEASE) & (sizes == 0), "no_name")
    if candidates.outcome.max() == RELAYED:
        is_flow = True if candidates.about is None else candidates.about == 0
        candidates.outcome[(candidates.outcome == RELAYED) & is_flow] = UNKNOWN
    if "mac" in cells:
        candidates.mac = read_macs(cells["mac"])


def _number_of(numbers: dict[str, int], word: str) -> int:
    return numbers.get(word, 0)


RHOWATCH = Format(
    "rhowatch",
    {"start": "ts|start"} | {key: key for key in RECORD_SCHEMA["properties"] if key != "ts"},
    marks=("peer",),
    rules=_rhowatch,
)

# Any other table: the names that need no mapping.
TABLE = Format(
    "table",
    dict(
        start="start|start_time|first_seen|ts|timestamp|@timestamp|datetime|time",
        end="end|end_time|last_seen",
        duration="duration",
        host="src_ip|source_ip|src_addr|source_address|src|source|client_ip|host",
        peer="dst_ip|dest_ip|destination_ip|dst_addr|destination_address|dst|dest|destination|server_ip|peer",
        proto="proto|protocol|transport",
        port="dst_port|dest_port|destination_port|dport|port",
        src_port="src_port|source_port|sport",
        bytes_sent="bytes_sent|bytes_out|src_bytes|bytes",
        bytes_received="bytes_received|bytes_in|dst_bytes",
        packets_sent="packets_sent|packets_out|src_packets|packets",
        packets_received="packets_received|packets_in|dst_packets",
        sensor="sensor",
        site="site",
        label="label",
    ),
    marks=("src_ip", "source_ip", "src_addr", "source_address", "client_ip"),
    spreadsheet_days=False,
)
