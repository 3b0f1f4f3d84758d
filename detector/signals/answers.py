"""The suppressions and verdicts in force in one shard."""

import zlib
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from detector.config.detection import SuppressionRule
from detector.records.answers import (
    about_rare_peers,
    covers,
    excuses,
    is_in_force,
    standing_verdict,
    teaching,
)
from detector.records.commands import Suppress, Verdict
from detector.records.incident import Incident, Word, telling
from detector.records.times import to_datetime
from detector.signals.finding import NETWORK, Finding
from stream_features.packing import key_of_host


def rule_key(rule: Suppress) -> int:
    """Never 0. A rule in the settings has only its place for an id, so its fields count too."""
    fields = [rule.id, rule.host, rule.peer, rule.site, rule.port, rule.reason]
    return zlib.crc32(msgspec.json.encode([*fields, rule.domain] if rule.domain else fields)) + 1


class Answers:
    """Immutable."""

    def __init__(
        self, configured: Sequence[SuppressionRule], given: Sequence[Suppress | Verdict] = ()
    ) -> None:
        self._configured = configured
        self.given = list(given)
        self.rules = [
            *(Suppress(id=f"config-{n}", **rule.model_dump()) for n, rule in enumerate(configured, 1)),
            *(answer for answer in given if isinstance(answer, Suppress)),
        ]
        self._by_key = {rule_key(rule): rule for rule in self.rules}
        verdicts = [answer for answer in given if isinstance(answer, Verdict)]
        self.lessons = teaching(verdicts)
        self.threats = [
            (verdict.site, reason)
            for verdict in self.lessons
            if verdict.verdict == "threat"
            for reason in about_rare_peers(verdict)
        ]
        self._by_incident: dict[str, list[Verdict]] = defaultdict(list)
        self._by_host: dict[int | None, list[Verdict]] = defaultdict(list)
        for verdict in verdicts:
            self._by_incident[verdict.incident].append(verdict)
        for verdict in self.lessons:
            key = key_of_host(verdict.host, verdict.site, verdict.machine)
            self._by_host[None if verdict.scope == "every_host" else key].append(verdict)

    def verdict_on(self, incident: Incident) -> Word | None:
        return standing_verdict(incident, self._by_incident.get(incident.id, ()))

    def muting(self, finding: Finding) -> str | None:
        """The id of a rule that mutes the finding, if the rules between them cover all of it."""
        if not self.rules:
            return None
        if rule := self._by_key.get(finding.rule):
            return rule.id
        host, moment = finding.host, to_datetime(finding.last_seen)
        rules = [rule for rule in self.rules if is_in_force(rule, moment)]
        found = [
            next((rule.id for rule in rules if covers(rule, host.address, host.site, reason)), None)
            for reason in telling(finding.reasons)
        ]
        return found[0] if all(found) else None

    def excuse(self, finding: Finding) -> bool:
        """Whether all of it is expected."""
        host = finding.host
        lessons = self._by_host.get(None, [])
        if self.lessons and host.key != NETWORK:  # a lesson goes with a machine to its next address
            lessons = [*self._by_host.get(key_of_host(host.address, host.site, host.machine), ()), *lessons]
        return bool(lessons) and all(
            any(excuses(verdict, verdict.host, host.site, reason) for verdict in lessons)
            for reason in telling(finding.reasons)
        )

    def plus(self, answer: Suppress | Verdict) -> "Answers":
        return Answers(self._configured, [*self.given, answer])

    def without(self, id_: str) -> "Answers":
        return Answers(self._configured, [answer for answer in self.given if answer.id != id_])
