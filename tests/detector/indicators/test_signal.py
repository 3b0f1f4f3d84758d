"""Who gets an incident for an indicator, when, and what it says."""

import random
from ipaddress import ip_address, ip_network

import numpy as np
import polars as pl
import pytest

from detector.engine import Engine
from detector.records.commands import Suppress, Verdict
from detector.records.incident import Listing
from detector.signals.indicators.matching import LISTING, Matching
from stream_features.flows import A_LOOKUP, A_NAME, A_QUESTION, ANSWERED, REFUSED, RELAYED, UNKNOWN
from stream_features.packing import Packer
from tests.support.engine import (
    HOST,
    OTHER,
    Watch,
    addresses,
    at,
    calm,
    loaded,
    made,
    merged,
    saved,
    settings,
    sweep,
)
from tests.support.indicators import listing

BAD, RESOLVER = "203.0.113.7", "10.0.0.53"


def flow(minute, host=HOST, peer=BAD, port=443, received=5000):
    minutes = np.atleast_1d(minute)
    return made(f"{host}>{peer}"[:40] + str(minutes[0]), minutes, host, peer, port, 500, received)


def named(minute, name, host=HOST, peer=RESOLVER, about=A_LOOKUP, outcome=ANSWERED, answer=BAD):
    row = made(f"{name}{minute}{host}", [minute], host, peer, 443 if about == A_NAME else 53, None, None)
    answers = ip_address(f"::ffff:{answer}").packed if about == A_LOOKUP and outcome == ANSWERED else None
    given = {"about": about, "peer_name": name, "outcome": outcome, "answers": answers}
    return row.with_columns(
        pl.lit(value, row.schema[column]).alias(column) for column, value in given.items()
    )


def watching(*lines, **changes):
    engine = Engine(settings(**changes))
    engine.watch(listing(*lines))
    return engine


def summaries(engine):
    return sorted(incident.summary for incident in engine.incidents())


def test_the_first_flow_raises_an_incident_while_learning_and_later_ones_only_count():
    engine = watching("ip,tags,confidence", f'{BAD},"c2, loader",90')
    ((incident, announce),) = ((c.incident, c.announce) for c in engine.process(flow(0)).changes)
    assert engine.learning and announce and (incident.host, incident.severity) == (HOST, "high")
    assert (
        incident.summary == f"{HOST} reached {BAD} on tcp/443, listed by partner (c2, loader, confidence 90)"
    )
    (reason,) = incident.reasons
    assert reason.indicator == Listing(value=BAD, source="partner", labels=["c2", "loader"], confidence=90)
    assert (reason.kind, reason.peer, incident.samples[0].peer) == ("indicator", BAD, BAD)

    assert not any(change.announce for change in engine.process(flow(range(1, 13))).changes)
    (reason,) = engine.incidents()[0].reasons
    assert (reason.flows, reason.bytes_sent, reason.bytes_received) == (13, 6500, 65000)


def test_an_attempt_counts_and_an_answer_makes_it_worse():
    engine = watching("ip,confidence", f"{BAD},high")
    changes = engine.process(merged(flow([0, 1], received=0), flow(2))).changes
    told = [(c.incident.severity, c.incident.reasons[0].text.split(BAD)[0]) for c in changes if c.announce]
    assert told == [("medium", "tried to reach "), ("high", "reached ")]


def test_a_listed_outsider_gets_an_incident_only_for_a_real_session():
    engine = watching("203.0.113.0/24")
    probes = flow(range(5), BAD, HOST, 23, received=0), flow(1, BAD, HOST, 22, 3000)
    engine.process(merged(*probes, flow(2, BAD, HOST, 443, 900_000), flow(3, BAD, "198.18.0.1", 22, 10**6)))
    assert not engine.incidents()
    engine.process(flow(6, BAD, HOST, 22, 80_000))
    assert summaries(engine) == [f"{BAD} is listed by partner, and was served by {HOST} on tcp/22"]


def test_a_stray_reply_is_no_contact_but_a_flow_seen_from_one_side_is():
    engine = watching(BAD)
    replies = flow([0, 1], [OTHER, HOST], received=[44, 470])
    engine.process(replies.with_columns(pl.col("bytes_sent", "packets_sent").fill_null(0) * 0))
    assert [incident.host for incident in engine.incidents()] == [HOST]


