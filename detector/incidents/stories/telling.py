"""A story's record, from its incidents alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, get_args

from msgspec import Struct

from detector.records.incident import Incident, Reason, Severity, Word, telling
from detector.records.kinds import LOGINS, kind_of
from detector.records.story import Edge, Step, Story
from detector.records.ties import Tie

_SEVERITIES = get_args(Severity)
_LINES_A_KIND = 3  # hosts; more share one line of the timeline
_DRAWN_HOSTS, _DRAWN_PEERS = 7, 5


class _Telling(NamedTuple):
    stage: str
    phrase: str  # for the sentence
    with_peer: str = ""  # in its place, where there is one peer; it is then drawn too
    label: str = ""  # of that edge


# In the order of an attack. A burst is told by its service and its host, under names of its own.
_TELLINGS = {
    "probing": _Telling("Reconnaissance", "probes from outside"),
    "spray": _Telling("Initial access", "logins tried from many sources"),
    "guessing_in": _Telling("Initial access", "password guessing from outside"),
    "break_in": _Telling("Initial access", "a login that may have succeeded"),
    "indicator": _Telling(
        "Command and control", "contact with listed peers", "contact with {}", "listed peer"
    ),
    "generated_domains": _Telling("Command and control", "lookups of generated domains"),
    "beacon": _Telling("Command and control", "calls to rare peers", "calls to {}", "called"),
    "long_session": _Telling("Command and control", "long sessions", "a long session to {}", "long session"),
    "regular": _Telling("Command and control", "regular connections", "regular connections to {}", "called"),
    "dns_tunnel": _Telling("Command and control", "DNS tunnels", "a DNS tunnel to {}", "DNS tunnel"),
    "sweep": _Telling("Discovery", "sweeps{on}"),
    "port_scan": _Telling("Discovery", "port scans", "a port scan of {}", "scanned"),
    "guessing": _Telling(
        "Credential access", "password guessing{on}", "password guessing at {}", "guessed at"
    ),
    "lateral": _Telling("Lateral movement", "lateral movement{on}"),
    "reached": _Telling("Lateral movement", "lateral movement{on}"),
    "download": _Telling("Collection", "large downloads", "a large download from {}", "downloaded from"),
    "upload": _Telling("Exfiltration", "large uploads", "a large upload to {}", "uploaded to"),
    "burst": _Telling(
        "Impact", "bursts of connections{on}", "a burst of connections to {}", "burst of connections"
    ),
    "flood": _Telling("Impact", "a flood"),
}
_PLACES = {name: place for place, name in enumerate(_TELLINGS)}


class Act(Struct, array_like=True):
    kind: str
    told_as: str
    began: datetime
    service: str
    peer: str
    text: str


class Chapter(Struct, array_like=True):
    """What a story needs of one incident.

    The console stores these, so that it need not load thousands. A change needs a step in its database.
    """

    incident: str
    host: str
    site: str | None
    name: str | None
    home: bool
    severity: Severity
    is_open: bool
    set_aside: bool
    verdict: Word | None
    last_seen: datetime
    acts: list[Act]
    ties: list[Tie]

    @property
    def began(self) -> datetime:
        return min((act.began for act in self.acts), default=self.last_seen)


def stories_of(incidents: Iterable[Incident]) -> list[Story]:
    """Worst first."""
    chapters = defaultdict(list)
    for incident in incidents:
        if incident.story:
            chapters[incident.story].append(chapter_of(incident))
    stories = (tell(id_, own) for id_, own in chapters.items() if is_story(own))
    return sorted(stories, key=lambda s: (-_SEVERITIES.index(s.severity), -len(s.hosts), s.first_seen, s.id))


def is_story(chapters: Sequence[Chapter]) -> bool:
    """One incident is left where the others have not been written yet, or are no longer kept."""
    return len(chapters) > 1


def chapter_of(incident: Incident) -> Chapter:
    began, acts = incident.part.began if incident.part else {}, dict[str, Act]()
    for reason in telling(incident.reasons):
        service = "/".join(str(part) for part in (reason.proto, reason.port) if part is not None)
        peer = reason.peer_name or reason.peer or ""
        at, told_as = began.get(reason.kind, incident.last_seen), _told_as(reason, incident.home)
        acts.setdefault(told_as, Act(reason.kind, told_as, at, service, peer, reason.text))
    return Chapter(
        incident=incident.id,
        host=incident.host,
        site=incident.site,
        name=incident.asset.name if incident.asset else None,
        home=incident.home,
        severity=incident.severity,
        is_open=incident.status == "open",
        set_aside=incident.status == "suppressed" or incident.verdict == "expected",
        verdict=incident.verdict,
        last_seen=incident.last_seen,
        acts=list(acts.values()),
        ties=incident.part.ties if incident.part else [],
    )


def _told_as(reason: Reason, home: bool) -> str:
    if reason.kind == "burst" and reason.port in LOGINS:
        return "guessing" if home else "guessing_in"
    return "probing" if reason.kind in ("sweep", "port_scan") and not home else reason.kind


def tell(id_: str, chapters: Sequence[Chapter]) -> Story:
    entered = _entered(chapters)
    every = sorted(chapters, key=lambda chapter: (entered[chapter.incident], chapter.incident))
    # What an analyst has set aside stays in the story, but no longer speaks for it.
    told = [chapter for chapter in every if not chapter.set_aside] or every
    first, acts = next((chapter for chapter in told if chapter.home), told[0]), _acts(told)
    count = len({(chapter.site, chapter.host) for chapter in told})
    named = f"{first.name} ({first.host})" if first.name else first.host
    named += f" at {first.site}" if first.site else ""
    spans = f" and spans {count:,} hosts" if count > 1 else ""
    return Story(
        id=id_,
        incidents=[chapter.incident for chapter in every],
        hosts=list(dict.fromkeys(chapter.host for chapter in every)),
        first_host=first.host,
        severity=max((chapter.severity for chapter in told), key=_SEVERITIES.index),
        summary=f"Began on {named}{spans}, with {_listed(_phrases(acts))}",
        status="open" if any(chapter.is_open for chapter in every) else "closed",
        verdict=told[0].verdict if len({chapter.verdict for chapter in told}) == 1 else None,
        first_seen=min(first.began, entered[every[0].incident]),
        last_seen=max(chapter.last_seen for chapter in every),
        timeline=list(_timeline(acts)),
        graph=_graph(first, told),
    )


def _entered(chapters: Sequence[Chapter]) -> dict[str, datetime]:
    """When each incident began what ties it. It may hold older reasons that have no part in the story."""
    times: dict[str, datetime] = {}
    for chapter in chapters:
        for tie in chapter.ties:
            times[chapter.incident] = min(tie.at, times.get(chapter.incident, tie.at))
            if tie.kind != "host":
                times[tie.incident] = min(tie.since, times.get(tie.incident, tie.since))
    return {chapter.incident: times.get(chapter.incident) or chapter.began for chapter in chapters}


Acts = dict[str, list[tuple[Chapter, Act]]]  # by how they are told, in the order of an attack and of time


def _acts(chapters: Sequence[Chapter]) -> Acts:
    acts: Acts = defaultdict(list)
    home = {chapter.incident for chapter in chapters if chapter.home}
    for chapter in chapters:
        for act in chapter.acts:
            acts[act.told_as].append((chapter, act))
        for tie in chapter.ties:
            if tie.kind == "reached" and tie.incident in home and tie.host != chapter.host:
                text = f"was reached by {tie.host}{f' on {tie.what}' if tie.what else ''}"
                acts["reached"].append((chapter, Act("reached", "reached", tie.since, tie.what, "", text)))
    order = sorted(acts, key=lambda name: (_PLACES.get(name, len(_PLACES)), name))
    return {name: sorted(acts[name], key=lambda pair: pair[1].began) for name in order}


def _telling(name: str) -> _Telling:
    return _TELLINGS.get(name) or _Telling("Other", kind_of(name).title.lower())


def _timeline(acts: Acts) -> Iterator[Step]:
    stages: dict[str, list[Step]] = defaultdict(list)
    for name, pairs in acts.items():
        stage, hosts = _telling(name).stage, len({(chapter.site, chapter.host) for chapter, _ in pairs})
        is_many = len(pairs) > _LINES_A_KIND
        stages[stage] += [
            Step(
                stage=stage,
                kind=act.kind,
                at=act.began,
                incident=chapter.incident,
                host=chapter.host,
                text=act.text,
                others=(hosts - 1) * is_many,
            )
            for chapter, act in pairs[: 1 if is_many else None]
        ]
    for steps in stages.values():
        yield from sorted(steps, key=lambda step: step.at)


def _phrases(acts: Acts) -> list[str]:
    phrases = []
    for name, pairs in acts.items():
        if name == "reached" and "lateral" in acts:
            continue
        how, peers = _telling(name), {act.peer for _, act in pairs}
        ((service, count),) = Counter(act.service for _, act in pairs).most_common(1)
        if how.with_peer and len(peers) == 1 and all(peers):
            phrases.append(how.with_peer.format(*peers))
        else:
            phrases.append(
                how.phrase.format(on=f" on {service}" if service and 2 * count > len(pairs) else "")
            )
    return phrases or ["unusual traffic"]


def _listed(phrases: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(phrases[:-1]), phrases[-1])))


def _graph(first: Chapter, chapters: Sequence[Chapter]) -> list[Edge]:
    """The earliest hosts and the busiest peers. All later hosts are one node."""
    hosts = list(dict.fromkeys([first.host, *(chapter.host for chapter in chapters)]))
    drawn = set(hosts if len(hosts) <= _DRAWN_HOSTS + 1 else hosts[:_DRAWN_HOSTS])
    rest = f"{len(hosts) - len(drawn):,} more hosts"
    edges: dict[tuple[str, str], Edge] = {}

    def draw(kind: Any, source: str, target: str, label: str) -> None:
        if source != target:
            edges.setdefault((source, target), Edge(kind=kind, source=source, target=target, label=label))

    members, acts = set(hosts), (act for chapter in chapters for act in chapter.acts)
    peers = Counter(act.peer for act in acts if act.peer and _telling(act.told_as).label)
    busiest = {peer for peer, _ in peers.most_common(_DRAWN_PEERS)} - members
    for chapter in chapters:
        node = chapter.host if chapter.host in drawn else rest
        for tie in sorted(chapter.ties, key=lambda tie: tie.kind != "reached"):
            if tie.kind in ("reached", "together") and tie.host in members:
                draw(tie.kind, tie.host if tie.host in drawn else rest, node, tie.what)
                break  # the most telling is enough
        for act in chapter.acts:
            if act.peer in busiest and (label := _telling(act.told_as).label):
                draw("peer", node, act.peer, label)
    return list(edges.values())
