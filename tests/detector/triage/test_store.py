import time
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from detector.incidents.cases import Case, begin_again
from detector.records.commands import Rebase, Suppress, Undo, Verdict
from detector.records.incident import Asset, Count, SampleFlow
from detector.triage.items import AllCommands, Entry
from detector.triage.search import Search, validated
from detector.triage.store import COUNT_LIMIT, Store
from stream_features.errors import UserError
from tests.detector.triage.examples import NOON, incident, reason

DAY = timedelta(days=1)


def holding(*items):
    store = Store()
    for item in items:
        store.add(item)
    return store


def ids(store, **fields):
    return [found.id for found in store.search(validated(Search, fields)).incidents]


def verdict(id, word, minute, opening=1):
    return Verdict(
        id=id,
        at=NOON + timedelta(minutes=minute),
        verdict=word,
        incident="a1",
        host="10.0.0.5",
        opening=opening,
    )


def test_an_incident_shows_the_rules_that_bear_on_it():
    hosts = {"own": "10.0.0.0/24", "other": "10.0.1.0/24", "six": "fd00::/8", "undone": "10.0.0.5/32"}
    rules = [Suppress(id=id, host=host) for id, host in hosts.items()]
    rules += [Suppress(id="elsewhere", host="10.0.0.5", site="oslo"), Suppress(id="muting", port=22)]
    store = holding(*rules, Undo(id="u", target="undone"))
    assert {entry.command.id for entry in store.rules_for(incident())} == {"own"}
    muted = incident(status="suppressed", suppressed_by="muting")
    assert {entry.command.id for entry in store.rules_for(muted)} == {"own", "muting"}


def test_what_needs_an_answer_comes_first():
    order = [
        incident("critical", severity="critical", score=20),
        incident("strong", score=900),
        incident("weak", score=2),
        incident("taken", severity="critical", verdict="acknowledged"),
        incident("over", severity="critical", status="closed"),
        incident("scans", severity="low", reasons=[reason(kind="background_scan")]),
        incident("settled", severity="critical", status="closed", verdict="threat"),
        incident("muted", severity="critical", status="suppressed"),
    ]
    store = holding(*order[::2], *order[1::2])
    assert ids(store, status="all") == [each.id for each in order]
    assert store.open_counts() == {"critical": 2, "high": 0, "medium": 2, "low": 1}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "abc"),
        ({"q": "10.0.0.5"}, "ac"),  # as host or peer, and not 10.0.0.50
        ({"q": "10.0.0.0/24"}, "abc"),
        ({"q": "tcp/445"}, "abc"),
        ({"q": "TCP/44"}, ""),
        ({"q": "service discovery t1046"}, "abc"),
        ({"since": "2026-03-03 12:30"}, "c"),
        ({"q": "10.0.0.48/30"}, "b"),
        ({"q": "2001:DB8:0::1"}, "c"),
        ({"q": "2001:db8::/32"}, "c"),
        ({"q": "10.0.0.5 upload"}, "c"),
        ({"q": " BÜRO "}, "b"),
        ({"q": "%"}, ""),
        ({"q": "' OR 1=1 --"}, ""),
        ({"severity": "high"}, "b"),
        ({"status": "closed"}, "c"),
        ({"status": "suppressed"}, "d"),
        ({"status": "expected"}, "e"),
        ({"status": "all"}, "abcde"),
        ({"since": "2026-03-03"}, "bc"),
        ({"until": "2026-03-03"}, "ab"),  # to the end of that day
        ({"since": "2026-03-03T13:30+01:00"}, "c"),
        ({"since": "1h"}, ""),
        ({"since": "9999w"}, "abc"),
    ],
)
def test_a_search_finds_what_matches_and_nothing_else(fields, expected):
    peers, upload = [Count(name="10.0.0.5", flows=1)], [reason(kind="upload")]
    store = holding(
        incident("a", "10.0.0.5"),
        incident("b", "10.0.0.50", NOON + DAY, severity="critical", asset=Asset(name="Büro-7")),
        incident("c", "2001:db8::1", NOON + 2 * DAY, status="closed", top_peers=peers, reasons=upload),
        incident("d", "10.0.0.5", status="suppressed"),
        incident("e", "10.0.0.5", verdict="expected"),
    )
    assert "".join(sorted(ids(store, **fields))) == expected


def test_pages_neither_repeat_nor_skip_incidents_of_equal_rank():
    store = holding(*(incident(f"i{n}") for n in range(COUNT_LIMIT + 100)))
    pages = [store.search(Search(limit=50, offset=offset)) for offset in range(0, COUNT_LIMIT + 100, 50)]
    assert len({found.id for page in pages for found in page.incidents}) == COUNT_LIMIT + 100
    assert pages[0].more and not pages[-1].more and pages[-1].total == COUNT_LIMIT + 100


def test_a_source_that_repeats_itself_does_not_bring_back_an_old_state():
    early, late = incident(), incident(at=NOON + DAY, flows=7)
    closed = incident(at=NOON + DAY, revision=2, status="closed")
    assert holding(early, late, early).incident("a1") == late
    assert holding(early, late, closed, early, late).incident("a1") == closed


