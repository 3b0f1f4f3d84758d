from functools import cache
from itertools import pairwise

import pytest

from detector.engine import Engine
from detector.records.commands import Suppress, Verdict
from stream_features.flows import A_QUESTION, SECOND
from tests.support.engine import HOST, OTHER, at, loaded, made, merged, saved, settings
from tests.support.links import DESKS
from tests.support.lookups import LETTERS, asked, over_office, raised, random_names, watched
from tests.support.names import PEER, RESOLVER, batch, flow, lookup

KINDS = "dns_tunnel", "generated_domains"
TUNNEL = random_names("{}.t.evil-4711.net", 100)
GENERATED = random_names("{}.com", 40, 12, LETTERS)
WORDS = ["river", "table", "mother", "paper", "garden", "window", "silver", "animal", "travel", "season"]
PAIRS = [first + second + "4" for first in WORDS for second in WORDS]
MACHINES = random_names("desktop-{}.corp.firm-4712.com", 900, 7)
UPSTREAM = "198.51.100.53"


def browsed(names, host):
    return [
        row
        for n, name in enumerate(names)
        for row in (lookup(30 + n / 9, name, host=host), flow(30.01 + n / 9, host=host, src_port=1024 + n))
    ]


def at_home(names, host):
    return [
        lookup(20 + n / 30, name, f"10.7.{n // 250}.{n % 250}", host=host) for n, name in enumerate(names)
    ]


def ordinary(host, server):
    return asked([f"www.{word}-shop.org" for word in WORDS], 1, 5, host, server)


# Each gets a host of its own, and gives the kind that it must raise.
CASES = {
    "hex": ("dns_tunnel", lambda host: asked(random_names("{}.t.hex-4711.net", 100), host=host)),
    "letters that fail": (
        "dns_tunnel",
        lambda host: asked(random_names("{}.ns.abc-4711.org", 100, 30, LETTERS), host=host, failed=True),
    ),
    "short names": ("dns_tunnel", lambda host: asked(random_names("{}.short-4711.io", 400, 6), host=host)),
    "words": (
        "dns_tunnel",
        lambda host: asked([f"{a}.{b}.words-4711.com" for a in PAIRS for b in WORDS[:5]], host=host),
    ),
    "under dynamic DNS": ("dns_tunnel", lambda host: asked(random_names("{}.x.mooo.com", 99), host=host)),
    "never answered": (
        "dns_tunnel",
        lambda host: asked(random_names("{}.mute-4711.net", 99), host=host, about=A_QUESTION, outcome=None),
    ),
    "a forged popular domain": (
        "dns_tunnel",
        lambda host: asked(random_names("{}.google.com", 300, 60), host=host, server=PEER),
    ),
    "no domain at all": (
        "dns_tunnel",
        lambda host: asked(random_names("dnscat.{}", 99), host=host, server=PEER),
    ),
    "random domains": ("generated_domains", lambda host: asked(GENERATED, host=host, failed=True)),
    "domains of words": (
        "generated_domains",
        lambda host: asked([f"{pair}.net" for pair in PAIRS], host=host, failed=True),
    ),
    "one long name again and again": (None, lambda host: asked(TUNNEL[:3] * 200, host=host)),
    "dead domains again and again": (None, lambda host: asked(GENERATED[:5] * 99, host=host, failed=True)),
    "a blocklist of addresses": (
        None,
        lambda host: asked([f"{n % 251}.{n % 241}.9.77.bl.list-4711.org" for n in range(900)], host=host),
    ),
    "a blocklist of domains": (
        None,
        lambda host: asked(random_names("{}.com.uri.black-4711.org", 900, 12), host=host, failed=True),
    ),
    "a mail filter's dead senders": (
        None,
        lambda host: (
            asked([f"{n}.2.0.192.zen.spamhaus.org" for n in range(50)], 1, 60, host, failed=True)
            + asked(GENERATED, host=host, failed=True)
        ),
    ),
    "antivirus": (None, lambda host: asked(random_names("{}.avts.mcafee.com", 900, 60), host=host)),
    "reverse lookups": (
        None,
        lambda host: asked([".".join(name) + ".ip6.arpa" for name in random_names("{}", 300, 32)], host=host),
    ),
    "a search suffix": (
        None,
        lambda host: asked(
            random_names("{}.cloudfront.net.lan.firm-4711.de", 500, 14), host=host, failed=True
        ),
    ),
    "a browser's probes": (
        None,
        lambda host: asked(
            [
                name
                for end in ("", ".lan", ".fritz.box")
                for name in random_names("{}" + end, 300, 12, LETTERS)
            ],
            host=host,
            failed=True,
        ),
    ),
    "mDNS": (None, lambda host: asked(TUNNEL, host=host, server="224.0.0.251", port=5353)),
    "a popular CDN": (
        None,
        lambda host: (
            ordinary(host, UPSTREAM) + asked(random_names("{}.googlevideo.com", 900), 9, 60, host, UPSTREAM)
        ),
    ),
    "a CDN's tenants": (None, lambda host: asked(random_names("{}.cloudfront.net", 500, 14), host=host)),
    "an inventory of one's own machines": (None, lambda host: at_home(MACHINES, host)),
    "one with many that are gone": (
        None,
        lambda host: at_home(MACHINES[:1], host) + asked(MACHINES[1:], host=host, failed=True),
    ),
    "answers with home addresses": (
        "dns_tunnel",
        lambda host: at_home(random_names("{}.home-4711.net", 100, 40), host),
    ),
    "a small CDN": (None, lambda host: browsed(random_names("{}.cdn-4711.net", 200), host)),
}
HOSTS = {name: f"10.2.0.{number}" for number, name in enumerate(CASES, 1)}


