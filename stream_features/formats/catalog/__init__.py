"""The formats, one declaration each. docs/formats.md says what users need of them."""

from dataclasses import replace
from zoneinfo import ZoneInfo

from stream_features.errors import UserError
from stream_features.formats.catalog.argus import ARGUS
from stream_features.formats.catalog.asa import CISCO_ASA
from stream_features.formats.catalog.aws import AWS_VPC
from stream_features.formats.catalog.cicflowmeter import CICFLOWMETER
from stream_features.formats.catalog.clouds import AZURE, GCP
from stream_features.formats.catalog.ecs import ECS
from stream_features.formats.catalog.firewalls import FORTIGATE, PALO_ALTO
from stream_features.formats.catalog.netflow import GOFLOW2, NFDUMP_CSV, NFDUMP_JSON, PMACCT
from stream_features.formats.catalog.packets import PCAP
from stream_features.formats.catalog.plain import RHOWATCH, TABLE
from stream_features.formats.catalog.splunk import SPLUNK
from stream_features.formats.catalog.suricata import SURICATA, SURICATA_NETFLOW
from stream_features.formats.catalog.zeek import ZEEK
from stream_features.formats.declaration import FIELDS, Format
from stream_features.formats.options import ReadOptions
from stream_features.formats.protocols import ICMPV6 as ICMPV6
from stream_features.networks import IPV4_MAPPED as IPV4_MAPPED

# A JSON record that has the marks of several formats is of the first.
FORMATS = (
    ECS, ZEEK, RHOWATCH, GOFLOW2, PMACCT, NFDUMP_JSON, NFDUMP_CSV, AWS_VPC, SURICATA_NETFLOW, SURICATA, ARGUS,
    CICFLOWMETER, PALO_ALTO, CISCO_ASA, AZURE, GCP, PCAP, SPLUNK, TABLE, FORTIGATE,
)  # fmt: skip
NAMES = tuple(sorted({format.name for format in FORMATS}))


def candidates(options: ReadOptions) -> list[Format]:
    """The formats that input may have under these options, with the user's columns in place."""
    _check(options)
    mapped = {field: str(name) for field, name in options.columns.items()}
    name = options.format or (TABLE.name if {"host", "peer"} <= mapped.keys() else None)
    return [_with_columns(format, mapped) for format in FORMATS if name in (None, format.name)]


def _with_columns(format: Format, mapped: dict[str, str]) -> Format:
    if not mapped:
        return format
    # A column has one meaning, and the user's comes first.
    taken = {name.lower() for name in mapped.values()}
    kept = {
        field: [name for name in names if name.lower() not in taken] for field, names in format.names.items()
    }
    fields = {field: "|".join(names) for field, names in kept.items() if names}
    return replace(format, fields=fields | mapped, mapped=tuple(mapped))


def _check(options: ReadOptions) -> None:
    if options.format not in (None, *NAMES):
        raise UserError(f"unknown format {options.format!r}; the formats are {', '.join(NAMES)}")
    for field, column in options.columns.items():
        if field not in FIELDS:
            raise UserError(f"input.columns: {field!r} is no field; the fields are {', '.join(FIELDS)}")
        if (
            column == ""
            or str(column).count(".") > 8
            or (isinstance(column, int) and not 1 <= column <= 10_000)
        ):
            raise UserError(f"input.columns: {field} needs a column's name, or its number counted from 1")
    if len(set(options.columns.values())) < len(options.columns):
        raise UserError("input.columns: two fields name the same column")
    if options.timezone is not None:
        try:
            ZoneInfo(options.timezone)
        except (KeyError, ValueError, OSError):
            raise UserError(
                f"unknown time zone {options.timezone!r}; name one such as Europe/Prague"
            ) from None
