"""Marks the rows that meet an indicator, on their way through the router."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from detector.records.commands import PastContact, Recall
from detector.signals.links.routine import is_public_resolver
from stream_features.addresses import parse_addresses
from stream_features.domains import DOT, absorb, name_facts, spelled
from stream_features.flows import A_FLOW, A_LOOKUP, A_NAME, A_QUESTION, ANSWERED, RELAYED, UNANSWERED
from stream_features.kernels import inline, inner, kernel, mix, plain, record
from stream_features.networks import IPV4_MAPPED, network_bits
from stream_features.packing import FLOW, host_key
from stream_features.services import port_of
from stream_features.sites import site_code

# The columns that a batch gains if it has a hit. In its other rows they are 0 and empty, or null.
KEY = "indicator_key"
LISTING = "indicator"  # the confidence, value, source and labels, with tabs between them

IPV4_BITS = 96  # that come before an IPv4 address among the 128
MASKS = np.array([divmod((1 << 128) - (1 << 128 - length), 1 << 64) for length in range(129)], np.uint64)

_ENTRY = record(key="u8", valid_from="i8", valid_until="i8")
_MISSED, _NOT_THEN = -1, -2
_MOST_RESOLVERS = 256
_DNS = 53
_BARE_PACKETS = 180  # bytes: three without payload
# A listed host that calls in counts only once it has moved more than a scanner or a failed login does.
SESSION_BYTES = 20_000
OPEN_TO_ALL, OPEN_SESSION_BYTES = (25, 80, 443, 8080, 8443), 10_000_000


class _Index(NamedTuple):
    entries: np.ndarray  # sorted by key, and the most confident first
    starts: np.ndarray  # where the keys with each value of the top bits begin
    shift: np.uint64
    ipv4_lengths: np.ndarray  # for each /16, bit n is set if a network with n free bits touches it
    ipv6_lengths: np.ndarray  # longest first


class Indicators:
    """A frame of indicators, made ready for matching. Immutable, so another thread can build the next."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame = frame.rechunk()  # or taking the hits' rows would join its pieces each time
        hi, lo, prefixes = (frame[name].fill_null(0).to_numpy() for name in ("hi", "lo", "prefix"))
        keys, is_domain = (
            _network_key(hi, lo, prefixes.astype(np.uint64)),
            frame["prefix"].is_null().to_numpy(),
        )
        keys[is_domain] = name_facts(frame["value"].filter(is_domain))["name"]
        ranked = pl.DataFrame({"key": keys, "confidence": frame["confidence"].fill_null(50)})
        order = pl.arg_sort_by("key", "confidence", descending=[False, True], maintain_order=True)
        self._rows = ranked.select(order).to_series().to_numpy()
        entries, extremes = np.zeros(len(keys), _ENTRY), np.iinfo(np.int64)
        entries["key"] = keys[self._rows]
        entries["valid_from"] = frame["valid_from"].fill_null(extremes.min).to_numpy()[self._rows]
        entries["valid_until"] = frame["valid_until"].fill_null(extremes.max).to_numpy()[self._rows]
        bits = max(len(keys).bit_length(), 1)
        tops = np.bincount((entries["key"] >> np.uint64(64 - bits)).astype(np.int64), minlength=1 << bits)
        is_ipv4 = (hi == 0) & (lo >> np.uint64(32) == IPV4_MAPPED >> 32)
        self.has_domains = bool(is_domain.any())
        self.index = _Index(
            entries,
            np.r_[0, tops.cumsum()].astype(np.int32),
            np.uint64(64 - bits),
            _ipv4_lengths(lo[is_ipv4], prefixes[is_ipv4]),
            np.unique(prefixes[~is_ipv4 & ~is_domain])[::-1].astype(np.int64),
        )
        Matching().find(self, np.zeros(0, FLOW), None)  # so that no flow waits for the compiler

    def describe(self, found: np.ndarray) -> list[pl.Series]:
        """KEY and LISTING for each of these entries, of which a negative one is no hit."""
        hits = np.flatnonzero(found >= 0)
        entries, places = np.unique(found[hits], return_inverse=True)
        parts = pl.col("confidence", "value", "source", "labels").cast(pl.String).fill_null("")
        texts = self.frame[self._rows[entries]].select(pl.concat_str(parts, separator="\t")).to_series()
        keys, rows = np.zeros(len(found), np.uint64), np.full(len(found), len(entries), np.uint32)
        keys[hits], rows[hits] = self.index.entries["key"][found[hits]], places
        return [pl.Series(KEY, keys), texts.extend_constant("", 1).rechunk().gather(rows).alias(LISTING)]


