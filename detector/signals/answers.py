"""The suppressions and verdicts in force in one shard."""

import zlib
from collections.abc import Sequence

import msgspec

from detector.config.detection import SuppressionRule
from detector.records.commands import Suppress, Verdict


def rule_key(rule: Suppress) -> int:
    """Never 0. A rule in the settings has only its place for an id, so its fields count too."""
    return zlib.crc32(msgspec.json.encode([rule.id, rule.host, rule.peer, rule.port, rule.reason])) + 1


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
        self.by_key = {rule_key(rule): rule for rule in self.rules}
        # The latest word on an incident stands.
        self.verdicts = {answer.incident: answer for answer in given if isinstance(answer, Verdict)}

    def plus(self, answer: Suppress | Verdict) -> "Answers":
        return Answers(self._configured, [*self.given, answer])

    def without(self, id_: str) -> "Answers":
        return Answers(self._configured, [answer for answer in self.given if answer.id != id_])
