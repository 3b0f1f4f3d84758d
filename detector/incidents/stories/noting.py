"""A shard's side of stories: notes on its open incidents, and their stories written back into them."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from detector.incidents import cases
from detector.incidents.cases import Case
from detector.incidents.stories.joining import Stories
from detector.incidents.stories.notes import HOUR, MINUTE, Deed, Note, Notes, Reach
from detector.incidents.stories.novelty import Familiarity
from detector.incidents.stories.ties import AFTER_REACH, LOGIN_SERVICES
from detector.records.incident import Change, Incident, Reason, telling
from detector.records.kinds import kind_of
from detector.records.ties import Part, Tie
from detector.records.times import to_datetime, to_micros
from detector.signals.finding import Finding
from stream_features.flows import SECOND
from stream_features.networks import address_text
from stream_features.services import service_text

_ROUNDING = HOUR // 2
_MOST_DEEDS = 16  # of one incident
# How long the density rule's flags may have gone on when a deed is first seen, and still be its own.
_AT_OPENING, _WITHIN_EPOCH = 2 * MINUTE, 5 * MINUTE

Knowing = Callable[[str], Familiarity]  # of an outside peer


def welcome(case: Case, stories: Stories, knowing: Knowing) -> None:
    """Gives an incident that opens the id of its story, so that it pages with the others."""
    known = stories.stored.members.get(case.incident.id)
    if not (case.incident.story and known):  # a story goes on with an incident that soon recurs
        case.note, case.incident = None, replace(case.incident, story=None, part=None)
    case.note, case.noted = _note(case, _AT_OPENING, knowing), False
    if case.note and not case.incident.story and (invitation := stories.invitation(case.note)):
        story, tie = invitation
        case.note = replace(case.note, invited=tie)
        case.incident = replace(case.incident, story=story, part=_part(case.note, [tie]))


def news(live: Iterable[Case], entries: np.ndarray, knowing: Knowing) -> Notes | None:
    """What the others have yet to hear, given the ENTRY rows of hosts with open incidents. See `sent`."""
    told, open_notes = Notes(), {}
    for case in live:
        if note := _note(case, _WITHIN_EPOCH, knowing):
            if note != case.note or not case.noted:
                told.notes.append(note)
                told.reaches.extend(_attacks_on_peers(note))
            if note.deeds and case.incident.role == "source":
                open_notes[case.host] = note
    for host, hi, lo, start, service in entries[["host", "peer_hi", "peer_lo", "start", "service"]].tolist():
        # A slow signal raises a host long after it began, so an entry may be hours old.
        if (note := open_notes.get(host)) and start >= min(deed.began for deed in note.deeds) - AFTER_REACH:
            peer = address_text(hi, lo)
            told.reaches.append(Reach(note.incident, note.site, peer, service_text(service), start, start))
    return told if told.notes or told.reaches else None


def sent(live: Iterable[Case], told: Notes) -> list[Change]:
    notes, changes = {note.incident: note for note in told.notes}, []
    for case in live:
        if note := notes.get(case.incident.id):
            case.note, case.noted = replace(note, invited=None), True
            if (old := case.incident.part) and note.deeds and (part := _part(note, old.ties)) != old:
                changes.append(cases.revise(case, replace(case.incident, part=part)))
    return changes


def hear(all_cases: Iterable[Case], stories: Stories) -> Iterator[Change]:
    """The feed hears of a new story id, in a revision that changes nothing else."""
    changed = set(stories.stored.changed)
    for case in all_cases:
        if (old := case.incident).id in changed and (new := in_its_story(old, stories)) != old:
            yield cases.revise(case, new, announce=new.story != old.story and old.status != "suppressed")


def in_its_story(incident: Incident, stories: Stories) -> Incident:
    member = stories.stored.members.get(incident.id)
    if not (member and member.story):
        return replace(incident, story=None, part=None) if member and member.note.invited else incident
    part = _part(member.note, member.ties)
    if incident.part:  # the shard's own word is two epochs newer
        part = replace(part, began=part.began | incident.part.began)
    return replace(incident, story=member.story, part=part)


def _part(note: Note, ties: Iterable[Tie]) -> Part:
    began = {deed.kind: to_datetime(deed.began) for deed in reversed(note.deeds)}  # the first of each kind
    return Part(began=began, ties=list(ties))


def _note(case: Case, reaches_back: int, knowing: Knowing) -> Note | None:
    incident, old = case.incident, case.note
    if incident.status != "open":
        return old and replace(old, deeds=())
    if any(kind_of(reason.kind).roll_up for reason in incident.reasons):
        return None
    deeds = {(deed.kind, deed.service, deed.peer, deed.domain): deed for deed in (old.deeds if old else ())}
    told = {(reason.kind, reason.proto, reason.port, reason.peer) for reason in telling(incident.reasons)}
    newest = max((finding.first_seen for finding in case.findings), default=0)
    for finding in sorted(case.findings, key=lambda finding: -finding.weight):
        if finding.weight < 1 and finding.last_seen < newest - HOUR:
            continue  # a hint from before would tie the host to whatever else went on then
        until = -(-finding.last_seen // _ROUNDING) * _ROUNDING
        for reason in finding.reasons:
            if (reason.kind, reason.proto, reason.port, reason.peer) not in told:
                continue
            if known := deeds.get(key := _subject(reason)):
                deeds[key] = replace(known, until=max(known.until, until))
            elif len(deeds) < _MOST_DEEDS:
                kind, service, peer, domain = key
                began = _began(reason, finding, reaches_back)
                standing = knowing(peer) if peer and not reason.inside else (False, False)
                deeds[key] = Deed(kind, service, peer, began, until, domain, reason.inside, *standing)
    opened = to_micros(incident.reopened_at or incident.opened_at)
    facts = incident.id, incident.opening, opened, incident.host, incident.site, incident.home
    return Note(*facts, tuple(deeds.values()), old.invited if old else None)


def _subject(reason: Reason) -> tuple[str, str, str, str]:
    service = "/".join(str(part) for part in (reason.proto, reason.port) if part is not None)
    peer = reason.peer if reason.peer and reason.kind != "sweep" else ""
    return reason.kind, service, peer, reason.domain or ""


def _began(reason: Reason, finding: Finding, reaches_back: int) -> int:
    """An older first flow may be a stray flag, or the day's ordinary traffic. To err late blames nobody."""
    longest = reaches_back if reason.levels else reason.window * SECOND if reason.view == "sum" else math.inf
    return finding.first_seen if finding.last_seen - finding.first_seen <= longest else finding.last_seen


def _attacks_on_peers(note: Note) -> Iterator[Reach]:
    """Guessing at one peer's logins, or probing all its ports. What a target suffers reaches its own host."""
    for deed in note.deeds:
        is_guessing = deed.kind == "burst" and deed.service in LOGIN_SERVICES
        if deed.kind == "spray" or (deed.kind == "break_in" and not deed.inside):
            yield Reach(note.incident, note.site, note.host, deed.service, deed.began, deed.until)
        elif deed.peer and (
            is_guessing or deed.kind == "break_in" or (deed.kind == "port_scan" and note.home)
        ):
            yield Reach(note.incident, note.site, deed.peer, deed.service, deed.began, deed.until)
