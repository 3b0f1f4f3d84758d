"""Checks new indicators against the history, and makes of what it finds a command that raises incidents."""

import hashlib
import io
from typing import Any

import msgspec
import polars as pl

from detector.history.answers import links_of, row_of
from detector.history.search import Found, History
from detector.history.terms import Terms
from detector.history.totals import ASKED, HOST_IS_HOME, LAST, PEER_IS_HOME
from detector.records.commands import PastContact, Recall
from detector.records.history import LookupRow
from detector.records.incident import Listing, Reason
from detector.signals.indicators.matching import OPEN_SESSION_BYTES, OPEN_TO_ALL, SESSION_BYTES
from detector.signals.links.routine import is_public_resolver
from stream_features.flows import SECOND
from stream_features.services import service_code, service_text

CHECKED = "checked"  # names the stored list of the indicators that have been checked

_MOST_OF_A_HOST, _MOST = 8, 2000  # contacts in one check: each host's latest first
_HOST = ("host_hi", "host_lo", "site", "machine")
_PORT = pl.col("service") % service_code(0, -1) - 1
_BYTES = pl.sum_horizontal("sent", "received")


class Check:
    """Of those of the `indicators` that the last check did not have. Store `checked` with its outcome."""

    def __init__(self, indicators: pl.DataFrame, checked: bytes | None) -> None:
        values = indicators.select("value").unique(maintain_order=True)
        old = pl.read_ipc_stream(io.BytesIO(checked)) if checked else values.clear()
        new = indicators.join(old, on="value", how="anti").sort(
            "confidence", descending=True, nulls_last=True
        )
        self._new = new.unique("value", keep="first", maintain_order=True)
        self.checked = values.write_ipc_stream(None, compression="zstd").getvalue()

    def __bool__(self) -> bool:
        return not self._new.is_empty()

    def terms(self) -> Terms:
        return Terms(self._new["value"])

    def against(self, history: History) -> Recall | None:
        def answer(found: Found) -> Recall | None:
            return self.outcome(found.totals)

        return history.ask(self.terms(), answer) if self and history.has_any() else None

    def outcome(self, totals: pl.LazyFrame) -> Recall | None:
        """`totals` are those that `terms` found."""
        listings = self._new.select("source", "labels", "confidence", "valid_until", matched="value").lazy()
        in_time = pl.col("first") < pl.col("valid_until").fill_null(2**62)
        totals = totals.with_columns(pl.col("machine").fill_null(0))
        links = links_of(totals.join(listings, on="matched").filter(in_time, _is_contact()), "machine")
        contacts = (
            links.sort(LAST, "matched", "service", "peer_lo", "machine", descending=True)
            .with_columns(place=pl.int_range(pl.len()).over(*_HOST))
            .filter(pl.col("place") < _MOST_OF_A_HOST)
            .join(listings, on="matched", maintain_order="left")
            .sort("place", "outbound", *_HOST)
            .head(_MOST)
            .collect()
        )
        found = [_contact(link) for link in contacts.iter_rows(named=True) if not _is_resolver(link)]
        digest = hashlib.sha256(msgspec.json.encode(found)).hexdigest()[:16]
        return Recall(id=f"recall-{digest}", contacts=found) if found else None


def _is_contact() -> pl.Expr:
    """As for flows that come now: a listed host that calls in must have moved more than a scanner does."""
    home, least = (
        pl.col("home"),
        pl.when(_PORT.is_in(OPEN_TO_ALL)).then(OPEN_SESSION_BYTES).otherwise(SESSION_BYTES),
    )
    called_in = (home == PEER_IS_HOME) & (least * pl.col("flows").clip(1) < _BYTES)
    called_out = (home == HOST_IS_HOME) | (pl.col("by_name") & (home & HOST_IS_HOME > 0))
    return pl.when("outbound").then(called_in).otherwise(called_out)


def _is_resolver(link: dict[str, Any]) -> bool:
    """Sandboxes put the public resolvers on lists, as malware uses them too."""
    return not link["by_name"] and bool(is_public_resolver(link["peer_hi"], link["peer_lo"]))


def _contact(link: dict[str, Any]) -> PastContact:
    row, called_in = row_of(link), link["outbound"]
    labels = list(dict.fromkeys(filter(None, (link["labels"] or "").split(", "))))
    listing = Listing(value=row.matched, source=link["source"], labels=labels, confidence=link["confidence"])
    reason = Reason(
        kind="indicator",
        text=_text(row, called_in, service_text(link["service"]), listing),
        view="indicator",
        window=max(link["span"] // SECOND, 1),
        proto=None if link["by_name"] else row.proto,
        port=None if link["by_name"] else row.port,
        inside=called_in,
        share=1,
        indicator=listing,
        peer=row.peer,
        peer_name=row.peer_name,
        domain=row.matched if link["by_name"] else None,
        flows=row.flows or None,
        bytes_sent=row.bytes_sent,
        bytes_received=row.bytes_received,
    )
    return PastContact(
        host=row.host,
        site=row.site,
        machine=f"{link['machine']:016x}" if link["machine"] else None,
        home=not called_in,
        first_seen=link["first"],
        last_seen=link["first"] + link["span"],
        weight=1 if link["peer_hi"] == ASKED else 2,
        reason=reason,
    )


def _text(row: LookupRow, called_in: bool, service: str, listing: Listing) -> str:
    times = row.flows or row.lookups
    how = (f" on {service}" if service else "") + (f" {times:,} times" if times > 1 else "")
    how += f", {'last ' * (times > 1)}at {row.last_seen:%Y-%m-%d %H:%M} UTC"
    said = f"by {listing.source}" + (f" ({', '.join(listing.labels[:4])})" if listing.labels else "")
    if called_in:
        return f"is newly listed {said}, and had been served by {row.peer}{how}"
    what = f"{row.peer_name} ({row.peer})" if row.peer and row.peer_name else row.peer or row.peer_name
    entry = "" if listing.value in (row.peer, row.peer_name) else f" under {listing.value}"
    return f"had {'called' if row.peer else 'looked up'} {what}{how}; it is newly listed{entry} {said}"