class Matching:
    """The router's part. The list is no state: the driver hands it over again after a restart."""

    def __init__(self) -> None:
        self.indicators: Indicators | None = None
        self.resolvers = np.zeros(_MOST_RESOLVERS + 1, np.uint64)  # how many were ever seen, then the latest
        self._out_of_time = 0

    def marked(self, shown: pl.DataFrame, flows: pl.DataFrame, records: np.ndarray) -> pl.DataFrame:
        if self.indicators is None:
            return shown
        found = self.find(self.indicators, records, flows.get_column("peer_name", default=None))
        self._out_of_time += int(np.count_nonzero(found == _NOT_THEN))
        return shown.hstack(self.indicators.describe(found)) if (found >= 0).any() else shown

    def find(self, indicators: Indicators, records: np.ndarray, names: pl.Series | None) -> np.ndarray:
        """The entry that each row meets, or a negative number."""
        found = np.empty(len(records), np.int64)
        if indicators.has_domains and names is not None and names.count():
            text, offsets = spelled(names)
        else:
            text, offsets = np.zeros(0, np.uint8), np.zeros(0, np.int64)
        _match(indicators.index, self.resolvers, records, text, offsets, found)
        if (
            names is not None
            and names.count()
            and len(asked := np.flatnonzero(records["outcome"] == RELAYED))
        ):
            asked = asked[records["home"][asked] & (records["domain"][asked] == 0)]
            rows, flows = _as_flows(records[asked], names.gather(asked))
            found[asked[rows]] = self.find(indicators, flows, None)
        return found

    def without_resolvers(self, recall: Recall) -> Recall:
        """The history does not know which lookups were only passed on."""

        def is_passed_on(contact: PastContact) -> bool:
            if contact.reason.peer and contact.reason.port != _DNS:
                return False
            hi, lo, _, _ = map(np.uint64, network_bits(contact.host))
            return host_key(hi, lo, site_code(contact.site)) in self.resolvers[1:]

        return replace(recall, contacts=[contact for contact in recall.contacts if not is_passed_on(contact)])

    def doubts(self) -> list[str]:
        text = f"{self._out_of_time:,} flows or lookups met an indicator that was expired or not yet valid"
        return [text] if self._out_of_time else []


