"""How much a link looks like a controller's, in doublings of suspicion. At 0 it raises an incident.

Controllers stand out by lasting, not by being regular: updaters are more regular than malware with jitter.
So the score counts a link's calls, or its hours held open, and each other term says how many more or
fewer of them it takes. docs/links.md gives the reasons for the numbers.
"""

import math
from typing import Any

import numpy as np

from detector.signals.links.routine import NTP, STUN, is_everyday, is_private, is_public_resolver, is_standing
from detector.signals.links.tables import (
    COMMON,
    DAY,
    HOUR,
    LASTING,
    LEAST_HELD,
    MINUTE,
    TIMED_OVER,
    has_lasted,
    vouching,
)
from stream_features.domains import is_popular
from stream_features.flows import SECOND
from stream_features.kernels import brief_kernel, inline, inner, kernel, record
from stream_features.packing import CLAIMED, PROXIED
from stream_features.services import INSIDE, port_of

CROWD = 8  # like links, beyond which more change nothing
_FAMILY = 8  # the most addresses that one controller is taken to rotate over

_BEATS, _HELD = 128, 8 * HOUR  # what it takes when no other term applies
_MOST_LASTING = 3.0  # so that time alone cannot outweigh every doubt
_LEAST_CALLING = 40 * MINUTE
_FEWEST_CALLS = 12
_LEAST_WATCH = 15 * MINUTE
_STEADY, _ERRATIC = 0.55, 0.95  # scatter: 50% jitter gives 0.3, and independent arrivals 0.95
_AVERAGES = 1.0, 4.0  # of blurred gaps, over which their steadiness comes to be believed
_GATEWAY = 500.0, 1500.0  # new peers an hour, over which a host is taken to stand for many machines
_BULK = 18.0, 21.0  # log2 of the bytes of a call: from a quarter of a megabyte to two
_PIECE, _STREAM = (14.5, 15.5), (17.0, 19.0)  # likewise, received in a call and in a minute, as by a radio
_TRANSFER = 10_000  # bytes a second, above which a session is a stream or a tunnel rather than a shell
_COMPARED = 512  # of a host's links
_ROUTINE = -10.0
_POPULAR, _CLAIMED_POPULAR = -4.0, -0.5

TERMS = record(
    score="f4",
    lasting="f4",
    shape="f4",
    port="f4",  # beside what the link has by itself
    novelty="f4",
    crowd="f4",
    like_links="f4",
    family="i4",  # addresses that it seems to rotate over, its own included
    is_session="?",
)