@cache
def zoo():
    return raised(watched(*(rows(HOSTS[name]) for name, (_, rows) in CASES.items())), *KINDS)


@pytest.mark.parametrize("name", CASES)
def test_what_is_raised_and_what_stays_quiet(name):
    assert getattr(zoo().get(HOSTS[name]), "kind", None) == CASES[name][0]


def test_a_tunnel_is_explained():
    (incident,) = watched(asked(TUNNEL)).incidents()
    (reason,) = incident.reasons
    assert (reason.peer, reason.peer_name, reason.domain) == (None, "evil-4711.net", "evil-4711.net")
    assert "different names under evil-4711.net in 30 min, such as " in incident.summary
    assert reason.flows == sum(reason.chart.values) == 100 and incident.opened_at < at(60)
    assert incident.samples and all(sample.peer_name in TUNNEL for sample in incident.samples)


def test_the_generated_domain_that_resolved_is_named():
    engine = watched(asked(GENERATED, failed=True), [lookup(50, "xkqzjwprtv.com")])
    text = raised(engine, *KINDS)[HOST].text
    assert "40 new domains" in text and GENERATED[-1] in text and "xkqzjwprtv.com did resolve" in text


def test_three_names_a_day_are_a_tunnel_in_the_end():
    days = made("days", range(0, 20 * 1440, 240), HOST, PEER, 443)
    engine = Engine(settings(shards=1))
    engine.process(merged(days, batch(*asked(TUNNEL[:60], 1, 20 * 1440 - 300))))
    assert raised(engine, "dns_tunnel").keys() == {HOST}


@pytest.mark.parametrize("outward", [RESOLVER, "10.0.0.54"], ids=["one address", "two addresses"])
@pytest.mark.parametrize(("names", "failed"), [(TUNNEL, False), (GENERATED, True)], ids=KINDS)
def test_the_client_is_blamed_and_not_its_resolver(names, failed, outward):
    names = names + random_names(names[0].replace(names[0][:12], "{}"), 900, 12, seed=1)
    passed_on = ordinary(outward, UPSTREAM) + asked(names, 6, 9, outward, UPSTREAM, failed)
    assert raised(watched(asked(names, 6, 9, failed=failed), passed_on), *KINDS).keys() == {HOST}
    assert raised(watched(passed_on), *KINDS).keys() == {outward}  # the sensor sees no client


def test_what_a_resolver_has_passed_on_is_not_held_against_it_later():
    names = random_names("{}.com", 900, 12)
    passed_on = asked([*names, "later-4711.com"], 6, 9, RESOLVER, "8.8.8.8", True)
    passed_on[-1]["start"] += 3 * 3600 * SECOND
    engine = watched(asked(names, 6, 9, failed=True), passed_on, hours=3.5)
    assert raised(engine, *KINDS).keys() == {HOST}


def test_a_host_that_asks_outside_is_not_taken_for_another_hosts_resolver():
    both = asked(GENERATED, failed=True), asked(GENERATED, host=OTHER, server="8.8.8.8", failed=True)
    assert raised(watched(*both), *KINDS).keys() == {HOST, OTHER}


def test_a_resolvers_own_tunnel_is_raised():
    own = asked(random_names("{}.evil-4711.net", 900), host=RESOLVER, server="8.8.8.8")
    (reason,) = raised(watched(ordinary(HOST, RESOLVER), own), *KINDS).values()
    assert reason.text.endswith("its own log may name the client")


