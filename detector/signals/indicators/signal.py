"""A host that meets an indicator gets an incident at once. Further contact is only counted."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from detector.config.detection import DetectionSettings
from detector.records.incident import Count, Listing, Reason
from detector.signals.base import Context, Signal, Stored
from detector.signals.batch import Batch
from detector.signals.finding import HOST_FIELDS, Finding, note_host, sample_of
from detector.signals.indicators.matching import KEY, LISTING
from stream_features.flows import REFUSED, SECOND, UNANSWERED
from stream_features.kernels import kernel, mix
from stream_features.networks import address_text
from stream_features.packing import A_FLOW, A_LOOKUP, A_NAME
from stream_features.services import ALL_SERVICES, service_text, split_service
from stream_features.table import Table, find, insert, keyed, new_table, remove, room, row_bytes, used_rows

_LOOKED_UP, _TRIED, _REACHED = 1, 2, 3
_FAILED = (REFUSED, UNANSWERED)
_LASTS = 6 * 3600 * SECOND  # after the last contact
_MOST_APART = 8  # indicators of one host. Any more are told of together
_FEWEST_ROWS = 256
_SURE, _UNSURE = 70, 30  # where STIX 2.1 has high confidence begin, and low end

# A host and an indicator. The row under the host's own key counts those, and stands for any beyond them.
_CONTACT = keyed(
    **HOST_FIELDS,
    apart="i4",
    stage="u1",
    grown="?",  # since the ledger last heard of it
    many_peers="?",
    many_indicators="?",
    indicator="u8",
    service="u4",  # ALL_SERVICES if there were several
    peer_hi="u8",  # the first at this stage, as is the name
    peer_lo="u8",
    began="i8",  # by the clock, as is the next
    touched="i8",
    first="i8",
    last="i8",
    lookups="i8",
    flows="i8",
    sent="i8",
    received="i8",
    name=("u1", 253),
    listing=("u1", 640),
)


class Contacts(Signal):
    name = "indicators"
    memory = 0.01
    sees = (A_FLOW, A_LOOKUP, A_NAME)

    def __init__(self, detection: DetectionSettings, shard: int, budget: int) -> None:
        super().__init__(detection, shard, budget)
        self._contacts = new_table(_CONTACT, max(budget // row_bytes(_CONTACT), _FEWEST_ROWS))

    def stored(self) -> Stored:
        return {"contacts": self._contacts}

    def update(self, batch: Batch, rows: np.ndarray, context: Context) -> Iterable[tuple[int, Finding]]:
        if (keys := batch.flows.get_column(KEY, default=None)) is None:
            return ()
        rows = rows[keys.is_not_null().to_numpy()[rows]]
        indicators, findings = keys[rows].to_numpy(writable=True), []
        done, place = 0, np.zeros(1, np.int64)
        while (done := _count(self._contacts, batch.records, rows, indicators, done, place)) < len(rows):
            row, contact = int(rows[done]), self._contacts.rows[place[0]]
            flow = batch.flows.row(row, named=True)
            _write(contact["listing"], flow[LISTING])
            _write(contact["name"], flow.get("peer_name") or "")
            findings.append((row, finding := _finding(contact, context)))
            finding.samples, done = [sample_of(flow)], done + 1
        return findings

    def current(self, context: Context) -> Iterable[Finding]:
        contacts = used_rows(self._contacts)
        return [_finding(contacts[row], context) for row in np.flatnonzero(contacts["grown"])]

    def end_epoch(self, clock: int, held: np.ndarray, context: Context) -> tuple[Any, Iterable[Finding]]:
        if len(used_rows(self._contacts)) == 1:
            return None, ()
        findings = self.current(context)
        _age(self._contacts, clock)
        return None, findings

    def forget(self) -> None:
        """Contact is not learned."""


@kernel
def _count(
    contacts: Table, flows: np.ndarray, rows: np.ndarray, indicators: np.ndarray, done: int, place: np.ndarray
) -> int:
    """Goes on from `done`, and stops after a hit that is news: its contact is then at `place`."""
    for hit in range(done, len(rows)):
        flow = flows[rows[hit]]
        # Half of the table is kept for home hosts' first rows, so that no flood of hits hides another host.
        free, row = room(contacts), find(contacts, flow.host)
        is_roomy = 2 * free > len(contacts.rows)
        if not row:
            if not (is_roomy or (flow.home and free > 0)):
                continue
            row = insert(contacts, flow.host)
        host = contacts.rows[row]
        host.host, host.touched = flow.host, flow.clock
        key = mix(flow.host, indicators[hit])
        own = find(contacts, key)
        if own:
            row = own
        elif is_roomy and host.apart < _MOST_APART and host.indicator != indicators[hit]:
            row = insert(contacts, key)
            host.apart += 1

        contact = contacts.rows[row]
        stage = _LOOKED_UP if flow.about == A_LOOKUP else _TRIED if flow.outcome in _FAILED else _REACHED
        if not contact.stage:
            contact.began, contact.first, contact.last = flow.clock, flow.start, flow.start
            contact.indicator = indicators[hit]
        is_another = contact.indicator != indicators[hit]
        is_news = stage > contact.stage or (is_another and not contact.many_indicators)
        if is_news and contact.stage < _TRIED:
            contact.peer_hi, contact.peer_lo, contact.service = flow.peer_hi, flow.peer_lo, flow.service
        elif stage >= _TRIED:
            contact.many_peers |= contact.peer_hi != flow.peer_hi or contact.peer_lo != flow.peer_lo
            contact.service = flow.service if flow.service == contact.service else ALL_SERVICES
        note_host(contact, flow)
        contact.many_indicators |= is_another
        contact.stage, contact.touched, contact.grown = max(stage, contact.stage), flow.clock, not is_news
        contact.first, contact.last = min(contact.first, flow.start), max(contact.last, flow.start)
        contact.lookups += flow.about == A_LOOKUP
        if flow.about == A_FLOW:
            contact.flows += not flow.continued
            contact.sent += max(flow.sent, 0) + flow.sent_headers
            contact.received += max(flow.received, 0) + flow.received_headers
        if is_news:
            place[0] = row
            return hit
    return len(rows)


@kernel
def _age(contacts: Table, clock: int) -> None:
    for row in range(1, contacts.meta[0].used):
        contact = contacts.rows[row]
        contact.grown = False
        if contact.key and contact.touched + _LASTS <= clock:
            host = find(contacts, contact.host)
            if host:
                contacts.rows[host].apart -= 1
            remove(contacts, row)


def _write(field: np.ndarray, text: str) -> None:
    field[:] = np.frombuffer(text.encode()[: len(field)].ljust(len(field), b"\0"), np.uint8)


def _read(field: np.ndarray) -> str:
    return field.tobytes().rstrip(b"\0").decode(errors="ignore")


def _finding(contact: np.void, context: Context) -> Finding:
    confidence, value, source, labels = (_read(contact["listing"]) + "\t\t").split("\t")[:4]
    listing = Listing(
        value=value,
        source=source,
        labels=list(dict.fromkeys(filter(None, map(str.strip, labels.split(", "))))),
        confidence=int(confidence) if confidence else None,
    )
    reason, flows = _reason(contact, listing), int(contact["flows"])
    service = service_text(int(contact["service"])) if reason.proto or reason.port else ""
    return Finding(
        host=context.host(contact),
        topic=int(contact["key"]),
        began=int(contact["began"]),
        weight=_weight(int(contact["stage"]), listing.confidence),
        until=int(contact["touched"]) + _LASTS,
        reasons=[reason],
        first_seen=int(contact["first"]),
        last_seen=int(contact["last"]),
        flows=flows,
        peers=[Count(name=reason.peer, flows=1 if contact["many_peers"] else flows)] if reason.peer else [],
        ports=[Count(name=service, flows=flows)] if service else [],
        news=int(contact["stage"]) + bool(contact["many_indicators"]),
    )


def _weight(stage: int, confidence: int | None) -> float:
    """Always enough for an incident. Only a sure indicator that answered makes it a high one."""
    trust = (
        1.0 if confidence is None else 2.0 if confidence >= _SURE else 0.5 if confidence < _UNSURE else 1.0
    )
    return trust * (4 if stage == _REACHED else 2)


def _reason(contact: np.void, listing: Listing) -> Reason:
    has_peer, is_one = contact["stage"] >= _TRIED, not contact["many_indicators"]
    peer = address_text(contact["peer_hi"], contact["peer_lo"]) if has_peer else None
    name = _read(contact["name"]) or None
    has_service = has_peer and contact["service"] != ALL_SERVICES
    proto, port = split_service(int(contact["service"])) if has_service else (None, None)
    is_network = "/" in listing.value and contact["home"] and contact["many_peers"]
    counts = (
        {"flows": "flows", "bytes_sent": "sent", "bytes_received": "received"} if contact["flows"] else {}
    )
    return Reason(
        kind="indicator",
        text=_text(contact, listing, peer, name, has_service),
        view="indicator",
        window=float(max((contact["last"] - contact["first"]) // SECOND, 1)),
        proto=proto,
        port=port,
        inside=not contact["home"],
        share=1,
        # A reason without a peer is covered by no rule for a peer, so such a rule hides none of the others.
        peer=peer if is_one else None,
        peer_name=name if is_one else None,
        peer_ranges=[listing.value] if is_one and is_network else [],
        indicator=listing,
        **{field: int(contact[own]) for field, own in counts.items()},  # type: ignore[arg-type]
    )


def _text(contact: np.void, listing: Listing, peer: str | None, name: str | None, has_service: bool) -> str:
    times = int(contact["flows"] if peer else contact["lookups"])
    service = service_text(int(contact["service"])) if has_service else ""
    how = (f" on {service}" if service else "") + (f" {times:,} times" if times > 1 else "")
    details = listing.labels[:4] + (
        [] if listing.confidence is None else [f"confidence {listing.confidence}"]
    )
    said = f"by {listing.source}" + (f" ({', '.join(details)})" if details else "")
    if not contact["home"]:
        return f"is listed {said}, and was served by {peer}{how}"
    verb = {_LOOKED_UP: "looked up", _TRIED: "tried to reach", _REACHED: "reached"}[int(contact["stage"])]
    if contact["many_indicators"]:
        return f"{verb} further listed peers{how}, such as {listing.value}, listed {said}"
    what = f"{name} ({peer})" if name and peer else name or peer
    entry = "" if listing.value in (name, peer) else f" under {listing.value}"
    return f"{verb} {what}{how}, listed{entry} {said}"
