"""Which incidents the engine joins, and what it then says."""

import io

import numpy as np
import pytest

from detector.engine import LogEntry, Network, Router, Shard
from detector.incidents.stories.telling import stories_of
from detector.records.commands import StoryVerdict, Suppress, Undo, Verdict
from detector.records.story import founder_of
from tests.support.engine import (
    HOST,
    LEARNED,
    OTHER,
    Watch,
    calm,
    made,
    merged,
    port_scan,
    settings,
    spread,
    sweep,
)
from tests.support.stories import INFECTED, beacon, entry, worm

CONTROLLER, THIRD = "203.0.113.9", "10.0.0.3"


def told(*attacks, until=110):
    watch = Watch()
    watch.run(until, *attacks)
    return watch, stories_of(watch.incidents())


@pytest.fixture(scope="module")
def outbreak():
    return told(*worm(62), sweep(70, HOST, port=22), port_scan(72, OTHER))


def test_a_worm_is_one_story_and_other_attacks_stay_out(outbreak):
    watch, (story,) = outbreak
    assert (story.hosts, story.first_host) == (INFECTED, INFECTED[0])
    assert story.summary == "Began on 10.0.0.5 and spans 20 hosts, with sweeps on tcp/445"
    assert [(step.stage, step.host, step.others) for step in story.timeline] == [
        ("Discovery", INFECTED[0], 19)
    ]
    assert [edge.target for edge in story.graph] == [*INFECTED[1:7], "13 more hosts"]
    assert {incident.host for incident in watch.incidents() if not incident.story} == {HOST, OTHER}


def test_hints_from_hours_before_join_no_strangers():
    hosts = HOST, OTHER, THIRD
    hints = [entry(65 + n + k, host, f"10.9.{n}.{k + 1}") for n, host in enumerate(hosts) for k in range(2)]
    beacons = [beacon(200, host, f"203.0.{n}.9", 45) for n, host in enumerate(hosts)]
    watch, stories = told(*hints, *beacons, until=260)
    assert [[reason.kind for reason in each.reasons] for each in watch.incidents()] == [
        ["beacon", "lateral"]
    ] * 3
    assert not stories


def test_the_feed_has_the_id_within_ten_minutes_and_later_incidents_open_with_it(outbreak):
    watch, (story,) = outbreak
    feed = [change.incident for change in watch.changes if change.announce]
    assert {incident.story for incident in feed} == {None, story.id}
    assert {incident.host for incident in feed if incident.story} == set(INFECTED)
    # The second host begins in minute 63.5, and the eleventh in minute 77.
    assert {i.host for i in feed if i.revision == 1 and i.story} >= set(INFECTED[8:])
    assert len({(incident.id, incident.revision) for incident in feed}) == len(feed)


def test_a_story_of_the_last_minutes_is_not_lost_and_keeps_its_id_when_the_input_goes_on():
    watch, (early,) = told(*worm(61, INFECTED[:2], apart=1), until=64)
    assert not any(change.incident.story for change in watch.changes)
    watch.restart()
    watch.run(90, *worm(80, INFECTED[2:4]))
    (late,) = stories_of(watch.incidents())
    assert (late.id, late.hosts) == (early.id, INFECTED[:4])


def test_an_older_incident_that_has_no_part_in_a_worm_does_not_make_its_host_the_first():
    _, (story,) = told(beacon(61, INFECTED[2], CONTROLLER), *worm(125, INFECTED[:3]), until=135)
    assert "beacon" in [step.kind for step in story.timeline] and story.hosts == INFECTED[:3]


def test_a_stranger_that_entered_one_of_a_worms_later_hosts_stays_out():
    watch, (story,) = told(
        port_scan(62, HOST), entry(65, HOST, INFECTED[3]), *worm(63, INFECTED[:5]), until=85
    )
    assert len(watch.incidents()) == 6 and story.hosts == INFECTED[:5]


