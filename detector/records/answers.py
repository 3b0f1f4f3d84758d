"""What a suppression or a verdict covers. The engine and the console both ask here, so they agree."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime

from detector.records.commands import Suppress, Verdict
from detector.records.incident import Incident, Reason, Word, behaviour, telling
from detector.records.kinds import kind_of
from detector.records.times import to_micros
from stream_features.networks import lies_within, tightly_enclosing

_LEEWAY = 4  # times the amount that was expected
_OF_RARE_PEERS = ("beacon", "long_session", "dns_tunnel", "lateral")  # kinds that other users speak against


def is_in_force(rule: Suppress, moment: datetime) -> bool:
    return rule.expires is None or to_micros(moment) <= to_micros(rule.expires)


def covers(rule: Suppress, host: str, site: str | None, reason: Reason) -> bool:
    """Whether the rule accounts for all of a reason, so that muting it hides nothing else."""
    if kind_of(reason.kind).roll_up:  # its host is only the heaviest of many
        return rule.reason == reason.kind
    return (
        rule.port in (None, reason.port)
        and rule.site in (None, site)
        and (rule.reason is None or _is_of_kind(reason, rule.reason))
        and (rule.host is None or lies_within(host, rule.host))
        and (rule.peer is None or _peers_within(reason, [rule.peer]))
        and (rule.domain is None or _is_named(reason, rule.domain))
    )


def narrowest_rule(incident: Incident, rules: Sequence[Suppress] = ()) -> dict[str, str | int]:
    """The fields of a suppression for the first of its reasons that `rules` do not cover, and little else."""
    reason = next(iter(uncovered(incident, rules) or telling(incident.reasons)))
    if kind_of(reason.kind).roll_up:
        return {"reason": reason.kind}
    fields: dict[str, str | int | None] = {
        "host": incident.host,
        "site": incident.site,
        "peer": None if reason.domain else tightly_enclosing(peers_of(reason)),
        "domain": reason.domain,
        "port": reason.port,
        "reason": reason.kind,
    }
    return {name: value for name, value in fields.items() if value is not None}


def uncovered(incident: Incident, rules: Sequence[Suppress]) -> list[Reason]:
    reasons = telling(incident.reasons)
    return [r for r in reasons if not any(covers(rule, incident.host, incident.site, r) for rule in rules)]


def standing_verdict(incident: Incident, verdicts: Iterable[Verdict]) -> Word | None:
    """The word on the incident's current opening, given the verdicts not undone, oldest first."""
    words = [verdict.verdict for verdict in verdicts if _answers(verdict, incident)]
    # To acknowledge is to say nothing yet, so it overrules nothing.
    return next((word for word in reversed(words) if word != "acknowledged"), words[-1] if words else None)


def _answers(verdict: Verdict, incident: Incident) -> bool:
    if verdict.incident != incident.id:
        return False
    if verdict.opening is None:  # the engine has marked the opening that it took the verdict for
        if incident.opening > 1 and incident.verdict != verdict.verdict:
            return False
    # An answer that is taken back opens the incident again, but nothing new has happened in it.
    elif not (incident.earlier[-1].opening if incident.earlier else 0) < verdict.opening <= incident.opening:
        return False
    if verdict.verdict == "threat" or not verdict.reasons:
        return True
    # What has joined the incident since the analyst read it is neither expected nor acknowledged.
    return all(
        any(_is_as_seen(reason, seen, verdict) for seen in verdict.reasons)
        for reason in telling(incident.reasons)
    )


def _is_as_seen(reason: Reason, seen: Reason, verdict: Verdict) -> bool:
    # A sweep's network grows while the analyst reads, so it need only still hold what was seen.
    grown = any("/" in peer and _peers_within(seen, peers_of(reason)) for peer in peers_of(seen))
    same_peers = grown or _has_expected_peers(reason, seen, verdict)
    return behaviour(seen) == behaviour(reason) and _is_no_more(reason, seen) and same_peers


def teaching(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Those whose lesson holds, given the verdicts not undone, oldest first: the last on each opening."""
    lessons = (verdict for verdict in verdicts if verdict.verdict != "acknowledged")
    return list({(verdict.incident, verdict.opening): verdict for verdict in lessons}.values())


def about_rare_peers(verdict: Verdict) -> list[Reason]:
    """Where these are a threat, the peer's other users are victims, and so vouch for nothing."""
    return [reason for reason in telling(verdict.reasons) if reason.kind in _OF_RARE_PEERS]


def excuses(verdict: Verdict, host: str, site: str | None, reason: Reason) -> bool:
    """Whether the reason tells of nothing more than the verdict has called expected."""
    if verdict.verdict != "expected":
        return False
    return (
        site == verdict.site
        and (verdict.scope == "every_host" or host == verdict.host)
        and any(
            _is_of_kind(reason, seen.kind)
            and (seen.port is None or (reason.proto, reason.port) == (seen.proto, seen.port))
            and (reason.kind != seen.kind or _is_no_more(reason, seen))
            and _has_expected_peers(reason, seen, verdict)
            and (not reason.levels or _has_only_moved(reason, seen) or _was_only_summed(reason, seen))
            for seen in telling(verdict.reasons)
        )
    )


def _has_expected_peers(reason: Reason, seen: Reason, verdict: Verdict) -> bool:
    if verdict.scope == "any_peer" or verdict.verdict != "expected":
        return True
    if seen.domain and reason.domain:  # whatever its address, which a proxy or a CDN shares with others
        return reason.domain == seen.domain
    return _peers_within(reason, peers_of(seen)) if peers_of(seen) else not seen.domain


def _has_only_moved(reason: Reason, seen: Reason) -> bool:
    """The density rule has measured from what is expected already, but it knows peers only by address."""
    if not seen.domain or reason.domain != seen.domain or len(reason.levels) != len(seen.levels):
        return False
    return all(now - then <= math.log(_LEEWAY) for now, then in zip(reason.levels, seen.levels, strict=True))


def _was_only_summed(reason: Reason, seen: Reason) -> bool:
    """A sum has no levels to teach the density rule, so its amount is the measure."""
    return not seen.levels and reason.kind == seen.kind and None not in (reason.amount, seen.amount)


def expected_peers(verdict: Verdict, reason: Reason) -> list[str]:
    """The addresses or networks for which one of its reasons is expected. None means any."""
    return [] if verdict.scope == "any_peer" or verdict.verdict != "expected" else peers_of(reason)


def peers_of(reason: Reason) -> list[str]:
    """Empty where they are not known."""
    return reason.peer_ranges or ([reason.peer] if reason.peer else [])


def _peers_within(reason: Reason, networks: Sequence[str]) -> bool:
    peers = peers_of(reason)
    return bool(peers) and all(any(lies_within(peer, network) for network in networks) for peer in peers)


def _is_named(reason: Reason, domain: str) -> bool:
    return bool(reason.domain) and f".{reason.peer_name or reason.domain}".endswith(f".{domain.lower()}")


def _is_of_kind(reason: Reason, kind: str) -> bool:
    return kind == reason.kind or kind in kind_of(reason.kind).covered_by


def _is_no_more(reason: Reason, seen: Reason) -> bool:
    if (seen.served and not reason.served) or (reason.indicator and reason.flows and not seen.flows):
        return False  # a crowd has become a flood, or a lookup has led to contact
    amount = seen.amount
    if amount is None and seen.kind == "upload":  # format 1 kept only the peaks
        peaks = {measure.unit: measure.value for measure in seen.measures}
        amount = peaks.get("bytes", 0) * peaks.get("flows", 1)
    return reason.amount is None or amount is None or reason.amount <= _LEEWAY * amount
