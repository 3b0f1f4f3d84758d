from functools import cache

import pytest

from detector.config.detection import SuppressionRule
from detector.records.answers import narrowest_rule
from detector.records.commands import Suppress, Verdict
from tests.support.engine import HOST, OTHER, merged
from tests.support.links import DESKS
from tests.support.lookups import called, raised, random_names, watched
from tests.support.names import batch, claim, flow, lease, lookup

PROXY = "10.0.9.9"
CDN = "198.18.0.1"  # every desk uses its network


def own(number, count=1):
    return [f"198.19.{10 * number + each}.9" for each in range(count)]


def resolved(name):
    return lambda minute, peer, host, **_: [lookup(minute, name, peer, host=host)]


def claimed(name, relayed=False):
    return lambda minute, peer, **ends: [claim(minute, name, peer, relayed, **ends)]


def in_turn(names):
    turns = iter(names * 200)
    return lambda minute, peer, **ends: [claim(minute, next(turns), peer, **ends)]


def browsing(host):
    """It really uses a popular site, and so its lookups are seen."""
    return called(resolved("www.microsoft.com"), [CDN], 1, 3, host)


# How a desk names its peers, the peers, their port, and the reason's domain; False if there is no reason.
CASES = {
    "a forged popular name": (claimed("www.microsoft.com"), own(0), 443, None),
    "a forged name that the office uses": (claimed("crm.saas-4711.com"), own(1), 443, "saas-4711.com"),
    "a new name for each call": (in_turn(random_names("{}.com", 200, 9)), own(2), 443, None),
    "twenty names in turn": (in_turn(random_names("{}.org", 20, 9)), own(3), 443, None),
    "a CDN's tenant": (resolved("d4711.cloudfront.net"), [CDN], 443, "d4711.cloudfront.net"),
    "a CDN's tenant, by TLS alone": (claimed("a4711.azureedge.net"), [CDN], 443, "a4711.azureedge.net"),
    "a cloud's tenant": (resolved("t4711.sharepoint.com"), [CDN], 443, "t4711.sharepoint.com"),
    "a chat service's bot": (resolved("api.telegram.org"), own(4), 443, "api.telegram.org"),
    "ten addresses": (resolved("c2.ten-4711.net"), own(5, 10), 443, "ten-4711.net"),
    "ten addresses, by TLS alone": (claimed("c2.tls-4711.net"), own(6, 10), 443, "tls-4711.net"),
    "a proxy": (claimed("c2.far-4711.net", True), [PROXY], 3128, "far-4711.net"),
    "TLS through a proxy": (claimed("c2.farther-4711.net"), [PROXY], 8080, "farther-4711.net"),
    "a popular service": (resolved("poll.dropboxapi.com"), own(7, 3), 443, False),
    "the office's service at new addresses": (resolved("api.saas-4711.com"), own(8), 443, False),
    "an intranet server": (claimed("wiki.firm-4711.com"), ["10.0.9.10"], 443, False),
}


@cache
def zoo():
    office = [called(resolved("crm.saas-4711.com"), [CDN], 1, 1, desk) for desk in DESKS]
    laid = [
        browsing(host) + called(naming, peers, host=host, port=port)
        for host, (naming, peers, port, _) in zip(DESKS, CASES.values(), strict=False)
    ]
    return watched(*office, *laid, hours=4)


@pytest.mark.parametrize(("host", "name"), list(zip(DESKS, CASES, strict=False)))
def test_no_name_hides_a_beacon_and_a_common_one_is_no_news(host, name):
    reason = raised(zoo(), "beacon").get(host)
    assert (reason.domain if reason else False) == CASES[name][3]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ten addresses", "has called c2.ten-4711.net (198.19.5"),
        ("a proxy", f"has called c2.far-4711.net through the proxy {PROXY} on tcp/3128"),
        ("a forged popular name", "(claimed as www.microsoft.com)"),
        ("a popular service", "that name is popular on the Internet"),
    ],
)
def test_the_hunt_has_one_row_for_it_with_its_name(name, words):
    (row,) = [row for row in zoo().hunt() if row.host == DESKS[list(CASES).index(name)] and row.flows > 6]
    assert row.flows == 90 and words in row.why and row.peer_name in row.why
    assert row.domain == CASES[name][3] or name == "a popular service"


def test_a_link_is_not_new_just_because_names_begin_or_end():
    unnamed = called(lambda *_, **__: [], own(0), 1, 10), called(lambda *_, **__: [], own(1), 1700, 70, OTHER)
    named = (
        called(resolved("a-4711.net"), own(0), 1700, 70),
        called(resolved("b-4711.net"), own(1), 1, 10, OTHER),
    )
    engine = watched(*unnamed, *named, called(resolved("c-4711.net"), own(2), 1700, 70, DESKS[2]), hours=30)
    assert raised(engine, "beacon").keys() == {DESKS[2]}