def test_an_incident_that_opened_in_the_wrong_story_moves_to_its_own():
    earlier = *worm(61, [HOST, OTHER], port=22), entry(65, HOST, INFECTED[2])
    watch, stories = told(*earlier, *worm(90, INFECTED[:4], apart=1), until=115)
    by_first = {story.first_host: story for story in stories}
    assert sorted(story.hosts for story in stories) == [[HOST, OTHER], INFECTED[:4]]
    ids = [change.incident.story for change in watch.changes if change.incident.host == INFECTED[2]]
    assert (ids[0], ids[-1]) == (by_first[HOST].id, by_first[INFECTED[0]].id)


def test_a_tied_hosts_next_incident_joins_and_its_long_past_one_does_not():
    own = [port_scan(61, INFECTED[1]), sweep(260, INFECTED[1], 22)]
    watch, (story,) = told(*own, *worm(160, INFECTED[:2]), until=275)
    assert {i.reasons[0].kind: i.story for i in watch.incidents()} == {"port_scan": None, "sweep": story.id}
    assert len(story.incidents) == 3


def test_hosts_that_call_one_rare_peer_are_joined_and_one_that_calls_another_is_not():
    calls = beacon(61, HOST, CONTROLLER), beacon(100, OTHER, CONTROLLER), beacon(62, THIRD, "192.0.2.77")
    watch, (story,) = told(*calls, until=200)
    assert len(watch.incidents()) == 3
    assert story.summary == f"Began on {HOST} and spans 2 hosts, with calls to {CONTROLLER}"


@pytest.mark.parametrize(
    ("reach", "joined"),
    [
        (entry(70, HOST, OTHER), True),
        (entry(70, HOST, OTHER, sent=100), False),
        (entry(145, HOST, OTHER), False),
        (entry(62, HOST, OTHER), False),
        (entry(70, "10.0.0.9", OTHER), False),
    ],
    ids=["shortly before", "only a probe", "afterwards", "too long before", "by a host without an incident"],
)
def test_a_host_is_joined_to_the_one_that_got_into_it(reach, joined):
    # The first host's incident opens only well after the entry.
    _, stories = told(beacon(61, HOST, CONTROLLER), reach, port_scan(128, OTHER), until=170)
    assert [story.hosts for story in stories] == [[HOST, OTHER]] * joined
    for story in stories:
        assert [step.kind for step in story.timeline if step.kind != "lateral"] == [
            "beacon",
            "port_scan",
            "reached",
        ]
        assert (HOST, OTHER, "tcp/3389") in [(edge.source, edge.target, edge.label) for edge in story.graph]


@pytest.mark.parametrize(("following", "joined"), [(1, False), (8, True)])
def test_a_host_that_enters_everyone_is_joined_only_if_many_then_begin(following, joined):
    patching = [entry(62 + n / 10, HOST, host, 5985) for n, host in enumerate(INFECTED)]
    attacks = [sweep(66, host, 1000 + n, count=150, minutes=1) for n, host in enumerate(INFECTED[:following])]
    watch, stories = told(*patching, *attacks, until=80)
    assert len(watch.incidents()) == following + 1
    assert [(story.first_host, len(story.hosts)) for story in stories] == [(HOST, following + 1)] * joined


def test_using_a_server_that_many_use_joins_nothing():
    server = "10.0.0.20"
    clients = [entry(61, host, server, 445) for host in INFECTED[:8]]
    watch, stories = told(*clients, port_scan(80, HOST), entry(81, HOST, server, 445), sweep(85, server, 22))
    assert {incident.host for incident in watch.incidents()} == {HOST, server} and not stories


@pytest.mark.parametrize(("peer", "joined"), [("198.18.0.3", False), ("192.0.2.50", True)])
def test_bursts_to_one_peer_are_joined_unless_it_is_popular(peer, joined):
    bursts = [
        made(f"b{host}", spread(70, 2, 3000), host, peer, 443, 500, 500) for host in (HOST, OTHER, THIRD)
    ]
    watch, stories = told(*bursts, until=85)
    assert len(watch.incidents()) == 3 and len(stories) == joined


