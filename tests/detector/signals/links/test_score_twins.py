"""The kernels that score links, against the table in docs/links.md, worked out one link at a time."""

from math import log2
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.signals.links.scoring import scored
from detector.signals.links.tables import DAY, FLAT_LINK, HOUR, LINK, MINUTE
from stream_features.flows import SECOND
from stream_features.networks import network_bits
from stream_features.services import join_service

NOW = 60 * DAY
STANDING, EVERYDAY = {993, 1194}, {993, 1194, 443, 22, None}
PUBLIC, PRIVATE, RESOLVERS = "203.0.113.9", "192.168.1.9", ("8.8.8.8", "2620:fe::9")


def some_link(rng):
    """Each figure is ordinary half of the time, and otherwise at or near a threshold."""

    def pick(usual, *others):
        return usual if rng.random() < 0.5 else rng.choice(others)

    length, silence = pick(3 * HOUR, 600, 2400, DAY, 20 * DAY), pick(0, 60, HOUR, 2 * DAY)
    link = SimpleNamespace(
        peer=rng.choice([PUBLIC] * 12 + [PRIVATE, PRIVATE, *RESOLVERS]),
        port=pick(443, 22, 53, 123, 3478, 993, 1194, 4444, None),
        seen=NOW - silence,
        born=NOW - silence - length,
        length=length,
        beats=min(pick(100, 3, 6, 11, 12, 40, 5000), length / MINUTE),
        held=min(pick(0, 0, 1500, 2 * HOUR, 10 * HOUR, 5 * DAY), length),
        flows=pick(100, 12, 10**5),
        sent=pick(10**4, 10**8, 10**10),
        received=pick(10**4, 10**8),
        company=pick(1, 1, 2, 3, 5),
        unanswered=pick(0, 0.5, 1),
        users=pick(1, 1, 2, 3, 16, 17),
        unseen_for=pick(2 * DAY, 0, 899, 900, HOUR, 30 * DAY),
        host_peers=pick(5, 0, 300, 4000, 10**5),
        gaps_level=pick(6, 0, 7, 8, 12),
        wakes_count=pick(0, 5, 6, 200),
        wakes_level=pick(8, 6, 12),
        sent_sizes_level=pick(9, 9.125, 9.25, 19, 22),
        received_sizes_level=pick(9, 9.25, 9.375, 15, 17.5, 20),
    )
    for trend in ("gaps", "wakes", "sent_sizes", "received_sizes"):
        setattr(link, f"{trend}_scatter", pick(0.25, 0, 0.375, 0.75, 1.25))
    link.well_formed = pick(1, 0, 0.75) * (link.port in (53, 123, 3478))
    link.knows_sent, link.knows_received = rng.random() < 0.7, rng.random() < 0.5
    link.hostile = rng.random() < 0.1
    link.callers = rng.randint(0, link.users)
    link.host_known_for = min(pick(DAY, 0, 599, 600, 5 * HOUR), link.unseen_for)
    link.network_born = link.born - pick(0, 500, DAY, 8 * DAY)
    return link


def some_host(seed):
    """Links of their own kind, and some that differ from the first in one or two respects."""
    rng = Random(seed)
    links = [some_link(rng) for _ in range(rng.choice([1, 2, 4, 30]))]
    for _ in range(rng.choice([0, 1, 3, 7, 8, 12])):
        other = vars(some_link(rng))
        names = rng.sample(
            ["port", "users", "gaps_level", "sent_sizes_level", "received_sizes_level", "unseen_for"],
            rng.choice([0, 0, 1, 2]),
        )
        names += ["callers"] * ("users" in names) + ["host_known_for"] * ("unseen_for" in names)
        names += rng.choice([[], [], ["born", "seen", "length", "beats", "held", "network_born"]])
        links.append(SimpleNamespace(**vars(links[0]) | {name: other[name] for name in names}))
    return links