@pytest.mark.parametrize(("hosts", "are_raised"), [(2, True), (8, False)])
def test_what_many_hosts_have_always_done_is_a_service(hosts, are_raised):
    each = (asked(random_names("{}.av-4711.net", 200, seed=n), host=DESKS[n]) for n in range(hosts))
    assert len(raised(watched(*each), *KINDS)) == hosts * are_raised


def test_a_capture_that_ends_at_once_still_shows_the_client_alone():
    passed_on = asked(TUNNEL, 1, 2, RESOLVER, "8.8.8.8")
    assert raised(watched(asked(TUNNEL, 1, 2), passed_on, hours=0.05), *KINDS).keys() == {HOST}


def test_lookups_from_long_before_the_flows_are_passed_over():
    engine = Engine(settings())
    engine.process(made("now", [0, 1], HOST, PEER, 443))
    engine.process(batch(*asked(GENERATED, -90 * 1440, -2 * 1440, failed=True)))
    assert not engine.incidents()


@pytest.mark.parametrize("is_late", [True, False], ids=["late", "early"])
def test_a_dns_log_in_another_run_than_its_flows_makes_no_tunnel_of_a_cdn(is_late):
    rows = browsed(random_names("{}.cdn-4711.net", 200), OTHER)
    flows, engine = over_office(rows[1::2]), Engine(settings())
    cut = flows.height if is_late else 1
    for part in (flows[:cut], batch(*rows[::2], *asked(TUNNEL)), flows[cut:]):
        if part.height:
            engine.process(part)
    assert raised(engine, *KINDS).keys() == {HOST}


def test_answers_hold_for_the_domain_alone():
    engine = watched(asked(TUNNEL), asked(random_names("{}.b-4711.net", 99), host=OTHER))
    first = next(incident for incident in engine.incidents() if incident.host == HOST)
    engine.apply(Verdict(id="v", verdict="expected", incident=first.id, host=HOST, reasons=first.reasons))
    engine.apply(Suppress(id="s", domain="4711.net"))
    assert raised(engine, *KINDS).keys() == {OTHER}
    engine.apply(Suppress(id="t", domain="b-4711.net"))
    more = (asked(random_names(f"{{}}.{domain}-4711.net", 99, seed=5), 125, 140) for domain in ("evil", "c"))
    engine.process(
        merged(made("on", range(121, 170, 3), OTHER, "198.18.0.1", 443), *(batch(*rows) for rows in more))
    )
    (incident,) = [incident for incident in engine.incidents() if incident.status == "open"]
    assert (incident.host, [reason.domain for reason in incident.reasons]) == (HOST, ["c-4711.net"])


def after_a_tunnel(word, *later):
    engine = watched(asked(TUNNEL))
    (first,) = engine.incidents()
    engine.apply(Verdict(id="v", verdict=word, incident=first.id, host=HOST, reasons=first.reasons))
    engine.process(
        merged(made("on", range(121, 200, 3), OTHER, "198.18.0.1", 443), *(batch(*r) for r in later))
    )
    return {incident.host for incident in engine.incidents() if incident.status == "open"}


@pytest.mark.parametrize(("word", "are_raised"), [("threat", True), ("acknowledged", False)])
def test_a_tunnel_that_was_called_a_threat_is_no_service_however_many_use_it(word, are_raised):
    names = (random_names("{}.t.evil-4711.net", 100, seed=n) for n in range(1, 31))
    later = (asked(own, 125, 150, host) for own, host in zip(names, DESKS[1:], strict=False))
    assert after_a_tunnel(word, *later) - {HOST} == {*DESKS[1:31] * are_raised}


@pytest.mark.parametrize(("count", "is_raised"), [(300, False), (5000, True)])
def test_an_expected_tunnel_is_excused_until_it_is_far_busier(count, is_raised):
    more = asked(random_names("{}.t.evil-4711.net", count, seed=5), 125, 150)
    assert (HOST in after_a_tunnel("expected", more)) == is_raised


def test_a_flood_of_names_pushes_out_no_tunnel_wherever_batches_are_cut():
    flood = asked(random_names("abc123def456ghi.{}.net", 6000, 12), 40, 45, OTHER)
    rows, small = over_office(asked(TUNNEL[:50]), flood, hours=1.5), settings(memory_mb=32, shards=8)
    whole, pieces = Engine(small), Engine(small)
    changes, cut = whole.process(rows).changes, []
    for first, end in pairwise([0, 1, 90, 2000, 4500, rows.height]):
        cut += pieces.process(rows[first:end]).changes
        pieces = loaded(saved(pieces), small)
    assert cut == changes and raised(whole, *KINDS).keys() == {HOST}
    assert all(len(shard.signals.by_name["dns"]._store.domains.rows) < 6000 for shard in whole._shards)
