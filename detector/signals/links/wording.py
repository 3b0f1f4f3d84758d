"""A link and its score in plain words."""

import numpy as np

from detector.signals.links.scoring import CROWD
from detector.signals.links.tables import DAY, HOUR, MINUTE
from stream_features.domains import parent_with
from stream_features.flows import SECOND
from stream_features.networks import address_text
from stream_features.packing import CLAIMED, PROXIED
from stream_features.services import INSIDE, service_text

_BULKY = 2**18  # bytes a flow
_UNBROKEN = 0.75  # of the calls that its pace would make


def peer_of(link: np.void) -> str:
    return address_text(link["peer_hi"], link["peer_lo"])


def domain_of(link: np.void, name: str | None) -> str | None:
    """What an answer for the link holds for."""
    is_trusted = link["follows_name"] or link["popularity"]
    return parent_with(name, int(link["owner"])) if name and is_trusted and not link["doubted"] else None


def sentence(link: np.void, name: str | None, terms: np.void, clock: int) -> str:
    """Says what a host did, without naming it, and what speaks for and against the link."""
    service = service_text(int(link["service"]))
    peer = _whom(link, name) + (f" on {service}{' and other ports' * bool(link['mixed'])}" if service else "")
    if terms["is_session"]:
        did = f"has held a session open to {peer} for {span(link['held'])}"
    else:
        length = span((link["called"] - link["first"]) / SECOND)
        if link["unevenness"] > 0.5 or not link["gaps"]["count"]:
            did = f"has called {peer} {link['flows']:,} times in {length}, at uneven intervals"
        else:
            did = f"has called {peer} about every {span(2 ** link['pace'])} for {length}"
            calls = (link["called"] - link["first"]) / SECOND / 2 ** link["pace"]
            did += ", with pauses" * bool(link["flows"] < _UNBROKEN * calls)
            if link["flows"] * _UNBROKEN > calls + 1:
                how = "in bursts of" if link["flows"] > 3 * (calls + 1) else "with"
                did += f", {how} {link['flows']:,} flows in all"
        did += ", mostly with no answer" * bool(link["unanswered"] > 0.5)
    return "; ".join([did, *_remarks(link, terms, clock)])


def _whom(link: np.void, name: str | None) -> str:
    peer, more = peer_of(link), int(link["addresses"]).bit_count() - 1
    if not name:
        return peer
    if link["named"] == PROXIED or link["service"] & INSIDE:
        return f"{name} through the proxy {peer}"
    if more > 0:  # two addresses may share a bit
        peer += f" and at least {more} more {'addresses' if more > 1 else 'address'}"
    return f"{peer} (claimed as {name})" if link["named"] == CLAIMED else f"{name} ({peer})"


def _remarks(link: np.void, terms: np.void, clock: int) -> list[str]:
    if link["routine"]:
        return ["that is routine traffic"]
    others, age = int(link["users"]) - 1, clock - int(link["born"])
    what = "network" if not link["follows_name"] else "name" if link["owner"] == link["name"] else "domain"
    use = f"{counted(others, 'other host')} {'use' if others > 1 else 'uses'} that {what}"
    use += " at that network" * bool(link["follows_name"] and link["named"] == CLAIMED)
    if terms["novelty"]:
        use += ", and it is new today" if age < DAY else f", and it was new {span(age)} ago"
    remarks = [use, "an analyst has called it a threat"] if link["hostile"] else [use]
    if link["doubted"]:
        remarks.append("that name is popular, but DNS was not seen to give this address for it")
    elif link["popularity"]:
        remarks.append("that name is popular on the Internet")
    if terms["family"] > 1:
        remarks.append(f"the host calls {counted(terms['family'] - 1, 'other peer')} in the same way")
    is_bulk = link["sent"] + link["received"] > _BULKY * link["flows"]
    if terms["shape"] <= -1 and (terms["is_session"] or is_bulk):
        remarks.append("it carries much data")
    elif (
        terms["shape"] <= -1 and link["unevenness"] <= 0.5 and (link["knows_sent"] or link["knows_received"])
    ):
        remarks.append("its sizes vary")
    if (like := terms["like_links"]) >= 1.5:
        remarks.append(f"the host has {'many' if like >= CROWD else f'about {like:.0f}'} more such links")
    return remarks


def counted(number: int, noun: str) -> str:
    return f"{f'{number:,}' if number > 0 else 'no'} {noun}{'s' * int(number > 1)}"


def span(seconds: float) -> str:
    for unit, size in (("days", DAY), ("h", HOUR), ("min", MINUTE)):
        if seconds >= 1.95 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 2 else f"{seconds:.1f} s"