def test_home_and_the_public_resolvers_are_never_listed_peers():
    engine = watching("198.18.0.0/16", "8.8.8.8", home=["10.0.0.0/8", "198.18.0.0/24"])
    engine.process(merged(flow(0, peer="198.18.0.1"), flow(0, peer="8.8.8.8"), flow(1, OTHER, "198.18.1.1")))
    assert summaries(engine) == [
        f"{OTHER} reached 198.18.1.1 on tcp/443, listed under 198.18.0.0/16 by partner"
    ]


def test_flows_to_several_addresses_of_a_listed_network_are_not_all_given_to_the_first():
    engine = watching("203.0.113.0/24")
    engine.process(merged(flow(0), flow(range(1, 12), peer="203.0.113.99")))
    (incident,) = engine.incidents()
    assert incident.summary.startswith(f"{HOST} reached {BAD} and others ")
    assert incident.summary.endswith("among those is 203.0.113.99")
    assert {peer.name for peer in incident.top_peers} == {BAD, "203.0.113.99"}


def test_an_expected_lookup_excuses_no_contact():
    engine = watching("evil.example")
    engine.process(merged(flow(0, OTHER, "198.18.0.1"), named(1, "a.evil.example")))
    (seen,) = engine.incidents()
    engine.apply(Verdict(id="v", verdict="expected", incident=seen.id, host=HOST, reasons=seen.reasons))
    engine.process(flow(1.1))
    assert [(one.status, " reached " in one.summary) for one in engine.incidents()] == [("open", True)]


def test_a_lookup_of_a_name_under_a_listed_domain_counts_and_then_the_flow_to_it():
    engine = watching("evil.example")
    harmless = [named(0, name, OTHER) for name in ("notevil.example", "evil.example.org", "example")]
    tls = named(1.15, "a.evil.example", peer=BAD, about=A_NAME).with_columns(proto=pl.lit(None, pl.UInt8))
    flows = merged(flow(0, OTHER), *harmless, named(1, "a.evil.example"), flow([1.1, 1.2]), tls)
    told = [change.incident.summary for change in engine.process(flows).changes if change.announce]
    assert told == [f"{HOST} looked up a.evil.example, listed under evil.example by partner"]
    assert summaries(engine) == [
        f"{HOST} reached a.evil.example ({BAD}) on tcp/443 2 times, listed under evil.example by partner"
    ]


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ({"outcome": REFUSED}, "looked up evil.example"),
        ({"about": A_QUESTION, "outcome": UNKNOWN}, "looked up evil.example"),
        ({"answer": "10.0.0.80"}, "looked up evil.example"),
        ({"about": A_NAME, "peer": "10.0.0.80"}, "tried to reach evil.example (10.0.0.80) on tcp/443"),
        ({"about": A_NAME, "peer": BAD}, f"reached evil.example ({BAD}) on tcp/443"),
        (
            {"about": A_NAME, "peer": "10.0.0.8", "outcome": RELAYED},
            "tried to reach evil.example through the proxy 10.0.0.8 on tcp/443",
        ),
    ],
)
def test_every_use_of_a_listed_name_counts(row, text):
    engine = watching("evil.example")
    engine.process(merged(flow(0, OTHER), named(1, "evil.example", **row), flow(2, peer="10.0.0.80")))
    assert summaries(engine) == [f"{HOST} {text}, listed by partner"]


def test_a_flow_joins_its_lookup_where_the_listed_name_lies_between_its_own_and_its_domain():
    engine = watching("bad.hoster.example")
    engine.process(merged(flow(0, OTHER), named(1, "a.bad.hoster.example"), flow(1.1)))
    assert summaries(engine)[0].startswith(f"{HOST} reached a.bad.hoster.example ({BAD}) on tcp/443,")


