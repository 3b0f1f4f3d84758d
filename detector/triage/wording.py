"""Reasons and commands in an analyst's words, for pages and the terminal alike."""

import os
import re
from collections.abc import Sequence

from detector.config.detection import SuppressionRule
from detector.records.answers import peers_of
from detector.records.commands import Command, StoryVerdict, Suppress, Undo, Verdict
from detector.records.history import LookupRow
from detector.records.incident import Incident, Reason, SampleFlow, telling
from detector.records.kinds import kind_of
from detector.records.status import EngineStatus
from detector.triage.units import moment

LINK = "link-"  # begins what stands for the incident's id in a verdict on a link of the hunt list
VERDICTS = {"acknowledged": "Acknowledged", "threat": "Real threat", "expected": "Expected"}


def kind(name: str) -> str:
    return kind_of(name).title


def next_steps(incident: Incident) -> list[str]:
    kinds = (kind_of(reason.kind) for reason in telling(incident.reasons))
    return list(dict.fromkeys(step for each in kinds for step in each.next_steps))


def named_peers(reason: Reason) -> list[str]:
    """Empty where they could be anyone."""
    peers = [reason.domain] if reason.domain else peers_of(reason)
    return [] if any(peer.endswith("/0") for peer in peers) else peers


def peers_in_words(reasons: Sequence[Reason]) -> str:
    """Empty if none is known."""
    named = dict.fromkeys(_short(peer) or "" for reason in reasons for peer in named_peers(reason))
    unnamed = (service(reason) or kind(reason.kind).lower() for reason in reasons if not named_peers(reason))
    return ", ".join([*named, *dict.fromkeys(f"any peer for {what}" for what in unnamed if named)])


def terms_in_words(terms: list[str], most: int = 3) -> str:
    if len(terms) > most:
        return f"{', '.join(terms[:most])} or {len(terms) - most:,} more"
    return " or ".join(terms) or "no term"


def deed(text: str, host: str = "") -> str:
    """What a host did, for a row that already names it."""
    text = text.removeprefix(f"{host} ")
    return text[:1].upper() + text[1:]


def cause(reason: str) -> str:
    """Why records were skipped or rejected."""
    from stream_features.formats import explain  # loads the readers, which few pages need

    return deed(explain(reason).replace("_", " "))


def failure(error: BaseException) -> str:
    """Without the numbers that the operating system gives its errors."""
    text = str(error) or type(error).__name__
    text = re.sub(
        r"\[Errno (\d+)\] Connect call failed \(.*?\)", lambda match: os.strerror(int(match[1])), text
    )
    return re.sub(r"\[Errno -?\d+\] ", "", text)


def service(of: Reason | SampleFlow | LookupRow) -> str:
    return "/".join(str(part) for part in (of.proto, of.port) if part is not None)


def scope(rule: Suppress | SuppressionRule) -> str:
    fields = {
        "host": _short(rule.host),
        "peer": _short(rule.peer),
        "domain": rule.domain,
        "site": rule.site,
        "port": rule.port,
        "reason": rule.reason,
    }
    return ", ".join(f"{name} {value}" for name, value in fields.items() if value is not None)


def _short(network: str | None) -> str | None:
    return network and network.removesuffix("/128" if ":" in network else "/32")


def action(command: Command, target: Command | None = None) -> str:
    """`target` is what an undo takes back, if that is known."""
    if isinstance(command, Suppress):
        return f"Suppress {scope(command)}" + (f" until {moment(command.expires)}" if command.expires else "")
    if isinstance(command, Verdict):
        opening = f", opening {command.opening}" if (command.opening or 1) > 1 else ""
        if command.incident.startswith(LINK):
            return f"{_word(command)}: the link from {command.host} to {peers_in_words(command.reasons)}"
        return f"{_word(command)}: incident {command.incident} of {command.host}{opening}"
    if isinstance(command, StoryVerdict):
        return f"{VERDICTS[command.verdict]}: story {command.story}"
    if isinstance(command, Undo):
        return f"Undo “{action(target)}”" if target else f"Undo {command.target}"
    return f"{command.action.capitalize()} the reference"


def _word(verdict: Verdict) -> str:
    if verdict.verdict != "expected":
        return VERDICTS[verdict.verdict]
    peers = verdict.scope != "any_peer" and peers_in_words(telling(verdict.reasons))
    site = f" at {verdict.site}" if verdict.site else ""
    return f"Expected{f' of every host{site}' * (verdict.scope == 'every_host')} with {peers or 'any peer'}"


def site_doubt(site: str | None, status: EngineStatus | None) -> str:
    """A rule for a site that is yet to come is allowed, but a typo must not pass for one that works."""
    sites = status.counters.sites if status else None
    if not site or sites is None or site in sites:
        return ""
    known = (
        f"The sites are {', '.join(sites[:8])}{' and more' * (len(sites) > 8)}"
        if sites
        else "None has had a site"
    )
    return f"No flow has had the site {site}, so a rule for it mutes nothing yet. {known}."
