"""The rules by which one incident belongs with another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from detector.incidents.stories.notes import HOUR, MINUTE, Deed, Member, Note, Reach
from detector.records.kinds import LOGINS
from detector.records.ties import Tie
from detector.records.times import to_datetime, to_micros

AFTER_REACH = HOUR  # a host that begins later than this was not set off by it
# A host that enters many, as a patch server does, comes shortly before whatever any of them begins.
_FEW_REACHED = 12
_PROMPTLY, _FOLLOWING = 10 * MINUTE, 0.25  # so it takes this share of them to begin this soon
_SKEW = MINUTE  # between two sensors' clocks
_TOGETHER = 30 * MINUTE
_SPREADING = 6 * HOUR  # from one host to the next, while those before still go on
_CROWD = 3  # hosts; fewer may well do the same vague thing by chance
_AT_ONCE = 2 * MINUTE  # strangers meet at any server within half an hour, but a flood's sources start as one
_SAME_HOST = 6 * HOUR
_MOST_TRIED = 8  # of one peer's reaches, or of one host's incidents: the latest

# Their signals raise only peers that few hosts use, or that a list names.
_CONTROL = ("beacon", "long_session", "dns_tunnel", "indicator")
_EVERYDAY = ("tcp/80", "tcp/443", "udp/443", "udp/53")
_SUFFERED = ("flood", "spray", "break_in")
LOGIN_SERVICES = {f"tcp/{port}" for port in LOGINS}


def likeness(deed: Deed) -> tuple[str, int] | None:
    """What hosts that begin this together have in common, and how many of them make that no chance."""
    on = f" on {deed.service}" if deed.service else ""
    if deed.kind == "sweep":
        return f"sweep{on}", 2 if deed.service and (deed.inside or deed.service not in _EVERYDAY) else _CROWD
    if deed.kind == "lateral":
        return f"lateral movement{on}", _CROWD
    if deed.kind in ("port_scan", "generated_domains"):
        return deed.kind.replace("_", " "), _CROWD
    if deed.new_peer and deed.kind in ("burst", "regular", "upload"):
        return f"{deed.kind} to {deed.peer}", 2
    return None


def _aim(deed: Deed, note: Note) -> tuple[str | None, str, str] | None:
    """The home service that a burst is aimed at. Strangers guess at the same login all day long."""
    at_home = deed.inside or not note.home
    is_aimed = deed.kind == "burst" and deed.peer and deed.service and deed.service not in LOGIN_SERVICES
    return (note.site, deed.peer, deed.service) if at_home and is_aimed else None


def _controllers(deed: Deed) -> list[str]:
    """An address that many use may serve many names, so there only the name marks the controller."""
    if deed.kind not in _CONTROL:
        return []
    is_resolver = deed.inside or deed.kind == "dns_tunnel" or (deed.domain and deed.service.endswith("/53"))
    is_by_address = not is_resolver and (deed.rare_peer or not deed.domain)
    return [name for name in (deed.domain, deed.peer if is_by_address else "") if name]


@dataclass(slots=True)
class _Wave:
    """Hosts that began the same thing, one after another."""

    first: Note
    began: int
    latest: int  # beginning
    until: int
    hosts: set[tuple[str | None, str]]

    def takes(self, began: int) -> bool:
        gap = began - self.latest
        goes_on = gap <= _SPREADING and began <= self.until
        return began >= self.began - _TOGETHER and (gap <= _TOGETHER or goes_on)

    def is_no_chance(self, least: int) -> bool:
        count = len(self.hosts)
        return count >= _CROWD or (count >= least and self.latest - self.began <= _TOGETHER)


class Index:
    """The members, by all that another incident could have in common with them."""

    def __init__(self, members: Mapping[str, Member], reaches: Iterable[Reach]) -> None:
        self._members = members
        self._controllers: dict[str, tuple[Note, int]] = {}  # the first that called each, and when
        self._waves: dict[str, list[_Wave]] = defaultdict(list)
        self._reaches: dict[tuple[str | None, str], list[Reach]] = defaultdict(list)
        self._by_host: dict[tuple[str | None, str], list[Member]] = defaultdict(list)
        for member in members.values():
            self._by_host[member.note.site, member.note.host].append(member)
        self._peers: dict[str, list[Reach]] = defaultdict(list)  # by the incident that reached them
        self._is_followed = cache(self._is_followed_by_many)
        for reach in sorted(reaches, key=lambda reach: reach.began):
            if reach.incident in members and members[reach.incident].note.deeds:
                self._reaches[reach.site, reach.peer].append(reach)
                self._peers[reach.incident].append(reach)
        deeds = ((deed, m.note) for m in members.values() if m.note.home for deed in m.note.deeds)
        for deed, note in sorted(deeds, key=lambda pair: (pair[0].began, pair[1].incident)):
            for controller in _controllers(deed):
                self._controllers.setdefault(controller, (note, deed.began))
            if like := likeness(deed):
                self._add_to_wave(self._waves[like[0]], deed, note)
        self._volleys: dict[tuple[str | None, str, str], list[_Wave]] = defaultdict(list)
        notes = (member.note for member in members.values())
        aimed = ((deed, note, aim) for note in notes for deed in note.deeds if (aim := _aim(deed, note)))
        for deed, note, aim in sorted(aimed, key=lambda each: (each[0].began, each[1].incident)):
            volleys = self._volleys[aim]
            if not volleys or deed.began > volleys[-1].began + _AT_ONCE:
                volleys.append(_Wave(note, deed.began, deed.began, deed.until, set()))
            volleys[-1].hosts.add((note.site, note.host))

    @staticmethod
    def _add_to_wave(waves: list[_Wave], deed: Deed, note: Note) -> None:
        if not (waves and waves[-1].takes(deed.began)):
            waves.append(_Wave(note, deed.began, deed.began, deed.until, set()))
        wave = waves[-1]
        wave.latest, wave.until = deed.began, max(wave.until, deed.until)
        wave.hosts.add((note.site, note.host))

    def ties(self, note: Note) -> Iterator[Tie]:
        """The most telling first. The note need not be a member's yet."""
        if note.home:
            for rule in (self._reached, self._same_controller, self._together, self._same_host):
                yield from rule(note)
        yield from self._same_flood(note)

    def _same_flood(self, note: Note) -> Iterator[Tie]:
        """A flood from too few sources to be raised on its target. This alone ties outside hosts."""
        for deed in note.deeds:
            for volley in self._volleys.get(aim, ()) if (aim := _aim(deed, note)) else ():
                is_part = 0 <= deed.began - volley.began <= _AT_ONCE and len(volley.hosts) >= _CROWD
                if is_part and _differ(note, volley.first):
                    what = f"burst to {deed.peer} on {deed.service}"
                    yield _tie("together", volley.first, what, deed.began, volley.began)

    def _reached(self, note: Note) -> Iterator[Tie]:
        """Only by the last to get in: one entry explains it, and the others would join strangers."""
        for reach in reversed(self._reaches.get((note.site, note.host), [])[-_MOST_TRIED:]):
            other = self._members[reach.incident].note
            if other.incident != note.incident and (deeds := self._explained(reach, other, note)):
                at = min(deed.began for deed in deeds)
                yield _tie("reached", other, reach.service, at, min(reach.began, at - 1))
                return

    def _explained(self, reach: Reach, other: Note, note: Note) -> list[Deed]:
        """The deeds of `note` that the reach explains."""
        reaches, its = self._peers[other.incident], {(deed.kind, deed.service) for deed in other.deeds}
        after = _begun_after(reach, note, AFTER_REACH)
        if copied := [deed for deed in after if (deed.kind, deed.service) in its]:
            return copied
        if after and len(reaches) > _FEW_REACHED:
            after = _begun_after(reach, note, _PROMPTLY) if self._is_followed(other.incident) else []
        # What a host has caught from a wave needs no stranger to explain it, unless the wave began with it.
        return [deed for deed in after if all(_set_off(wave, reaches) for _, wave in self._waves_of(deed))]

    def _is_followed_by_many(self, incident: str) -> bool:
        reaches = self._peers[incident]
        followers = sum(
            any(
                _begun_after(reach, m.note, _PROMPTLY)
                for m in self._by_host.get((reach.site, reach.peer), ())
            )
            for reach in reaches
        )
        return followers >= _FOLLOWING * len(reaches)

    def _same_controller(self, note: Note) -> Iterator[Tie]:
        for deed in note.deeds:
            for name in (deed.domain, deed.peer) if deed.kind not in _SUFFERED else ():
                if (first := self._controllers.get(name)) and _differ(note, first[0]):
                    yield _tie("controller", first[0], name, deed.began, first[1])

    def _together(self, note: Note) -> Iterator[Tie]:
        for deed in note.deeds:
            for what, wave in self._waves_of(deed):
                if _differ(note, wave.first):
                    yield _tie("together", wave.first, what, deed.began, wave.began)

    def _waves_of(self, deed: Deed) -> Iterator[tuple[str, _Wave]]:
        if like := likeness(deed):
            for wave in self._waves.get(like[0], ()):
                if wave.takes(deed.began) and wave.is_no_chance(like[1]):
                    yield like[0], wave

    def _same_host(self, note: Note) -> Iterator[Tie]:
        """A host that others tie to a story brings what it does next, or did just before."""
        for member in self._by_host.get((note.site, note.host), [])[-_MOST_TRIED:]:
            other = member.note
            if not (member.story and other.deeds) or other.incident == note.incident:
                continue
            tied = [to_micros(tie.at) for tie in member.ties if tie.kind != "host"]
            if member.ties and not tied:
                continue  # or a restless host would carry a story on for ever
            since = min(tied or [deed.began for deed in other.deeds])
            until = max(deed.until for deed in other.deeds) + _SAME_HOST
            for deed in note.deeds:
                if deed.kind not in _SUFFERED and since - AFTER_REACH <= deed.began <= until:
                    yield _tie("host", other, "", max(deed.began, since), since)


def _set_off(wave: _Wave, reaches: list[Reach]) -> bool:
    return any(r.peer == wave.first.host and wave.began <= r.until + AFTER_REACH for r in reaches)


def _begun_after(reach: Reach, note: Note, within: int) -> list[Deed]:
    first, last = reach.began - _SKEW, reach.until + within
    return [deed for deed in note.deeds if deed.kind not in _SUFFERED and first <= deed.began <= last]


def _differ(note: Note, other: Note) -> bool:
    return (note.site, note.host) != (other.site, other.host)


def _tie(kind: Any, other: Note, what: str, at: int, since: int) -> Tie:
    times = {"at": to_datetime(at), "since": to_datetime(since)}
    return Tie(kind=kind, incident=other.incident, host=other.host, what=what, **times)
