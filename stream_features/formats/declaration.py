"""What there is to say about a format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from stream_features.flows import WHOLE
from stream_features.formats.candidates import Candidates
from stream_features.formats.cells import Cells

# The fields that a column mapping may name. A format may declare others, for its own rules.
FIELDS = (
    "start", "end", "duration", "host", "peer", "proto", "port", "src_port", "bytes_sent", "bytes_received",
    "bytes_total", "sampling_rate", "tcp_flags", "icmp_type", "site", "host_is_home", "peer_is_home",
    "uid", "flow_id", "community_id", "label", "packets_sent", "packets_received", "packets_total",
    "payload_sent", "payload_received", "application", "sensor", "arrived", "host_mac",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    fields: Mapping[str, str]
    """Each field's columns or dotted keys, best first, joined by "|". The first that has a value counts."""
    marks: tuple[str, ...] = ()
    """The keys by which a JSON record is known to be of this format."""
    signs: tuple[str, ...] = ()
    """Where its columns have common names: a header must have one of these to be of this format."""
    wrappers: tuple[str, ...] = ()
    """The keys under which a whole JSON record may be nested."""
    bare_rows: tuple[str, ...] = ()
    """The headers that are assumed for rows that come without one, with the rows' separator."""
    footer: str = ""
    """A pattern for the lines of a summary."""
    rules: Callable[[Candidates], None] | None = None
    """Skips what is no flow, and corrects what the fields alone get wrong."""
    prepare: Callable[[Cells], None] | None = None
    """Moves values between fields, before any is read."""
    naming: "Format | None" = None
    """How the records that `rules` skips as no flows are read, as they may give names."""
    flow_fields: tuple[str, ...] = ()
    """If any are given, a record with other keys but none of these fields is no flow."""
    mapped: tuple[str, ...] = ()
    """The fields whose columns the user has named."""
    one_way: bool = False
    """Each direction has its own record. `rules` can say so of single records, in `Candidates.direction`."""
    unordered: bool = False
    """A file's records come in any order, so it is sorted."""
    extent: int = WHOLE
    """How much of its flow a record counts. `rules` can say so of single records, in `Candidates.extent`."""
    duration_unit: str = "s"
    date_order: str | None = None
    spreadsheet_days: bool = True
    """Whether a small number as a time can only be a spreadsheet's days, and never seconds of a capture."""
    whole_milliseconds: bool = False

    @cached_property
    def names(self) -> dict[str, list[str]]:
        return {field: names.split("|") for field, names in self.fields.items()}

    @cached_property
    def slots(self) -> dict[str, int]:
        return {field: slot for slot, field in enumerate(["other", *self.fields])}

    @cached_property
    def paths(self) -> list[list[str]]:
        """For each field, its keys bare and in each wrapper."""
        prefixes = ["", *(f"{wrapper}." for wrapper in self.wrappers)]
        return [[prefix + name for name in names for prefix in prefixes] for names in self.names.values()]