def test_tls_inside_a_proxys_tunnel_does_not_make_the_proxy_the_listed_peer():
    engine, ends = watching("evil.example"), {"peer": "10.0.0.8", "about": A_NAME}
    connect, tls = named(1, "evil.example", outcome=RELAYED, **ends), named(1.01, "evil.example", **ends)
    engine.process(merged(flow(0, OTHER), connect, tls))
    assert summaries(engine)[0].startswith(f"{HOST} reached evil.example through the proxy 10.0.0.8 on")


def test_a_listed_address_that_is_asked_of_a_proxy_counts():
    engine = watching("203.0.113.0/24")
    asked = {HOST: BAD, OTHER: "198.51.100.7", "10.0.0.77": "intranet"}
    rows = (named(1, name, host, "10.0.0.8", A_NAME, RELAYED) for host, name in asked.items())
    engine.process(merged(flow(0, OTHER, "198.18.0.1"), *rows))
    assert summaries(engine) == [
        f"{HOST} tried to reach {BAD} through the proxy 10.0.0.8 on tcp/443,"
        " listed under 203.0.113.0/24 by partner"
    ]
    (reason,) = engine.incidents()[0].reasons
    assert (reason.peer, reason.domain) == (BAD, None)


@pytest.mark.parametrize("about", [A_LOOKUP, A_QUESTION])
def test_a_resolver_that_passes_a_query_on_is_not_blamed_even_after_a_restart(about):
    engine = watching("evil.example", "192.0.2.53")
    engine.process(merged(flow(0, OTHER), named(1, "evil.example", about=about, outcome=UNKNOWN)))
    engine = loaded(saved(engine), engine.detection)
    engine.watch(listing("evil.example", "192.0.2.53"))
    upstream = named(1, "evil.example", RESOLVER, "192.0.2.53", about), flow(1, RESOLVER, "192.0.2.53", 53)
    engine.process(merged(*upstream))
    assert [incident.host for incident in engine.incidents()] == [HOST]
    engine.process(flow(2, RESOLVER, "192.0.2.53"))
    assert {incident.host for incident in engine.incidents()} == {HOST, RESOLVER}


def test_a_scan_for_dns_makes_no_host_a_resolver():
    engine = watching("evil.example")
    engine.process(merged(flow(0, OTHER, HOST, 53, received=0), named(1, "evil.example")))
    assert [incident.host for incident in engine.incidents()] == [HOST]


def test_expecting_one_domain_holds_for_its_next_lookup_and_for_no_other_indicator():
    engine = watching("evil.example", "other.example")
    engine.process(merged(flow(0, OTHER), named(1, "evil.example"), flow(2)))
    (seen,) = engine.incidents()
    engine.apply(Verdict(id="fine", verdict="expected", incident=seen.id, host=HOST, reasons=seen.reasons))
    later = calm(3, 390, hosts=2, each_minute=0.3), named(388, "evil.example"), flow(389)
    assert not any(change.incident.status == "open" for change in engine.process(merged(*later)).changes)
    engine.process(named(391, "other.example"))
    assert [i.reasons[0].domain for i in engine.incidents() if i.status == "open"] == ["other.example"]


def test_validity_goes_by_the_flows_time():
    engine = watching("ip,valid_from,valid_until", f"{BAD},{at(2).isoformat()},{at(4).isoformat()}")
    engine.process(flow(range(6), addresses("10.0", range(6))))
    assert sorted(incident.host for incident in engine.incidents()) == ["10.0.0.3", "10.0.0.4"]
    assert engine.doubts() == ["4 flows or lookups met an indicator that was expired or not yet valid"]


def test_an_incident_closes_after_the_contact_and_reopens_with_the_next():
    engine = watching(BAD)
    engine.process(merged(flow(0), calm(0, 380, hosts=2, each_minute=0.3)))
    assert [incident.status for incident in engine.incidents()] == ["closed"]
    engine.process(flow(381))
    assert [(i.status, i.opening, i.flows) for i in engine.incidents()] == [("open", 2, 2)]


def test_a_changed_list_holds_from_the_next_flow():
    engine = watching(BAD)
    engine.process(flow([0, 0], peer=[BAD, "192.0.2.1"]))
    engine.watch(listing("192.0.2.1"))
    engine.process(flow([1, 1], [OTHER, "10.0.0.3"], [BAD, "192.0.2.1"]))
    assert sorted(incident.host for incident in engine.incidents()) == [HOST, "10.0.0.3"]