def as_table(links):
    """One host's ring, from row 1 on."""
    table = np.zeros(len(links) + 1, FLAT_LINK)
    for place, link in enumerate(links, 1):
        row = table[place]
        for name in vars(link).keys() & set(FLAT_LINK.names):
            row[name] = getattr(link, name)
        row["peer_hi"], row["peer_lo"] = network_bits(link.peer)[:2]
        row["first"], row["last"], row["called"] = link.born * SECOND, link.seen * SECOND, link.seen * SECOND
        row["service"], row["sibling"] = join_service("tcp", link.port), place % len(links) + 1
    return table.view(LINK)


def between(value, low, high):
    return 0 if value <= low else 1 if value >= high else (value - low) / (high - low)


def between_sizes(count, low_kib, high_kib):
    return between(log2(count / 1024), log2(low_kib), log2(high_kib))


def is_routine(link):
    if link.well_formed >= 0.8 and link.port == 123:
        return link.flows <= 8 + link.length / 12
    if link.well_formed >= 0.8 and link.port == 3478:
        return True
    looks_up = link.well_formed >= 0.8 and (link.gaps_scatter > 0.55 or link.company > 1.5)
    return looks_up or link.peer in RESOLVERS or (link.peer == PRIVATE and link.unanswered == 1)


def is_common(link):
    return link.users > 16 and not link.hostile


def by_itself(link):
    """The link, with the terms that do not depend on the host's other links."""
    pace, scatter = link.gaps_level, link.gaps_scatter
    is_mostly_silent = link.beats * MINUTE < 0.7 * link.wakes_count * 2**link.wakes_level
    if link.wakes_count >= 6 and is_mostly_silent and link.wakes_scatter < min(scatter, 0.55):
        pace, scatter = link.wakes_level, link.wakes_scatter
    gaps = max(between(scatter, 0.55, 0.95), between(link.company, 2.5, 4))
    sizes = between(max(link.sent_sizes_scatter, link.received_sizes_scatter), 0.55, 0.95)
    sizes = sizes if link.knows_sent or link.knows_received else 0.5
    uneven = -1.5 * gaps * (1 - sizes) - 1.5 * sizes * (1 - gaps) - 7 * gaps * sizes
    never_answered = between(link.unanswered, 0.25, 0.75) * between(link.beats, 16, 64)
    sent, received, a_minute = 2**link.sent_sizes_level, 2**link.received_sizes_level, 60 / 2**link.gaps_level
    bulk = max(
        between_sizes(received, 256, 2048),
        between_sizes(received, 2**4.5, 2**5.5) * between_sizes(received * a_minute, 128, 512),
        between_sizes(sent, 256, 2048) * (2 + 3 * between_sizes(sent * a_minute, 256, 2048)) / 5,
    )
    erratic = uneven * (1 - never_answered) - 5 * bulk

    is_watched = link.unseen_for >= 15 * MINUTE
    is_new_network = is_watched and link.born - link.network_born < min(link.unseen_for, 14 * DAY) / 2
    fellows = max(link.callers - 1, 0)
    prevalence = -2 * log2(link.users - fellows + fellows * (0.15 if is_new_network else 0.5))
    prevalence *= not link.hostile
    gateway = between(link.host_peers * HOUR / (HOUR + link.host_known_for + link.length), 500, 1500)

    novelty = 0
    if is_watched and (link.held or link.unseen_for / 2**pace >= 8):
        is_known = link.host_known_for >= 10 * MINUTE
        novelty = np.interp(link.host_known_for, [HOUR, DAY], [2.4, 3.3]) if is_known else 1.8
        novelty *= (1 - gateway) * (1 if is_new_network else 0.5)
        if link.length > (fresh_for := max(2 * HOUR, 3 * link.unseen_for)):
            novelty = max(novelty - log2(link.length / fresh_for), 0)

    routine = is_routine(link)
    weight = 0 if routine or is_common(link) else link.beats * 2 ** (erratic + prevalence + novelty)
    terms = {"pace": pace, "unevenness": gaps, "erratic": erratic, "prevalence": prevalence}
    terms |= {"gateway": gateway, "novelty": novelty, "routine": routine, "weight": weight}
    return terms | {"everyday": link.port in EVERYDAY}


