"""The syslog messages of Cisco's ASA. They are prose, so each is first made a row."""

import polars as pl

from stream_features.flows import ANSWERED, REFUSED, UNANSWERED
from stream_features.formats.candidates import EITHER_END, FIRST_SEEN, Candidates
from stream_features.formats.catalog.firewalls import stamped_at_the_end
from stream_features.formats.declaration import Format
from stream_features.formats.protocols import TCP, UDP

TAG = r"%(?:ASA|FTD)-(?:[a-z]+-)?\d-"
_COLUMNS = ("kind", "proto", "host", "src_port", "peer", "port", "icmp_type", "flow_id", "duration", "ending")


def _end(address: str, port: str) -> str:
    """An interface, an address and perhaps a port, as in inside:10.0.0.1/80."""
    return rf"[^\s:]+:(?<{address}>[^\s/(]+)(?:/(?<{port}>\d+))?"


_PING = r"(?:.*? type (?<icmp_type>\d+))?"
# For each kind of row, the numbers of its messages and their wording.
_MESSAGES = (
    (
        "teardown",
        "302014|302016",
        # The less trusted interface comes first, whichever side opened the connection.
        rf"Teardown (?<proto>\w+) connection (?<flow_id>\d+) for {_end('peer', 'port')}.*? to "
        rf"{_end('host', 'src_port')}.*? duration (?<duration>\d+:\d\d:\d\d) "
        r"bytes (?<ending>\d+(?: \w+ \w+)?)",
    ),
    (
        "ping",
        "302020",
        r"Built (?:inbound (?<proto>ICMP) connection for faddr (?<host>[^\s/]+)/(?<src_port>\d+).*? laddr "
        r"(?<peer>[^\s/]+)|outbound (?<proto_>ICMP) connection for faddr (?<peer_>[^\s/]+).*? laddr "
        rf"(?<host_>[^\s/]+)/(?<src_port_>\d+)){_PING}",
    ),
    (
        "denied",
        "106010|106014|106023",
        rf"Deny (?:inbound )?(?:protocol )?(?<proto>\w+) src {_end('host', 'src_port')}.*? dst "
        rf"{_end('peer', 'port')}(?: \(type (?<icmp_type>\d+))?",
    ),
    (
        "denied",
        "106001|106006|710003",
        r"(?<proto>TCP|UDP) [\w ]*?from (?<host>[^\s/]+)/(?<src_port>\d+) to (?:[^\s:]*[g-zG-Z_][^\s:]*:)?"
        r"(?<peer>[^\s/]+)/(?<port>\d+)",
    ),
    (
        "denied",
        r"106100:? access-list \S+ denied",
        r"denied (?<proto>\w+) \S*/(?<host>[^\s/(]+)\((?<src_port>\d+)\).*?-> "
        r"\S*/(?<peer>[^\s/(]+)\((?<port>\d+)",
    ),
)


def asa_rows(lines: pl.Series) -> pl.DataFrame:
    """A row for each line that tells of a flow, with its number. One that is cut short has no host."""
    numbered = pl.DataFrame({"text": lines.str.slice(lines.str.find(TAG))}).with_row_index("line")
    parts = []
    for kind, numbers, wording in _MESSAGES:
        some = numbered.filter(pl.col("text").str.contains(rf"^{TAG}(?:{numbers})"))
        groups = some["text"].str.extract_groups(wording).struct.unnest()
        columns = {
            name: pl.coalesce(
                *(each for each in (name, f"{name}_") if each in groups), pl.lit(None, pl.String)
            )
            for name in _COLUMNS
        }
        parts.append(groups.with_columns(some["line"]).select("line", **columns | {"kind": pl.lit(kind)}))
    clock = pl.col("duration").str.split(":").list.eval(pl.element().cast(pl.Int32, strict=False)).list
    seconds = sum(clock.get(part).cast(pl.Int64) * unit for part, unit in enumerate((3600, 60, 1)))
    ending = pl.col("ending").str.replace(r"^[1-9]\d*.*", "data")
    return pl.concat(parts).sort("line").with_columns(duration=seconds, ending=ending)


def _asa(candidates: Candidates) -> None:
    cells = candidates.cells
    stamped_at_the_end(candidates)
    kinds = cells.words("kind", lambda kind: ("teardown", "ping", "denied", kind).index(kind))
    candidates.direction[kinds == 0] = EITHER_END
    endings = {"0 syn timeout": UNANSWERED, "0 tcp reset": REFUSED, "data": ANSWERED}
    tcp = candidates.proto == TCP
    candidates.outcome[tcp] = cells.words("ending", lambda ending: endings.get(ending, 0))[tcp]

    # An answer to a ping may be built too. Where no type is given, it is the one without an id.
    echo = (candidates.icmp_type == 8) | (candidates.icmp_type == 128)
    candidates.skip(
        (kinds == 1) & ~(echo | (candidates.icmp_type < 0) & (candidates.src_port > 0)), "not_a_flow"
    )

    candidates.outcome[kinds == 2] = UNANSWERED
    candidates.direction[(kinds == 2) & (candidates.proto == UDP)] = FIRST_SEEN  # it may be a late answer
    candidates.skip_icmp_errors()


# A teardown's bytes are those of both directions together. Taken as sent, they would make downloads uploads.
CISCO_ASA = Format(
    "cisco-asa",
    {"start": "time"} | {name: name for name in _COLUMNS},
    signs=("ending",),
    rules=_asa,
    spreadsheet_days=False,
)