def test_a_rule_for_a_domain_mutes_its_names_and_no_impostor():
    engine = watched(
        called(resolved("c2.evil-4711.net"), own(0, 10)),
        browsing(OTHER) + called(claimed("www.microsoft.com"), own(1), host=OTHER),
        hours=4,
        suppress=[{"domain": "*.Microsoft.com."}, {"domain": "4711.net"}, {"domain": "www.evil-4711.net"}],
    )
    assert raised(engine, "beacon").keys() == {HOST, OTHER}
    rule = narrowest_rule(next(incident for incident in engine.incidents() if incident.host == HOST))
    assert rule == {"host": HOST, "domain": "evil-4711.net", "port": 443, "reason": "beacon"}
    engine.apply(Suppress(id="mute", **rule))
    assert raised(engine, "beacon").keys() == {OTHER}


def test_expected_holds_for_the_domain_and_not_for_the_proxy():
    engine = watched(called(claimed("a.good-4711.net", True), [PROXY], port=3128), hours=3.6)
    (first,) = engine.incidents()
    engine.apply(Verdict(id="v", verdict="expected", incident=first.id, host=HOST, reasons=first.reasons))
    later = (
        [row | {"src_port": row["src_port"] + 999 * n, "bytes_sent": 900 + 4000 * n} for row in rows]
        for n, name in enumerate(("b.good-4711.net", "evil-4711.net"))
        for rows in [called(claimed(name, True), [PROXY], 220, 150, port=3128)]
    )
    engine.process(merged(*(batch(*rows) for rows in later)))
    (incident,) = [incident for incident in engine.incidents() if incident.status == "open"]
    assert [reason.domain for reason in incident.reasons] == ["evil-4711.net"]


def test_a_threat_behind_a_shared_address_is_no_word_against_its_neighbours():
    engine = watched(called(resolved("d4711.cloudfront.net"), [CDN]), hours=3.6)
    (first,) = engine.incidents()
    engine.apply(Verdict(id="v", verdict="threat", incident=first.id, host=HOST, reasons=first.reasons))
    names = dict.fromkeys(DESKS[1:20], "d4711.cloudfront.net") | dict.fromkeys(
        DESKS[20:], "d1.cloudfront.net"
    )
    later = (called(resolved(name), [CDN], 220, 200, host) for host, name in names.items())
    engine.process(merged(*(batch(*rows) for rows in later)))
    assert {incident.host for incident in engine.incidents()} == {*DESKS[:20]}


def uploads(first, peers, name="up.store-4711.net"):
    rows = [lookup(first + n, name, peer) for n, peer in enumerate(peers)]
    sizes = {"bytes_sent": 10**9, "bytes_received": 5000}
    return rows + [flow(first + n + 0.01, peer, **sizes) for n, peer in enumerate(peers)]


def test_answers_for_an_upload_go_by_its_domain_too():
    ruled = watched(uploads(150, own(0, 3)), hours=3, suppress=[{"domain": "store-4711.net"}])
    assert [incident.status for incident in ruled.incidents()] == ["suppressed"]
    for name, is_raised in (("eu.store-4711.net", False), ("up.other-4711.net", True)):
        engine = watched(uploads(150, own(0) * 3), hours=3)
        (first,) = engine.incidents()
        engine.apply(Verdict(id="v", verdict="expected", incident=first.id, host=HOST, reasons=first.reasons))
        rows = uploads(1700, own(1) * 3, name) + [flow(minute, CDN, OTHER) for minute in range(185, 1730, 9)]
        engine.process(merged(batch(*rows)))
        assert bool(raised(engine, "upload")) == is_raised


@pytest.mark.parametrize("domain", ["", "https://example.com/", "192.0.2.1", "a..b", "a b.com", "é" * 70])
def test_what_is_no_domain_is_refused(domain):
    with pytest.raises(ValueError):
        SuppressionRule(domain=domain)


def test_a_domain_is_kept_as_logs_spell_it():
    assert SuppressionRule(domain=" Bücher.example. ").domain == "xn--bcher-kva.example"


def test_the_hunt_shows_a_laptop_at_its_latest_address():
    old, new, name = "10.3.0.1", "10.3.0.2", resolved("c2.moved-4711.net")
    before, after = called(name, own(20), 10, 40, old), called(name, own(20), 51, 40, new)
    engine = watched([lease(5, old, 4711), lease(50.5, new, 4711)], before, after)
    assert [(row.host, row.flows) for row in engine.hunt() if row.domain == "moved-4711.net"] == [(new, 80)]