@pytest.mark.parametrize(
    ("count", "apart", "port", "joined"),
    [(5, 0.2, 443, True), (2, 0.2, 443, False), (5, 5, 443, False), (5, 0.2, 22, False)],
    ids=["a flood", "only two", "one after another", "guessing"],
)
def test_the_outside_sources_of_one_flood_are_joined(count, apart, port, joined):
    hosts = [f"203.0.113.{number + 1}" for number in range(count)]
    bursts = [
        made(f"b{host}", spread(70 + apart * n, 2, 3000), host, "10.0.9.80", port, 500, 500)
        for n, host in enumerate(hosts)
    ]
    watch, stories = told(*bursts, until=105)
    assert sorted(incident.host for incident in watch.incidents()) == hosts
    assert [story.hosts for story in stories] == [hosts] * joined


def test_when_two_stories_merge_the_larger_keeps_its_id_and_the_other_leads_to_it():
    watch, stories = told(*worm(61, INFECTED[:2], port=22), *worm(65, INFECTED[2:6]), until=80)
    small, large = sorted(stories, key=lambda story: len(story.hosts))
    watch.run(100, sweep(81, INFECTED[5], 22, count=3000))
    (story,) = stories_of(watch.incidents())
    assert (story.id, story.first_host, len(story.hosts)) == (large.id, INFECTED[0], 6)
    assert founder_of(small.id) in story.incidents
    assert set({c.incident.id: c.incident.story for c in watch.changes if c.announce}.values()) == {large.id}


def test_a_suppressed_scanner_joins_nothing():
    watch = Watch()
    watch.tell(Suppress(id="scanner", host=INFECTED[0]))
    watch.run(90, *worm(61, INFECTED[:2]))
    assert len(watch.incidents()) == 2 and not stories_of(watch.incidents())


def test_one_verdict_answers_a_story_and_one_undo_takes_it_back():
    watch, (story,) = told(*worm(61, INFECTED[:5]), sweep(62, HOST, 22), until=72)
    verdicts = [
        Verdict(id="", verdict="expected", incident=i.id, host=i.host, reasons=i.reasons, opening=i.opening)
        for i in watch.incidents()
        if i.story
    ]
    watch.tell(StoryVerdict(id="all", verdict="expected", story=story.id, verdicts=verdicts))
    assert [incident.host for incident in watch.incidents("open")] == [HOST]
    watch.restart()
    watch.tell(Undo(id="undo", target="all"))
    assert len(watch.incidents("open")) == 6


def test_cuts_restarts_brevity_and_shards_apart_change_no_story():
    attacks = (
        *worm(62, INFECTED[:9]),
        beacon(61, HOST, CONTROLLER, 60),
        entry(70, HOST, OTHER),
        port_scan(90, OTHER),
    )
    flows = merged(calm(LEARNED, 135), *attacks)
    whole, cut, brief = Watch(), Watch(), Watch()
    brief.engine.be_brief()
    whole.changes, brief.changes = (watch.engine.process(flows).changes for watch in (whole, brief))
    for part in np.split(
        np.arange(flows.height), np.sort(np.random.default_rng(0).integers(flows.height, size=25))
    ):
        cut.changes += cut.engine.process(flows[part]).changes
        cut.incidents()  # a look changes nothing
        cut.restart()
    assert len(stories_of(whole.incidents())) == 2
    assert cut.changes == whole.changes and cut.incidents() == whole.incidents()
    assert stories_of(brief.incidents()) == stories_of(whole.incidents())

    detection, changes, summaries, ended = settings(), [], [], []
    shards, network = [Shard(detection, n) for n in range(detection.shards)], Network.of(detection)
    entries = Router(detection).route(merged(calm(0, LEARNED), flows)).log_entries()
    for number, logged in sorted(entries, key=lambda pair: pair[1].epoch):
        outcome = shards[number].process(LogEntry.decode(logged.encode()), network)
        changes += outcome.changes
        ended += [outcome.summary] if outcome.summary else []
        if len(ended) == len(shards):
            network, summaries, ended = network.advance(summaries), ended, []
            if network.epoch > 12:
                shards[0].saver(network)(file := io.BytesIO())
                shards[0], network = Shard.load(io.BytesIO(file.getvalue()), detection, 0)
    assert sorted(changes, key=lambda c: c.incident.id) == sorted(whole.changes, key=lambda c: c.incident.id)
