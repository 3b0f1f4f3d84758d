"""One shard's incidents: gathers each host's findings, and applies suppressions and verdicts to them."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from detector.config.assets import asset_of
from detector.config.detection import DetectionSettings
from detector.incidents import cases, compose
from detector.incidents.cases import Case
from detector.records.incident import Asset, Change, Incident, Reason, Status, behaviour, incident_id, telling
from detector.signals.answers import Answers
from detector.signals.base import DAY
from detector.signals.finding import Finding

MEMORY = 0.14  # relative to the signals'
_BYTES_A_CASE = 24_000  # a live one, a closed one, and a host's findings that wait
_MOST_FINDINGS = 12  # of one case, or that wait for one host
# Of the behaviours and the indicators that the feed hears of in one opening. A new kind knows no limit.
_MOST_TOLD, _MOST_INDICATORS_TOLD = 6, 64
_REOPENS_WITHIN = 35 * DAY


class Cases(Struct):
    """All of a ledger's state."""

    live: dict[int, list[Case]] = {}  # by host: one is open at most, beside those that were set aside
    closed: dict[str, Case] = {}  # by id, oldest first
    waiting: dict[int, list[Finding]] = {}  # by host: too weak so far, or without room for an incident
    dropped: int = 0  # hosts that waited with enough evidence, and never got an incident
    assets: dict[str, Asset] = {}  # by network