def has_lasted(link):
    return link.beats >= 6 or link.held


def look_alike(one, other):
    limits = {"sent_sizes_level": 0.2, "received_sizes_level": 0.3, "pace": 1.3}
    return one.port == other.port and all(
        abs(getattr(one, name) - getattr(other, name)) < limit for name, limit in limits.items()
    )


def total(link, ripeness, lasting, *terms):
    score = min(lasting, 3) + sum(terms) + link.prevalence + (link.port not in EVERYDAY) - link.gateway
    ceilings = [2 * log2(ripeness)] * (ripeness < 1) + [link.prevalence] * is_common(link)
    return min([score, *ceilings]) - 10 * link.routine


def slow_scores(link, links):
    """As a beacon, and as a session if it has held one. Nothing for a link with eight like links or more,
    as the kernel then stops comparing, and its score depends on the order of the ring."""
    others = [other for other in links if other is not link and has_lasted(other)]
    others = others if link.weight and has_lasted(link) else []

    def is_active(other):
        return link.seen - other.seen < DAY

    def is_kin(other):
        return look_alike(link, other) and other.users <= link.users and is_active(other)

    family = [link, *filter(is_kin, others)]
    rivals = [o for o in others if not is_kin(o) and o.weight and o.everyday == link.everyday]
    like = sum(min(rival.weight / link.weight, 1) for rival in rivals)
    if like > 7.999:
        return []
    if len(family) > 8:
        family, like = [link], like + len(family) - 1
    calls = sum(member.beats for member in family)
    span = link.seen - min(member.born for member in family)
    novelty = min(
        [link.novelty * (1 - between(-link.erratic, 3, 5))]
        + [other.novelty if other.users <= 16 else 0 for other in others if look_alike(link, other)]
    )
    lasting = log2(min(calls, span / MINUTE) / 128)
    crowd = -log2(np.hypot(1, min(like, 8)))
    scores = [total(link, min(calls / 12, span / (40 * MINUTE)), lasting, link.erratic, novelty, crowd)]
    if link.held:
        older = [o for o in others if o.held and o.weight and o.port == link.port and o.born < link.born]
        novelty = min(session.novelty for session in [link, *older])
        rare = sum(rival.users <= 2 and is_active(rival) for rival in rivals)
        crowd = -min(log2(1 + rare) + min(log2(1 + link.host_peers / 8) / 2, 2), 5)
        shape = -2 * between(log2(1 + (link.sent + link.received) / link.held / 10_000), 1, 3)
        hours, port = link.held / HOUR, -(link.port in STANDING)
        scores.append(total(link, hours / 2, log2(hours / 8), novelty, crowd, shape, port))
    return scores


@given(st.integers(0, 10**6))
def test_the_terms_that_a_link_has_by_itself(seed):
    rng = Random(seed)
    links = [some_link(rng) for _ in range(30)]
    scored(table := as_table(links), np.arange(1, len(table)))
    for link, row in zip(links, table[1:], strict=True):
        expected = by_itself(link)
        assert {name: row[name].item() for name in expected} == pytest.approx(expected, 1e-4, 1e-5), link


@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_a_links_score_beside_its_hosts_others(seed):
    plain = some_host(seed)
    terms = scored(as_table(plain), np.arange(1, len(plain) + 1))
    links = [SimpleNamespace(**vars(link), **by_itself(link)) for link in plain]
    for link, found in zip(links, terms, strict=True):
        if scores := slow_scores(link, links):
            assert found["score"] == pytest.approx(max(scores), abs=1e-3), link
            assert scores[int(found["is_session"])] == pytest.approx(max(scores), abs=1e-3), link