def test_the_same_address_at_another_site_is_another_host():
    store = holding(incident("a"), incident("b", at=NOON - DAY), incident("c", site="oslo"))
    assert [other.id for other in store.of_same_host(store.incident("a"))] == ["b"]


def test_a_verdict_holds_for_an_incident_that_the_engine_has_forgotten():
    store = holding(incident(), verdict("v1", "acknowledged", 1), verdict("v2", "threat", 2), incident())
    assert ids(store, status="threat") == ["a1"]
    store.add(Undo(id="u2", target="v2"))
    assert store.incident("a1").verdict == "acknowledged"
    store.add(Undo(id="u1", target="v1"))
    assert store.incident("a1").verdict is None


@pytest.mark.parametrize("opening", [1, None])  # the first release named no opening
@pytest.mark.parametrize("word", ["expected", "acknowledged"])
def test_a_reopened_incident_is_not_hidden_or_sunk_by_an_old_verdict(word, opening):
    again = replace(begin_again(Case(incident(), 0), muted=False), revision=3, opening=2)
    items = [incident(), verdict("v", word, 1, opening), again]
    for order in permutations(items):
        assert [found.verdict for found in holding(*order).every_match(Search())] == [None]


def test_verdicts_stand_in_the_engines_order_whatever_their_clocks_said():
    first, second = verdict("first", "expected", 9), verdict("second", "threat", 1)
    store = holding(incident(), Entry(second, "sent"), first, second, verdict("seen", "acknowledged", 20))
    assert store.incident("a1").verdict == "threat"
    assert [entry.state for entry in store.audit()] == ["accepted", "overruled", "accepted"]


def test_the_trail_tells_waiting_expired_and_undone_rules_apart():
    rules = [Suppress(id=f"s{n}", port=n, at=NOON + n * DAY) for n in range(4)]
    rules[2].expires = NOON
    undo = Undo(id="u", target="s3", at=NOON + 9 * DAY)
    store = holding(Entry(rules[0], "sent"), *rules[1:], Entry(rules[1], "sent"), undo)
    assert [entry.state for entry in store.audit()] == ["accepted", "undone", "expired", "accepted", "sent"]
    assert [entry.command.id for entry in store.suppressions()] == ["s1", "s0"]
    assert store.entry("u").target == rules[3]


def test_the_trail_does_not_keep_an_imported_reference():
    assert holding(Rebase(id="r", action="import", exported=b"large")).entry("r").command.exported == b""


def test_retention_drops_the_old_and_spares_the_open():
    store = holding(
        incident("old", at=NOON - 40 * DAY, status="closed"),
        incident("old-open", at=NOON - 50 * DAY),
        incident("recent", at=NOON - DAY, status="closed"),
        incident("newest", status="closed"),
    )
    store.prune(days=30, most=10)
    assert sorted(ids(store)) == ["newest", "old-open", "recent"]
    store.prune(days=30, most=2)
    assert sorted(ids(store)) == ["newest", "old-open"]
    assert store._value("SELECT count(*) FROM records") == 2


def test_one_incident_from_the_future_does_not_empty_the_store():
    now = datetime.now(UTC)
    store = holding(incident("a", at=now, status="closed"), incident("b", at=now + 300 * DAY))
    store.prune(days=30, most=10)
    assert store.count() == 2


def test_what_a_source_no_longer_holds_is_not_in_force():
    rules = [Suppress(id=f"s{n}", port=n) for n in range(2)]
    store = holding(incident(), *rules, verdict("v", "expected", 1))
    asked_at = time.time()
    store.add(Entry(Suppress(id="since", port=9), "sent"))
    store.add(AllCommands({"s1"}, asked_at))
    assert {entry.command.id for entry in store.suppressions()} == {"s1", "since"}
    assert ids(store) == ["a1"] and store.entry("v").state == "lost"
    store.add(rules[0])
    assert store.entry("s0").state == "accepted"


@given(st.data(), st.sampled_from([4, 6]))
def test_a_network_finds_the_peers_in_it_and_no_others(data, version):
    peer = data.draw(st.ip_addresses(v=version))
    near = type(peer)(int(peer) ^ data.draw(st.integers(0, 4095)) << data.draw(st.integers(0, 20)))
    network = ip_network((near, peer.max_prefixlen - data.draw(st.integers(0, 32))), strict=False)
    other_family = "2001:db8::1" if version == 4 else "10.0.0.5"
    store = holding(
        incident(host=other_family, top_peers=[], samples=[SampleFlow(id="", ts=NOON, peer=str(peer))])
    )
    assert bool(ids(store, q=str(network))) == (peer in network)


@pytest.mark.parametrize("text", ["yesterday", "2026", "2026-13-01", "02/03/2026", "5y"])
def test_a_time_that_cannot_be_read_is_answered_with_examples(text):
    with pytest.raises(UserError, match=f"since: '{text}' is not a time. Write 2026-03-02"):
        validated(Search, {"since": text})