def scored(links: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The TERMS of links[rows], each as a beacon or as a session, whichever scores more."""
    terms = np.zeros(len(rows) + 1, TERMS)
    if len(rows):
        _weigh_all(links, rows)
        _score_all(links, rows, terms)
    return terms[:-1]


@brief_kernel
def _weigh_all(links: np.ndarray, rows: np.ndarray) -> None:
    """Works out the terms that a link has by itself."""
    for row in rows:
        link = links[row]
        # Its rhythm is that of its calls, or of its bursts of calls if those are steadier. Calls at random
        # have pauses too, but fill most of the time between them.
        bursts = link.wakes.count >= LASTING and link.wakes.scatter < min(link.gaps.scatter, _STEADY)
        bursts &= link.beats * MINUTE < 0.7 * link.wakes.count * 2.0**link.wakes.level
        rhythm = link.wakes if bursts else link.gaps
        link.pace = rhythm.level
        link.unevenness = max(_ramp(rhythm.scatter, _STEADY, _ERRATIC), _ramp(link.company, 2.5, 4.0))
        if link.blur and not bursts:  # averages come slowly, and one or two agree by chance
            link.unevenness = max(link.unevenness, 1 - _ramp(link.gaps.count, *_AVERAGES))

        # A controller may vary its times or its sizes. To vary both is the mark of a person or a busy
        # program, but neither of those keeps calling a dead peer.
        sizes = _ramp(max(link.sent_sizes.scatter, link.received_sizes.scatter), _STEADY, _ERRATIC)
        if not (link.knows_sent or link.knows_received):  # sizes that nobody counted only seem steady
            sizes = 0.5
        dead = _ramp(link.unanswered, 0.25, 0.75) * _ramp(link.beats, 16.0, 64.0)
        # A busy program keeps a steady average too, so that does not excuse uneven sizes.
        both = sizes if _is_averaged(link) and not bursts else link.unevenness * sizes
        link.erratic = -(1.5 * (link.unevenness + sizes) + 4 * both) * (1 - dead)
        link.erratic -= _bulk(link)

        # Other users vouch for a network. Those that keep calling it may be infected too, above all if
        # nobody used it for most of the time before this link began.
        unseen_for = min(link.unseen_for, 14 * DAY)
        new_network = unseen_for >= _LEAST_WATCH and 2 * (link.born - link.network_born) < unseen_for
        fellows = max(link.callers - 1.0, 0.0) * (0.85 if new_network else 0.5)
        link.prevalence = -2 * math.log2(max(vouching(link) - fellows, 1.0))

        hours = 1 + (link.host_known_for + link.seen - link.born) / HOUR
        link.gateway = _ramp(link.host_peers / hours, *_GATEWAY)
        # Only DNS or a proxy shows that a popular name leads to its owner. Its new addresses are no news.
        is_vouched = is_popular(link.standing) and link.follows_name and link.named != CLAIMED
        is_likely = is_popular(link.standing) and link.named == CLAIMED and not link.doubted
        link.popularity = _POPULAR * is_vouched + _CLAIMED_POPULAR * is_likely
        link.novelty = _novelty(link, new_network and not is_vouched)
        link.everyday = is_everyday(link.service) or link.named == PROXIED or link.service & INSIDE > 0
        link.routine = _is_routine(link)
        suspect = vouching(link) <= COMMON and not link.routine
        link.weight = suspect * link.beats * 2.0 ** (link.erratic + link.prevalence + link.novelty)


@inline
def _bulk(link: Any) -> float:
    """Orders and answers are small. Megabytes an hour to a rare peer may still be theft, if not a backup."""
    received, a_minute = link.received_sizes.level, math.log2(MINUTE) - link.gaps.level
    stream = _ramp(received, *_PIECE) * _ramp(received + a_minute, *_STREAM)
    upload = _ramp(link.sent_sizes.level, *_BULK) * (
        0.4 + 0.6 * _ramp(link.sent_sizes.level + a_minute, *_BULK)
    )
    return 5 * max(_ramp(received, *_BULK), stream, upload)


@inline
def _is_averaged(link: Any) -> bool:
    """Whether its calls come too fast for the sensor's intervals to show their single gaps."""
    return link.blur > 0 and 2.0**link.gaps.level < TIMED_OVER * link.blur


@inline
def _novelty(link: Any, new_network: bool) -> float:
    """A link is new if it would have been seen several times, had it been there."""
    if link.unseen_for < _LEAST_WATCH or (link.unseen_for < 8 * 2.0**link.pace and not link.held):
        return 0.0
    known = float(link.host_known_for)
    novelty = 2.4 + 0.9 * _ramp(known, float(HOUR), float(DAY)) if known >= 10 * MINUTE else 1.8
    novelty *= 1 - link.gateway
    # A short watch says little of a link that has by now lasted far longer. The fading halts its score.
    fading = math.log2(max((link.last - link.first) / SECOND / max(3 * link.unseen_for, 2 * HOUR), 1.0))
    return max((novelty if new_network else novelty / 2) - fading, 0.0)


@inline
def _is_routine(link: Any) -> bool:
    if link.well_formed >= 0.8 and port_of(link.service) == NTP:
        return link.last - link.first >= 12 * SECOND * (link.flows - 8)
    if link.well_formed >= 0.8 and port_of(link.service) in STUN:
        return True  # telephones and VPNs keep their way through a NAT open
    if link.well_formed >= 0.8 and (link.gaps.scatter > _STEADY or link.company > 1.5 or _is_averaged(link)):
        return True  # lookups come when programs need them
    if link.unanswered > 0.99 and is_private(link.peer_hi, link.peer_lo):
        return True  # a laptop that looks for its printer at home
    return is_public_resolver(link.peer_hi, link.peer_lo)


@kernel
def _score_all(links: np.ndarray, rows: np.ndarray, terms: np.ndarray) -> None:
    """Sets each link beside its host's others. The last of `terms` is spare."""
    for index in range(len(rows)):
        link, beacon, session = links[rows[index]], terms[index], terms[-1]
        # People take to new sites all the time.
        beacon.novelty, session.novelty = link.novelty * (1 - _ramp(-link.erratic, 3.0, 5.0)), link.novelty
        pooled, first, family, rivals, rare_links = float(link.beats), link.first, 1, 0.0, 0
        other_row = link.sibling
        for _ in range(_COMPARED if link.weight and has_lasted(link) else 0):
            # In a crowd the rest matters only to a new link, which an older look-alike would make old.
            in_crowd = (rivals >= CROWD or family > _FAMILY) and (rare_links >= 2 * CROWD or not link.held)
            if other_row == rows[index] or (in_crowd and not beacon.novelty):
                break
            other = links[other_row]
            other_row = other.sibling
            if not (other.users and has_lasted(other)):
                continue
            if link.follows_name and other.name and not other.follows_name and other.users > link.users:
                continue  # it has the first calls of all the domains at a shared address
            # A service that moves to another address is not new, and one that rotates is still one.
            if other.held and other.weight and other.service == link.service and other.born < link.born:
                session.novelty = min(session.novelty, other.novelty)
            if _alike(link, other):
                beacon.novelty = min(beacon.novelty, other.novelty * (other.users <= COMMON))
                if other.users <= link.users and link.seen - other.seen < DAY:
                    family, pooled, first = family + 1, pooled + other.beats, min(first, other.first)
                    continue
            if other.weight and other.everyday == link.everyday:
                rivals += min(other.weight / link.weight, 1.0)
                rare_links += other.users <= 2 and link.seen - other.seen < DAY
        if family > _FAMILY:
            rivals, family, pooled, first = rivals + family - 1, 1, link.beats, link.first

        span = max(link.called - first, SECOND) / SECOND
        beacon.lasting = math.log2(min(pooled, max(span / MINUTE, link.beats)) / _BEATS)
        beacon.shape, beacon.family = link.erratic, family
        beacon.crowd, beacon.like_links = -math.log2(1 + min(rivals, CROWD) ** 2) / 2, rivals
        _total(link, beacon, min(span / _LEAST_CALLING, pooled / _FEWEST_CALLS))
        if not link.held:
            continue
        session.is_session, session.family, session.lasting = True, 1, math.log2(link.held / _HELD)
        session.shape = -2 * _ramp(
            math.log2(1 + (link.sent + link.received) / link.held / _TRANSFER), 1.0, 3.0
        )
        # A session has no rhythm to compare, so all else that its host does makes it less remarkable.
        busy = min(math.log2(1 + link.host_peers / 8) / 2, 2.0)
        session.crowd, session.like_links = -min(math.log2(1.0 + rare_links) + busy, 5.0), rare_links
        session.port = -1.0 * is_standing(link.service)
        _total(link, session, link.held / LEAST_HELD)
        if session.score > beacon.score:
            terms[index] = session


@inner
def _total(link: Any, terms: Any, ripeness: float) -> None:
    score = min(terms.lasting, _MOST_LASTING) + terms.shape + terms.port + terms.novelty + terms.crowd
    score += link.prevalence + link.popularity + (not link.everyday) - link.gateway
    if ripeness < 1:
        score = min(score, 2 * math.log2(ripeness))
    if vouching(link) > COMMON:
        score = min(score, link.prevalence)
    terms.score = score + _ROUTINE * link.routine


@inline
def _alike(link: Any, other: Any) -> bool:
    return (
        link.service == other.service
        and abs(link.sent_sizes.level - other.sent_sizes.level) < 0.2
        and abs(link.received_sizes.level - other.received_sizes.level) < 0.3
        and abs(link.pace - other.pace) < 1.3
    )


@inline
def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)
