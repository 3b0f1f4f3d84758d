"""From the totals that a search found to its answer."""

from datetime import datetime, timedelta
from typing import Any, Literal

import polars as pl

from detector.history.search import Found
from detector.history.totals import ASKED, HOUR, LAST, LINK, SUMS
from detector.records.history import Hour, Links, Lookup, LookupRow, Profile, Searched, Service
from detector.records.times import to_datetime, to_micros
from stream_features.networks import address_text
from stream_features.services import split_service

Order = Literal["newest", "flows", "bytes"]

_NEW = timedelta(days=1)
_HOST, _PEER = ("host_hi", "host_lo"), ("peer_hi", "peer_lo")
_BYTES = pl.sum_horizontal("sent", "received")
_IS_ASKED = pl.col("peer_hi") == ASKED
_ORDERS = {"newest": LAST, "flows": pl.col("flows"), "bytes": _BYTES}
_OTHER = pl.struct(
    pl.when("outbound").then(peer).otherwise(host).alias(peer)
    for host, peer in zip(_HOST, _PEER, strict=True)
)


def lookup(found: Found, order: Order = "newest", limit: int | None = None, offset: int = 0) -> Lookup:
    first = _first(links_of(found.totals).collect(engine="streaming"), order, limit, offset)
    return Lookup(
        searched=found.searched, rows=first.rows, total=first.total, hosts=first.hosts, peers=first.peers
    )


def profile(found: Found, order: Order = "flows", limit: int | None = 20) -> Profile:
    by_hour = found.totals.filter(~_IS_ASKED).group_by(hour=pl.col("first") // HOUR)
    links, hours = pl.collect_all(
        [links_of(found.totals), by_hour.agg(pl.sum("flows"), bytes=_BYTES.sum()).sort("hour")],
        engine="streaming",
    )
    first, last = links.select(pl.min("first"), last=LAST.max()).row(0)
    new_since = _new_since(found.searched)
    return Profile(
        searched=found.searched,
        first_seen=None if first is None else to_datetime(first),
        last_seen=None if last is None else to_datetime(last),
        hours=[Hour(start=to_datetime(hour * HOUR), flows=n, bytes=size) for hour, n, size in hours.rows()],
        called=_first(links.filter("outbound"), order, limit),
        callers=_first(links.filter(~pl.col("outbound")), order, limit),
        services=_services(links, order, limit),
        new_since=new_since,
        new=_first(_new(links, new_since), order, limit),
    )


def links_of(totals: pl.LazyFrame, *apart: str) -> pl.LazyFrame:
    """A host's lookups of one domain are one link, which is left out if the host went on to connect.

    `apart` names further columns that tell hosts apart.
    """
    latest_name = pl.col("peer_name").max_by(pl.when(pl.col("peer_name").is_not_null()).then("first"))
    links = (
        totals.with_columns(peer_lo=pl.when(_IS_ASKED).then(0).otherwise("peer_lo").cast(pl.UInt64))
        .group_by(*LINK, *apart, "outbound", "matched", "by_name")
        .agg(*SUMS, latest_name)
    )
    return links.filter(~_IS_ASKED | _IS_ASKED.all().over(*_HOST, *apart, "site", "matched"))


def _new_since(searched: Searched) -> datetime | None:
    """The last day, or the last quarter of a short history."""
    if not searched.since or not searched.until:
        return None
    return searched.until - min(_NEW, (searched.until - searched.since) / 4)


def _new(links: pl.DataFrame, since: datetime | None) -> pl.DataFrame:
    """A known name at another address is not new: large sites change theirs all the time."""
    if since is None:
        return links
    is_new = pl.col("first") > to_micros(since)
    is_new_name = pl.col("peer_name").is_null() | is_new.all().over(*_HOST, "site", "peer_name", "service")
    return links.filter(is_new & is_new_name)


def _first(links: pl.DataFrame, order: Order, limit: int | None, offset: int = 0) -> Links:
    by: list[Any] = [-_ORDERS[order], *LINK, "matched"]
    ranked = links.lazy().sort(by).slice(offset, limit).collect()
    hosts, peers = links.select(
        hosts=pl.struct(*_HOST, "site").n_unique(), peers=pl.struct(_PEER).filter(~_IS_ASKED).n_unique()
    ).row(0)
    return Links(
        rows=list(map(row_of, ranked.iter_rows(named=True))), total=links.height, hosts=hosts, peers=peers
    )


def row_of(link: dict[str, Any]) -> LookupRow:
    asked = link["peer_hi"] == ASKED
    proto, port = split_service(link["service"])
    return LookupRow(
        host=address_text(link["host_hi"], link["host_lo"]),
        site=link["site"],
        peer=None if asked else address_text(link["peer_hi"], link["peer_lo"]),
        peer_name=link["peer_name"],
        proto=proto,
        port=port,
        first_seen=to_datetime(link["first"]),
        last_seen=to_datetime(link["first"] + link["span"]),
        flows=0 if asked else link["flows"],
        bytes_sent=link["sent"],
        bytes_received=link["received"],
        lookups=link["flows"] if asked else 0,
        matched=link["matched"],
    )


def _services(links: pl.DataFrame, order: Order, limit: int | None) -> list[Service]:
    services = (
        links.filter(~_IS_ASKED)
        .group_by("service", "outbound")
        .agg(*SUMS, others=_OTHER.n_unique())
        .sort(-_ORDERS[order], "service", "outbound")
        .slice(0, limit)
        .select("service", "outbound", "others", "flows", "first", bytes=_BYTES)
    )
    return [
        Service(
            **dict(zip(("proto", "port"), split_service(service), strict=True)),  # type: ignore[arg-type]
            offered=not outbound,
            others=others,
            flows=flows,
            bytes=size,
            first_seen=to_datetime(first),
        )
        for service, outbound, others, flows, first, size in services.rows()
    ]
