"""The one incident that stands for all background scanning from outside."""

from msgspec import Struct
from msgspec.structs import replace

from detector.incidents import cases
from detector.incidents.cases import Case
from detector.incidents.orders import Orders
from detector.incidents.scanning import Probes
from detector.incidents.suppression import is_in_force
from detector.incidents.techniques import techniques_for
from detector.records.incident import Change, Count, Incident, Reason
from detector.records.times import to_datetime, to_micros
from stream_features.flows import SECOND
from stream_features.networks import address_text

_SHOWN = 8
_FEWEST_PROBES = 200
_FEWEST_SCANNERS = 20


class RollUp(Struct):
    case: Case | None = None

    def follow(self, probes: Probes, orders: Orders, provisional: bool, min_pts: int) -> list[Change]:
        """Brings the incident into line with the count of probes and with the orders."""
        changes = []
        if self.case and to_micros(self.case.incident.first_seen) != probes.first:
            if self.case.incident.status == "open":
                changes.append(cases.revise(self.case, replace(self.case.incident, status="closed")))
            self.case = None
        if probes.total < _FEWEST_PROBES or len(probes.heaviest) < _FEWEST_SCANNERS:
            return changes
        if not self.case:
            id_ = cases.incident_id("scanning", probes.first)
            self.case = Case(
                cases.blank_incident(
                    id_, "", False, probes.first, probes.last, provisional=provisional, min_pts=min_pts
                ),
                0,
            )
        incident = self.case.incident
        incident = _under(
            orders, incident if incident.flows == probes.total else _described(incident, probes)
        )
        return changes if incident == self.case.incident else [*changes, cases.revise(self.case, incident)]


def _described(incident: Incident, probes: Probes) -> Incident:
    top = [Count(name=address_text(hi, lo), flows=count) for count, hi, lo in probes.heaviest[:_SHOWN]]
    others = " and ".join(f"{count.name} ({count.flows:,})" for count in top[1:3])
    reason = Reason(
        kind="background_scan",
        text=f"sent {top[0].flows:,} of {probes.total:,} unanswered probes from outside, ahead of {others}",
        view="host",
        window=max((probes.last - probes.first) // SECOND, 1),
        proto=None,
        port=None,
        share=1,
        measures=[],
    )
    return replace(
        incident,
        host=top[0].name,
        last_seen=to_datetime(probes.last),
        summary=f"Background scanning: {top[0].name} {reason.text}",
        reasons=[reason],
        techniques=techniques_for([reason], False),
        flows=probes.total,
        top_peers=top,
    )


def _under(orders: Orders, incident: Incident) -> Incident:
    # Its host is only the heaviest of many, so only a rule that names its reason mutes it.
    rules = (rule for rule in orders.suppressions if rule.reason == "background_scan")
    rule = next((rule.id for rule in rules if is_in_force(rule, incident.last_seen)), None)
    order = orders.verdicts.get(incident.id)
    verdict = order.verdict if order else None
    status = "suppressed" if rule else "closed" if verdict == "expected" else "open"
    return replace(incident, status=status, suppressed_by=rule, verdict=verdict)