def test_suppressing_some_listed_peers_hides_no_other():
    engine, muted = watching(*addresses("198.18", range(30)), BAD), addresses("198.18", range(30))
    engine.apply(Suppress(id="sinkhole", peer="198.18.0.0/24", reason="indicator"))
    engine.process(flow(np.zeros(5), peer=muted[:5]))
    assert [incident.status for incident in engine.incidents()] == ["suppressed"]
    engine.process(merged(flow(np.ones(30), peer=muted), flow(2)))
    assert "open" in [incident.status for incident in engine.incidents()]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_flood_of_hits_hides_no_other_host_and_is_the_same_in_any_batches(restarts):
    peers = addresses("198.18", range(2000))
    callers = flow(np.linspace(0, 9, 2000), peers, "10.0.0.9", 22, 10**5)
    flows = merged(flow(np.linspace(0, 9, 2000), peer=peers), callers, flow(9.5, OTHER, peers[0]))
    whole, cut = watching(*peers, shards=1), watching(*peers, shards=1)
    expected, changes = whole.process(flows).changes, []
    for part in flows.iter_slices(700):
        changes += cut.process(part).changes
        cut = loaded(saved(cut), cut.detection) if restarts else cut
        cut.watch(listing(*peers))
    assert changes == expected and cut.incidents() == whole.incidents()
    assert {HOST, OTHER} <= {i.host for i in whole.incidents() if i.reasons[0].kind == "indicator"}


def test_the_narrowest_and_surest_valid_entry_wins_as_in_a_slow_search():
    rng = random.Random(2)

    def address():
        if rng.random() < 0.6:
            return f"{rng.choice([45, 46])}.{rng.randrange(4)}.{rng.randrange(4)}.{rng.randrange(4)}"
        return f"2a0{rng.randrange(2)}:{rng.randrange(3)}::{rng.randrange(3)}:0:0:{rng.randrange(3)}"

    entries = []
    for confidence in rng.sample(range(101), 90):
        text = address()
        length = rng.choice([32, 48, 64, 80, 127, 128] if ":" in text else [15, 16, 23, 24, 31, 32, 32, 32])
        entries.append((ip_network(f"{text}/{length}", strict=False), confidence, rng.randrange(1, 10)))
    lines = (f"{network},{confidence},{at(until).isoformat()}" for network, confidence, until in entries)
    peers, minutes = [address() for _ in range(1500)], [rng.randrange(10) for _ in range(1500)]
    flows, matching = flow(minutes, peer=peers).with_columns(outcome=pl.lit(ANSWERED)), Matching()
    matching.indicators, zeros = listing("ip,confidence,expires", *lines), np.zeros(1500, np.int64)
    marked = matching.marked(flows.select("id"), flows, Packer([]).pack(flows, zeros, zeros))

    def slowly(peer, minute):
        fitting = [
            (net.prefixlen, sure)
            for net, sure, until in entries
            if ip_address(peer) in net and minute < until
        ]
        return str(max(fitting)[1]) if fitting else ""

    expected = list(map(slowly, peers, minutes))
    assert marked[LISTING].str.split("\t").list.first().to_list() == expected
    assert len(set(expected)) > 30 and "" in expected


def test_each_indicator_that_joins_an_open_incident_reaches_the_feed():
    peers = [f"203.0.113.{last}" for last in (7, 8, 9)]
    changes = (
        watching(*peers).process(merged(*(flow([n, n + 3], peer=p) for n, p in enumerate(peers)))).changes
    )
    told = [{reason.peer for reason in change.incident.reasons} for change in changes if change.announce]
    assert told == [set(peers[:count]) for count in (1, 2, 3)]


def test_an_indicator_is_in_the_summary_although_another_reason_leads():
    watch = Watch()
    watch.engine.watch(listing(BAD))
    watch.run(70, sweep(61, count=20_000), flow(65))
    assert watch.only().reasons[0].kind == "sweep"
    assert watch.only().summary.endswith(f"; {BAD} is listed by partner")