class Ledger:
    def __init__(
        self, detection: DetectionSettings, budget: int, min_pts: int, state: Cases, answers: Answers
    ) -> None:
        self.state, self._answers, self._min_pts = state, answers, min_pts
        self._threshold = 1 / detection.sensitivity
        self.welcome: Callable[[Case], None] = lambda case: None  # may amend an incident as it opens
        self._most = max(budget // _BYTES_A_CASE, 24)  # hosts with a live case

    def take(self, finding: Finding, clock: int, provisional: bool) -> list[Change]:
        live = self.state.live.get(finding.host.key, [])
        if not finding.reasons:
            return self._follow(finding, live)
        if finding.alone:
            return self._take_alone(finding, live, clock, provisional)
        if self._answers.excuse(finding):
            return []
        rule = self._answers.muting(finding)
        for case in live:
            if (case.incident.status, case.incident.suppressed_by) == (
                "suppressed" if rule else "open",
                rule,
            ):
                self._set_waiting(finding.host.key, _without(self._waiting(finding), finding))
                return self._add(case, [finding])
        self._set_waiting(finding.host.key, _with(self._waiting(finding), finding))
        return self._try_to_open(finding, rule, clock, provisional)

    def _follow(self, progress: Finding, live: Sequence[Case]) -> list[Change]:
        """A finding has grown, and will be explained anew later."""
        for case in live:
            for number, old in enumerate(case.findings):
                if old.identity == progress.identity:
                    case.findings[number] = replace(old, weight=progress.weight, until=progress.until)
                    change = cases.revise(case, compose.noted(case.incident, case.findings, progress))
                    return [change] if change.announce else []
        return []

    def _take_alone(self, finding: Finding, live: list[Case], clock: int, provisional: bool) -> list[Change]:
        assert finding.alone
        if case := next((case for case in live if case.incident.id == finding.alone), None):
            return self._add(case, [finding])
        if finding.alone in self.state.closed:
            return []
        ended = [change for case in live[:] for change in self._retire(case, clock)]
        case = cases.new_case(finding.alone, finding, provisional, self._min_pts)
        return ended + self._open(case, case.incident, [finding])

    def _try_to_open(self, latest: Finding, rule: str | None, clock: int, provisional: bool) -> list[Change]:
        host, waiting = latest.host, self._waiting(latest)
        alike = [
            finding
            for finding in waiting
            if self._answers.muting(finding) == rule and not self._answers.excuse(finding)
        ]
        # However many outside or muted hosts attack, a third of the places is left for the others.
        places = self._most if host.home and not rule else self._most * 2 // 3
        full = len(self.state.live) >= places and host.key not in self.state.live
        if full or compose.weight_of(alike) < self._threshold:
            return []
        self._set_waiting(host.key, [finding for finding in waiting if finding not in alike])
        if case := self._recurring(host.key, max(alike, key=lambda finding: finding.weight), clock):
            return self._open(case, cases.begin_again(case, muted=bool(rule)), alike)
        id_ = incident_id(latest.topic, latest.first_seen, latest.began or clock)
        opener = replace(latest, first_seen=min(finding.first_seen for finding in alike))
        case = cases.new_case(id_, opener, provisional, self._min_pts)
        return self._open(case, case.incident, alike)

    def _recurring(self, host: int, finding: Finding, clock: int) -> Case | None:
        for case in self.state.live.get(host, [])[:]:
            if case.incident.status == "closed" and cases.is_recurrence(case.incident, finding.reasons):
                self._retire(case, clock)  # it was set aside as expected, and this is more than that
        for case in reversed(self.state.closed.values()):
            if case.host == host and cases.is_recurrence(case.incident, finding.reasons):
                return self.state.closed.pop(case.incident.id)
        return None

    def _open(self, case: Case, incident: Incident, findings: list[Finding]) -> list[Change]:
        self.state.live.setdefault(case.host, []).append(case)
        rule, asset = self._answers.muting(findings[0]), asset_of(self.state.assets, incident.host)
        status: Status = "suppressed" if rule else "open"
        changes = self._add(case, findings, replace(incident, status=status, suppressed_by=rule, asset=asset))
        self.welcome(case)
        return [replace(change, incident=case.incident) for change in changes]

    def _add(self, case: Case, findings: Sequence[Finding], incident: Incident | None = None) -> list[Change]:
        fresh = [finding for finding in findings if self._has_news(finding, case)]
        news = [reason for finding in fresh for reason in telling(finding.reasons)]
        told_before = len(case.told)
        for headline in sorted(set(map(_headline, news))):
            if _is_worth_telling(headline, case.told):
                case.told = [*case.told, headline]
        case.findings, incident = self._composed(case, findings, incident or case.incident)
        # It may have come to tell of more than a verdict answered. Only `obey` closes it as expected.
        if (verdict := self._answers.verdict_on(incident)) != "expected" or incident.status != "open":
            incident = replace(incident, verdict=verdict)
        announce = len(case.told) > told_before and incident.status == "open"
        return [cases.revise(case, incident, announce)] if announce or incident != case.incident else []

    def _has_news(self, finding: Finding, case: Case) -> bool:
        """A weak finding that joins an incident is not worth a record in the feed until it is strong."""
        if case.findings and finding.weight < self._threshold:
            return False
        strong = (old for old in case.findings if old.weight >= self._threshold)
        return not any((old.identity, old.news) == (finding.identity, finding.news) for old in strong)

    def end_epoch(self, clock: int, provisional: bool) -> list[Change]:
        changes = []
        for case in self.live():
            raised = case.incident.status == "open"
            active = [f for f in case.findings if f.until > clock and not (raised and self._is_answered(f))]
            if not any(finding.alone for finding in active) and compose.weight_of(active) < self._threshold:
                # What still weighs a little can join a later finding.
                self._set_waiting(case.host, self.state.waiting.get(case.host, []) + active * raised)
                changes += self._retire(case, clock)
        for host, waiting in list(self.state.waiting.items()):
            active = [finding for finding in waiting if finding.until > clock]
            self.state.dropped += self._lacks_room(waiting) and not self._lacks_room(active)
            self._set_waiting(host, waiting := active)
            if sum(finding.weight for finding in waiting) >= self._threshold:
                changes += self._retake(host, clock, provisional)
        closed = self.state.closed
        while closed:
            oldest = next(iter(closed.values()))
            if len(closed) <= self._most and clock - oldest.closed_at < _REOPENS_WITHIN:
                break
            del closed[oldest.incident.id]
        return changes

    def _retake(self, host: int, clock: int, provisional: bool) -> list[Change]:
        waiting = self.state.waiting.pop(host)
        return [change for finding in waiting for change in self.take(finding, clock, provisional)]

    def _retire(self, case: Case, clock: int) -> list[Change]:
        self.state.live[case.host].remove(case)
        if not self.state.live[case.host]:
            del self.state.live[case.host]
        case.findings, case.closed_at = [], clock
        self.state.closed[case.incident.id] = case
        was_open = case.incident.status == "open"
        return [cases.revise(case, replace(case.incident, status="closed"))] if was_open else []

    def obey(self, answers: Answers, clock: int) -> tuple[list[Change], list[Finding]]:
        """Brings every incident into line. Also returns the findings of those that it has set aside."""
        self._answers = answers
        changes, set_aside = [], []
        for case in self.state.closed.values():
            if (incident := self._answered(case)) != case.incident:
                changes.append(cases.revise(case, incident))
        for case in self.live():
            if (incident := self._answered(case)) == case.incident:
                continue
            if case.incident.status == "open" and incident.status != "open":
                set_aside += case.findings
                if incident.status == "suppressed":  # what no rule covers can still join a later finding
                    left = [finding for finding in case.findings if not self._is_answered(finding)]
                    self._set_waiting(case.host, self.state.waiting.get(case.host, []) + left)
            others = [other for other in self.state.live[case.host] if other is not case]
            raised = next((other for other in others if other.incident.status == "open"), None)
            if raised and incident.status == "open":  # a host has one open incident, which takes these over
                changes += self._add(raised, case.findings)
                changes += [
                    cases.revise(case, replace(incident, status="closed")),
                    *self._retire(case, clock),
                ]
            else:
                changes.append(cases.revise(case, incident))
        return changes, set_aside

    def _answered(self, case: Case) -> Incident:
        incident, answers = case.incident, self._answers
        verdict = answers.verdict_on(incident)
        if case.findings:
            rules = [self._answers.muting(finding) for finding in case.findings]
            # What is left must be too little for an incident, by itself.
            left = [finding for finding, rule in zip(case.findings, rules, strict=True) if not rule]
            rule = next(filter(None, rules), None) if compose.weight_of(left) < self._threshold else None
        else:
            rule = next((rule.id for rule in answers.rules if rule.id == incident.suppressed_by), None)
        status = "suppressed" if rule else "open" if case.findings and verdict != "expected" else "closed"
        return replace(incident, status=status, suppressed_by=rule, verdict=verdict)

    def _is_answered(self, finding: Finding) -> bool:
        return bool(self._answers.muting(finding)) or self._answers.excuse(finding)

    def name_assets(self, assets: dict[str, Asset]) -> list[Change]:
        self.state.assets = assets
        return [
            change
            for case in self.live()
            for change in self._add(
                case, [], replace(case.incident, asset=asset_of(assets, case.incident.host))
            )
        ]

    def grown(self, findings: Iterable[Finding]) -> list[Case]:
        """The live cases, as they would stand with findings that have grown since they were taken."""
        latest = {(finding.host.key, finding.identity): finding for finding in findings}
        live = []
        for case in self.live():
            newer = [latest[key] for old in case.findings if (key := (case.host, old.identity)) in latest]
            held, incident = (
                self._composed(case, newer, case.incident) if newer else (case.findings, case.incident)
            )
            live.append(replace(case, incident=incident, findings=held))
        return live

    def incident(self, id_: str) -> Incident | None:
        case = self.state.closed.get(id_) or next((c for c in self.live() if c.incident.id == id_), None)
        return case.incident if case else None

    def told(self, host: int) -> list[Reason]:
        """The reasons of the host's open incident."""
        incidents = (case.incident for case in self.state.live.get(host, ()))
        return [reason for incident in incidents if incident.status == "open" for reason in incident.reasons]

    def held(self) -> np.ndarray:
        """The sorted keys of the hosts that must not be learned from."""
        return np.array(sorted([*self.state.live, *self._unraised()]), np.uint64)

    def open_severities(self) -> list[str]:
        return [case.incident.severity for case in self.live() if case.incident.status == "open"]

    def unraised(self) -> int:
        return len(list(self._unraised()))

    def _unraised(self) -> Iterator[int]:
        return (host for host, waiting in self.state.waiting.items() if self._lacks_room(waiting))

    def _lacks_room(self, waiting: Sequence[Finding]) -> bool:
        if len(self.state.live) < self._most * 2 // 3:
            return False
        return compose.weight_of(f for f in waiting if not self._is_answered(f)) >= self._threshold

    def live(self) -> list[Case]:
        return [case for live in self.state.live.values() for case in live]

    def _waiting(self, finding: Finding) -> list[Finding]:
        return self.state.waiting.get(finding.host.key, [])

    def _set_waiting(self, host: int, findings: list[Finding]) -> None:
        waiting = self.state.waiting
        if not findings:
            waiting.pop(host, None)
            return
        waiting[host] = _weightiest(findings)
        if len(waiting) > 2 * self._most:
            for weakest in sorted(waiting, key=lambda key: compose.weight_of(waiting[key]))[
                : self._most // 2
            ]:
                self.state.dropped += self._lacks_room(waiting.pop(weakest))

    def _composed(
        self, case: Case, findings: Sequence[Finding], incident: Incident
    ) -> tuple[list[Finding], Incident]:
        held = case.findings
        for finding in findings:
            kept = replace(finding, reasons=_lasting_reasons(finding, held), samples=[], trail=[])
            held = _weightiest(_with(held, kept))
            incident = compose.noted(incident, held, finding)
        return held, compose.explained(incident, held, case.earlier_flows, self.state.assets)


def _headline(reason: Reason) -> str:
    """What the feed hears of once. It begins with the kind."""
    return f"{reason.kind} {reason.proto} {reason.port}" + (
        f" {reason.indicator.value}" if reason.indicator else ""
    )


def _is_worth_telling(headline: str, told: list[str]) -> bool:
    """A new kind always is. Indicators have a far higher limit of their own, as a playbook may block each."""
    kind, kinds = headline.split()[0], [each.split()[0] for each in told]
    if kind not in kinds:
        return True
    indicators = kinds.count("indicator")
    if kind == "indicator":
        return headline not in told and indicators < _MOST_INDICATORS_TOLD
    return headline not in told and len(told) - indicators < _MOST_TOLD


def _lasting_reasons(finding: Finding, held: list[Finding]) -> list[Reason]:
    """A major reason stays in the incident after its signal has had to make room for others."""
    now = {behaviour(reason) for reason in finding.reasons}
    before = [reason for old in held if old.identity == finding.identity for reason in old.reasons]
    gone = [replace(reason, share=0) for reason in before if reason.major and behaviour(reason) not in now]
    reasons = [*finding.reasons, *gone]
    return [reasons[place] for place in _kept_places([reason.kind for reason in reasons], _MOST_FINDINGS)]


def _with(findings: list[Finding], new: Finding) -> list[Finding]:
    replaced = [new if old.identity == new.identity else old for old in findings]
    return replaced if any(finding is new for finding in replaced) else [*findings, new]


def _without(findings: list[Finding], gone: Finding) -> list[Finding]:
    return [finding for finding in findings if finding.identity != gone.identity]


def _weightiest(findings: list[Finding]) -> list[Finding]:
    """The newest always stays, and so does the weightiest of each kind."""
    if len(findings) <= _MOST_FINDINGS:
        return findings
    older = sorted(findings[:-1], key=lambda finding: -finding.weight)
    places = _kept_places([finding.reasons[0].kind for finding in older], _MOST_FINDINGS - 1)
    return [*(older[place] for place in places), findings[-1]]


def _kept_places(kinds: list[str], room: int) -> list[int]:
    """The first of each kind, and as many of the first others as there is room for, in their order."""
    firsts = {kinds.index(kind) for kind in kinds}
    others = [place for place in range(len(kinds)) if place not in firsts]
    return sorted([*firsts, *others[: max(room - len(firsts), 0)]])
