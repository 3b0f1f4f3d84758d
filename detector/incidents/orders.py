"""The suppressions and verdicts in force in one shard."""

from collections.abc import Sequence

from detector.config.detection import SuppressionRule
from detector.incidents.suppression import compile_rules
from detector.records.commands import Suppress, Verdict
from detector.signals.density.profile import Ruling
from stream_features.packing import key_of_host
from stream_features.services import ALL_SERVICES, join_service


class Orders:
    def __init__(
        self, configured: Sequence[SuppressionRule], given: Sequence[Suppress | Verdict] = ()
    ) -> None:
        self._configured = [
            Suppress(id=f"config-{number}", **rule.model_dump()) for number, rule in enumerate(configured, 1)
        ]
        self.given = {order.id: order for order in given}
        self._compile()

    def add(self, order: Suppress | Verdict) -> None:
        self.given[order.id] = order
        self._compile()

    def withdraw(self, order_id: str) -> Suppress | Verdict | None:
        order = self.given.pop(order_id, None)
        self._compile()
        return order

    def _compile(self) -> None:
        given = self.given.values()
        self.suppressions = self._configured + [order for order in given if isinstance(order, Suppress)]
        self.rules = compile_rules(self.suppressions)
        # The latest word on an incident stands.
        self.verdicts = {order.incident: order for order in given if isinstance(order, Verdict)}

    def rulings(self) -> list[Ruling]:
        return [
            Ruling(
                key_of_host(verdict.host, verdict.site),
                ALL_SERVICES
                if reason.view == "host"
                else join_service(reason.proto, reason.port, reason.inside),
                reason.levels if verdict.verdict == "expected" else None,
            )
            for verdict in self.verdicts.values()
            if verdict.verdict != "acknowledged"
            for reason in verdict.reasons
            if reason.levels
        ]
