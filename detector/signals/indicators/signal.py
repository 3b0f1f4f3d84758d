"""A host that meets an indicator gets an incident at once. Further contact is only counted."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec.structs import replace

from detector.config.detection import DetectionSettings
from detector.records.incident import Count, Listing, Reason
from detector.signals.base import Context, Signal, Stored
from detector.signals.batch import Batch
from detector.signals.finding import HOST_FIELDS, Finding, note_host, sample_of
from detector.signals.indicators.matching import KEY, LISTING
from detector.signals.links.following import is_relayed
from stream_features.flows import A_FLOW, A_LOOKUP, A_NAME, A_QUESTION, REFUSED, SECOND, UNANSWERED
from stream_features.kernels import inline, kernel, mix
from stream_features.networks import address_text
from stream_features.packing import PROXIED
from stream_features.services import ALL_SERVICES, service_text, split_service
from stream_features.table import (
    Table,
    find,
    insert,
    keyed,
    new_table,
    remove,
    room,
    row_bytes,
    size,
    used_rows,
)

_LOOKED_UP, _TRIED, _REACHED = 1, 2, 3
_LASTS = 6 * 3600 * SECOND  # after the last contact
_RETOLD_EVERY = 1800 * SECOND  # mere counts are not worth explaining an incident anew in every epoch
_MOST_APART = 8  # indicators of one host. Any more are told of together
_FEWEST_ROWS = 256
_SURE, _UNSURE = 70, 30  # where STIX 2.1 has high confidence begin, and low end

# A host and an indicator. The row under the host's own key counts those, and stands for any beyond them.
_CONTACT = keyed(
    **HOST_FIELDS,
    apart="i4",
    asked="u8",  # the latest listed name that the host used
    asked_under="u8",  # the key of that contact
    stage="u1",
    grown="?",  # since the ledger last heard of it
    many_peers="?",
    many_indicators="?",
    relayed="?",  # the peer is a proxy
    indicator="u8",
    service="u4",  # ALL_SERVICES if there were several
    peer_hi="u8",  # the first at this stage, as is the name
    peer_lo="u8",
    other_hi="u8",  # another, where there are many
    other_lo="u8",
    began="i8",  # by the clock, as are the next two
    touched="i8",
    retold="i8",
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
    sees = (A_FLOW, A_LOOKUP, A_QUESTION, A_NAME)

    def __init__(self, detection: DetectionSettings, shard: int, budget: int) -> None:
        super().__init__(detection, shard, budget)
        self._contacts = new_table(_CONTACT, max(budget // row_bytes(_CONTACT), _FEWEST_ROWS))

    def stored(self) -> Stored:
        return {"contacts": self._contacts}

    def update(self, batch: Batch, rows: np.ndarray, context: Context) -> Iterable[tuple[int, Finding]]:
        keys = batch.flows.get_column(KEY, default=None)
        if keys is None and not size(self._contacts):
            return ()
        keys = keys.fill_null(0) if keys is not None and keys.has_nulls() else keys
        marks = np.zeros(len(rows), np.uint64) if keys is None else keys.to_numpy()[rows]
        done, place, findings = 0, np.zeros(1, np.int64), []
        while (done := _count(self._contacts, batch.records, rows, marks, done, place)) < len(rows):
            row, contact = int(rows[done]), self._contacts.rows[place[0]]
            flow = batch.flows.row(row, named=True)
            if marks[done]:
                _write(contact["listing"], flow[LISTING])
            by_address = marks[done] and batch.records["about"][row] == A_FLOW
            _write(contact["name"], "" if by_address else batch.names.at(row) or "")
            findings.append((row, finding := _finding(contact, context)))
            finding.samples, done = [sample_of(flow)], done + 1
        return findings

    def current(self, context: Context) -> Iterable[Finding]:
        contacts = used_rows(self._contacts)
        return [_finding(contacts[row], context) for row in np.flatnonzero(contacts["grown"])]

    def end_epoch(self, clock: int, held: np.ndarray, context: Context) -> tuple[Any, Iterable[Finding]]:
        if not size(self._contacts):
            return None, ()
        contacts = used_rows(self._contacts)
        due = np.flatnonzero(contacts["grown"] & (contacts["retold"] + _RETOLD_EVERY <= clock))
        findings = [_finding(contacts[row], context) for row in due]
        contacts["grown"][due], contacts["retold"][due] = False, clock
        _age(self._contacts, clock)
        return None, findings

    def forget(self) -> None:
        """Contact is not learned."""


@kernel
def _count(
    contacts: Table, flows: np.ndarray, rows: np.ndarray, marks: np.ndarray, done: int, place: np.ndarray
) -> int:
    """Goes on from `done`, and stops at a row that is news: its contact is then at `place`."""
    for at in range(done, len(rows)):
        flow, indicator = flows[rows[at]], marks[at]
        row = _marked_contact(contacts, flow, indicator) if indicator else _named_contact(contacts, flow)
        if row and _note(contacts.rows[row], flow, indicator):
            place[0] = row
            return at
    return len(rows)


@inline
def _marked_contact(contacts: Table, flow: Any, indicator: np.uint64) -> int:
    # Half of the table is kept for home hosts' first rows, so that no flood of hits hides another host.
    free, row = room(contacts), find(contacts, flow.host)
    is_roomy = 2 * free > len(contacts.rows)
    if not row:
        if not (is_roomy or (flow.home and free > 0)):
            return 0
        row = insert(contacts, flow.host)
    host, key = contacts.rows[row], mix(flow.host, indicator)
    host.host, host.touched = flow.host, flow.clock
    own = find(contacts, key)
    if not own and is_roomy and host.apart < _MOST_APART and host.indicator != indicator:
        own = insert(contacts, key)
        host.apart += 1
    if own and flow.about != A_FLOW:
        host.asked, host.asked_under = flow.name, key
    return own or row


@inline
def _named_contact(contacts: Table, flow: Any) -> int:
    """Flows get their names only after the router, so they join the contact that their lookup began.

    One to a home peer went to the resolver's sinkhole.
    """
    if flow.about != A_FLOW or not flow.name or (flow.peer_home and not is_relayed(flow)):
        return 0
    row = find(contacts, mix(flow.host, flow.name))
    if not row:
        row = find(contacts, mix(flow.host, flow.domain))
    if not row:  # what is listed may lie between the name and its domain
        host = contacts.rows[find(contacts, flow.host)]
        if host.asked == flow.name:
            row = find(contacts, host.asked_under)
    return row


@inline
def _note(contact: Any, flow: Any, indicator: np.uint64) -> bool:
    """Whether it is news. Only a marked row keeps the contact alive, as the list may have changed."""
    by_proxy = (flow.about == A_NAME or not indicator) and (
        is_relayed(flow)
        or (contact.relayed and (contact.peer_hi, contact.peer_lo) == (flow.peer_hi, flow.peer_lo))
    )
    if flow.about in (A_LOOKUP, A_QUESTION):
        stage = _LOOKED_UP
    elif by_proxy:  # it answers even where it refuses, but TLS begins only once it has connected
        stage = _REACHED if flow.about == A_NAME and flow.named != PROXIED else _TRIED
    else:
        is_sinkhole = flow.home and flow.peer_home
        stage = _TRIED if is_sinkhole or flow.outcome in (REFUSED, UNANSWERED) else _REACHED
    if not contact.stage:
        contact.began, contact.first, contact.last = flow.clock, flow.start, flow.start
        contact.indicator = indicator
    is_another = indicator != 0 and indicator != contact.indicator
    is_news = stage > contact.stage or (is_another and not contact.many_indicators)
    if stage >= _TRIED:
        if contact.stage >= _TRIED and (contact.peer_hi != flow.peer_hi or contact.peer_lo != flow.peer_lo):
            contact.other_hi = contact.peer_hi if is_news else flow.peer_hi
            contact.other_lo = contact.peer_lo if is_news else flow.peer_lo
            contact.many_peers = True
        if not contact.flows:
            contact.service = flow.service
        elif (
            flow.about == A_FLOW and flow.service != contact.service
        ):  # a name's record may lack the protocol
            contact.service = ALL_SERVICES
        if is_news:
            contact.peer_hi, contact.peer_lo, contact.relayed = flow.peer_hi, flow.peer_lo, by_proxy
    note_host(contact, flow)
    contact.many_indicators |= is_another
    contact.stage, contact.grown = max(stage, contact.stage), not is_news
    contact.touched = flow.clock if indicator else contact.touched
    contact.first, contact.last = min(contact.first, flow.start), max(contact.last, flow.start)
    contact.lookups += flow.about == A_LOOKUP
    if flow.about == A_FLOW:
        contact.flows += not (flow.continued and contact.flows)  # it may have begun before it was listed
        contact.sent += max(flow.sent, 0) + flow.sent_headers
        contact.received += max(flow.received, 0) + flow.received_headers
    return is_news


@kernel
def _age(contacts: Table, clock: int) -> None:
    for row in range(1, contacts.meta[0].used):
        contact = contacts.rows[row]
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
    reason, flows, service = _reason(contact, listing), int(contact["flows"]), _service(contact)
    peers = [reason.peer, _other_peer(contact)] if reason.peer else []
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
        peers=[Count(name=peer, flows=1 if contact["many_peers"] else flows) for peer in peers if peer],
        ports=[Count(name=service, flows=flows)] if service else [],
        news=int(contact["stage"]) + bool(contact["many_indicators"]),
    )


def _weight(stage: int, confidence: int | None) -> float:
    """Always enough for an incident. Only a sure indicator that answered makes it a high one."""
    weight = 4.0 if stage == _REACHED else 2.0
    if confidence is None or _UNSURE <= confidence < _SURE:
        return weight
    return weight * 2 if confidence >= _SURE else weight / 2


def _other_peer(contact: np.void) -> str | None:
    return address_text(contact["other_hi"], contact["other_lo"]) if contact["other_lo"] else None


def _service(contact: np.void) -> str:
    is_one = contact["stage"] >= _TRIED and contact["service"] != ALL_SERVICES
    return service_text(int(contact["service"])) if is_one else ""


def _reason(contact: np.void, listing: Listing) -> Reason:
    peer = address_text(contact["peer_hi"], contact["peer_lo"]) if contact["stage"] >= _TRIED else None
    name, flows = _read(contact["name"]) or None, int(contact["flows"])
    # A domain's reason has no port, so that an answer to it holds for the lookup as for the flow.
    proto, port = split_service(int(contact["service"])) if _service(contact) and not name else (None, None)
    reason = Reason(
        kind="indicator",
        text=_text(contact, listing, peer, name),
        view="indicator",
        window=float(max((contact["last"] - contact["first"]) // SECOND, 1)),
        proto=proto,
        port=port,
        inside=not contact["home"],
        share=1,
        indicator=listing,
        flows=flows or None,
        bytes_sent=int(contact["sent"]) if flows else None,
        bytes_received=int(contact["received"]) if flows else None,
    )
    if contact["many_indicators"]:  # it names no peer, or a rule for that one would hide the others
        return replace(reason, proto=None, port=None)
    if name and name.replace(".", "").isdigit():  # an address that was asked of a proxy
        return replace(reason, peer=name)
    is_network = "/" in listing.value and contact["home"] and contact["many_peers"]
    ranges = [listing.value] if is_network else []
    return replace(reason, peer=peer, peer_ranges=ranges, peer_name=name, domain=name and listing.value)


def _text(contact: np.void, listing: Listing, peer: str | None, name: str | None) -> str:
    times, service = int(contact["flows"] if peer else contact["lookups"]), _service(contact)
    how = (f" on {service}" if service else "") + (f" {times:,} times" if times > 1 else "")
    sureness = [] if listing.confidence is None else [f"confidence {listing.confidence}"]
    details = ", ".join(listing.labels[:4] + sureness)
    said = f"by {listing.source}" + (f" ({details})" if details else "")
    others = " and others" * bool(contact["many_peers"])
    latest = f"; among those is {other}" if (other := _other_peer(contact)) else ""
    if not contact["home"]:
        return f"is listed {said}, and was served by {peer}{others}{how}{latest}"
    if contact["many_indicators"]:
        return f"met further indicators, such as {listing.value}, listed {said}"
    verb = {_LOOKED_UP: "looked up", _TRIED: "tried to reach", _REACHED: "reached"}[int(contact["stage"])]
    both = f"{name} through the proxy {peer}" if contact["relayed"] else f"{name} ({peer}{others})"
    entry = "" if listing.value in (name, peer) else f" under {listing.value}"
    whom = both if name and peer else name or f"{peer}{others}"
    return f"{verb} {whom}{how}, listed{entry} {said}{'' if name else latest}"