def _as_flows(requests: np.ndarray, names: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Which of these requests to a proxy ask for an address, and each as the flow that it stands for."""
    text, offsets = spelled(names)
    bits, is_address = parse_addresses(text, offsets[:-1], offsets[1:])
    flows = requests[is_address]
    flows["peer_hi"], flows["peer_lo"] = bits[is_address].T
    flows["about"], flows["peer_home"], flows["packets"], flows["service"] = A_FLOW, False, -1, 0
    return np.flatnonzero(is_address), flows


def _ipv4_lengths(addresses: np.ndarray, prefixes: np.ndarray) -> np.ndarray:
    lengths, blocks = np.zeros(1 << 16, np.int64), addresses.astype(np.int64) >> 16 & 0xFFFF
    for prefix in np.unique(prefixes).tolist():
        firsts = np.flatnonzero(np.bincount(blocks[prefixes == prefix]))
        lengths[firsts[:, None] + np.arange(1 << max(IPV4_BITS + 16 - prefix, 0))] |= 1 << 128 - prefix
    return lengths


@inline
def _network_key(hi: Any, lo: Any, prefix: Any) -> Any:
    """For arrays too. Stored rows are found by it, so it can never change."""
    key = (hi * np.uint64(0x9E3779B97F4A7C15) + prefix) * np.uint64(0xBF58476D1CE4E5B9)
    return ((key ^ (key >> np.uint64(32))) + lo) * np.uint64(0x94D049BB133111EB)


@inner
def _better(index: _Index, key: np.uint64, moment: int, found: int) -> int:
    """The first entry under the key that holds at that moment, or else what was found before."""
    top = np.int64(key >> index.shift)
    for place in range(index.starts[top], index.starts[top + 1]):
        entry = index.entries[place]
        if entry.key == key:
            if entry.valid_from <= moment < entry.valid_until:
                return place
            found = found if found >= 0 else _NOT_THEN
    return found


@inline
def _by_address(index: _Index, hi: np.uint64, lo: np.uint64, moment: int) -> int:
    """The narrowest wins."""
    is_ipv4 = hi == 0 and lo >> np.uint64(32) == IPV4_MAPPED >> 32
    lengths = index.ipv4_lengths[np.int64(lo) >> 16 & 0xFFFF]
    found, turn = plain(_MISSED), 0
    while found < 0 and (lengths >> turn != 0 if is_ipv4 else turn < len(index.ipv6_lengths)):
        if not is_ipv4 or lengths >> turn & 1:
            prefix = 128 - turn if is_ipv4 else index.ipv6_lengths[turn]
            key = _network_key(hi & MASKS[prefix, 0], lo & MASKS[prefix, 1], np.uint64(prefix))
            found = _better(index, key, moment, found)
        turn += 1
    return found


@inline
def _by_name(index: _Index, text: np.ndarray, begin: int, end: int, moment: int) -> int:
    """The longest of the name and its parents wins."""
    state, found = np.uint64(0), plain(_MISSED)
    for at in range(end - 1, begin - 1, -1):
        state = absorb(state, text[at])
        if at == begin or text[at - 1] == DOT:
            found = _better(index, mix(state, end - at), moment, found)
    return found


@inline
def _is_among(resolvers: np.ndarray, key: np.uint64) -> bool:
    found = False
    for place in range(min(plain(resolvers[0]), _MOST_RESOLVERS)):
        found |= resolvers[1 + place] == key
    return found


@inline
def _by_flow(index: _Index, flow: Any) -> int:
    if flow.home:
        hi, lo = flow.peer_hi, flow.peer_lo
        # Sensors take the receiver of a stray SYN-ACK for a client. But one that misses a host's own
        # packets, as with checksum offloading, shows its real flows that way too, with more received.
        counts = flow.packets != 0 or flow.sent > 0 or not 0 < flow.received <= _BARE_PACKETS
    else:
        hi, lo = flow.host_hi, flow.host_lo
        least = OPEN_SESSION_BYTES if port_of(flow.service) in OPEN_TO_ALL else SESSION_BYTES
        counts = flow.outcome == ANSWERED and flow.sent + flow.received >= least
    found = _by_address(index, hi, lo, flow.start) if counts else _MISSED
    # Sandboxes put the public resolvers on lists, as malware uses them too.
    return _MISSED if found != _MISSED and is_public_resolver(hi, lo) else found


@inline
def _note_resolver(resolvers: np.ndarray, flow: Any) -> None:
    key = host_key(flow.peer_hi, flow.peer_lo, plain(flow.site))
    is_other = flow.peer_hi != flow.host_hi or flow.peer_lo != flow.host_lo
    if flow.peer_home and is_other and port_of(flow.service) in (_DNS, -1) and not _is_among(resolvers, key):
        resolvers[1 + np.int64(resolvers[0]) % _MOST_RESOLVERS] = key
        resolvers[0] += np.uint64(1)


@kernel
def _match(
    index: _Index,
    resolvers: np.ndarray,
    flows: np.ndarray,
    text: np.ndarray,
    offsets: np.ndarray,
    found: np.ndarray,
) -> None:
    for row in range(len(flows)):
        flow, entry = flows[row], plain(_MISSED)
        is_lookup = flow.about in (A_LOOKUP, A_QUESTION)
        if flow.about == A_FLOW and flow.home != flow.peer_home:
            entry = _by_flow(index, flow)
        elif len(offsets) and flow.home and (is_lookup or flow.about == A_NAME):
            entry = _by_name(index, text, offsets[row], offsets[row + 1], flow.start)
        if flow.home and (is_lookup or (flow.about == A_FLOW and port_of(flow.service) == _DNS)):
            # Only a peer that replies is a resolver, or a scan would make one of every host. But a
            # listed name is passed on before the reply comes.
            replied = flow.outcome != UNANSWERED if flow.about == A_LOOKUP else flow.outcome == ANSWERED
            if replied or (is_lookup and entry >= 0):
                _note_resolver(resolvers, flow)
            if entry != _MISSED and _is_among(
                resolvers, host_key(flow.host_hi, flow.host_lo, plain(flow.site))
            ):
                entry = _MISSED
        found[row] = entry
