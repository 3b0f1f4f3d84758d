import re
from functools import cache

import numpy as np
import polars as pl
import pytest

from benchmarks.controllers import CONTROLLERS, HARMLESS, HOUR, Caller, own_peers
from detector.engine import Engine
from detector.records.commands import Suppress, Verdict
from detector.records.times import to_micros
from stream_features.flows import INTERIM, SECOND
from tests.support.engine import at, loaded, made, merged, saved, settings
from tests.support.links import DESKS, as_logged, calls, named, office

HOST, PEER = DESKS[0], own_peers(0)[0]
CALLERS = {name: caller for name, caller in (CONTROLLERS | HARMLESS).items() if name != "every hour"}
SHELL = CONTROLLERS["a shell on tcp/4444 for 10 h"]._replace(duration=4 * HOUR)


def watched(flows, **changes):
    engine = Engine(settings(**changes))
    engine.process(flows)
    return engine


@cache
def zoo():
    """Every program begins in hour 6, each on desks of its own where it is a controller."""
    free, laid = [f"10.1.0.{number}" for number in range(1, 60)], []
    known = calls(Caller(3600, hosts=len(free)), 50, 0, 6, free)
    for number, (name, caller) in enumerate(CALLERS.items()):
        hosts = [free.pop() for _ in range(caller.hosts)] if name in CONTROLLERS else DESKS[number - 18 :]
        laid.append(calls(caller, number, 6, 1 if caller.every < 5 else 11, hosts))
    return watched(as_logged(office(17), known, *laid))


@pytest.mark.parametrize(("number", "name"), list(enumerate(CALLERS)))
def test_controllers_are_named_and_harmless_programs_are_not(number, name):
    reasons = [reason for (_, peer), reason in named(zoo().incidents()).items() if peer in own_peers(number)]
    if name in HARMLESS:
        assert not reasons
    else:
        assert len(reasons) == CALLERS[name].hosts * CALLERS[name].addresses
        assert {reason.kind for reason in reasons} == {"long_session" if "shell" in name else "beacon"}


@pytest.mark.parametrize("way", ["bytes_sent", "bytes_received"])
def test_a_video_or_a_backup_in_steady_pieces_is_no_beacon(way):
    pieces = calls(Caller(5, 0.1), 0, 2, 2).with_columns(pl.lit(4_000_000, pl.Int64).alias(way))
    incidents = watched(merged(office(4.5), pieces)).incidents()
    assert "beacon" not in {reason.kind for incident in incidents for reason in incident.reasons}


@pytest.mark.parametrize(("every", "received"), [(10, 160_000), (6, 50_000), (6, 2_000_000)])
def test_a_radio_or_a_webinar_raises_nothing(every, received):
    assert not watched(merged(office(6), calls(Caller(every, 0.05, received=received), 0, 2, 4))).incidents()


def test_a_megabyte_every_ten_minutes_is_too_little_for_a_sum_but_is_a_beacon():
    theft = calls(Caller(600, 0.05, sent=1_500_000), 0, 12, 20)
    assert named(watched(merged(office(32), theft)).incidents()).keys() == {(HOST, PEER)}


@pytest.mark.parametrize("answer", ["expected", "suppress"])
def test_an_answer_for_one_port_hides_no_calls_on_another(answer):
    poller, implant = calls(Caller(), 0, 2, 10), calls(Caller(90, ports=(4444,)), 0, 5, 7)
    flows = merged(office(12), poller, implant)
    engine = watched(flows.head(cut := flows["start"].search_sorted(implant["start"][0])))
    (known,) = engine.incidents()
    engine.apply(
        Suppress(id="a", host=HOST, port=443)
        if answer == "suppress"
        else Verdict(id="a", incident=known.id, host=HOST, verdict=answer, reasons=known.reasons)
    )
    engine.process(flows.slice(cut))
    ((reason,),) = [incident.reasons for incident in engine.incidents() if incident.status == "open"]
    assert reason.text.startswith(f"has called {PEER} on tcp/4444 about every") and " for 7 h;" in reason.text
    assert {row.port: row.flows for row in engine.hunt() if row.peer == PEER} == {
        443: poller.height,
        4444: implant.height,
    }


def test_a_link_on_several_ports_says_so():
    (incident,) = watched(merged(office(4), calls(Caller(ports=(443, 8080, 7676)), 0, 2, 2))).incidents()
    assert " and other ports about every " in incident.summary


def test_a_lone_host_that_calls_home_from_the_start_is_still_learned():
    engine = watched(calls(Caller(20, 0.1, ports=(6667,)), 0, 0, 6))
    assert engine.incidents()[0].reasons[0].kind == "beacon" and not engine.learning


def test_the_hunt_ranks_every_raised_link_above_all_others():
    raised, rows = named(zoo().incidents()), list(zoo().hunt())
    assert {(row.host, row.peer) for row in rows[: len(raised)]} == raised.keys()
    assert [row.score for row in rows] == sorted((row.score for row in rows), reverse=True)
    assert list(zoo().hunt(3)) == rows[:3] and len(rows) > len(raised)


def test_a_new_beacon_is_explained_within_an_hour():
    beacon = calls(Caller(33, 0.1), 0, 2, 0.95)
    (incident,) = watched(merged(office(3), beacon)).incidents()
    (reason,) = incident.reasons
    assert incident.summary.startswith(f"{HOST} has called {PEER} on tcp/443 about every 33 s for 5")
    assert incident.summary.endswith(" min; no other host uses that network, and it is new today")
    assert at(2 * 60 + 38) < incident.opened_at < at(2 * 60 + 50)
    assert (reason.chart.start, reason.chart.values) == (at(60), [0, reason.flows])
    assert [technique.id for technique in incident.techniques] == ["T1071.001"]
    assert incident.samples and {sample.id for sample in incident.samples} <= set(beacon["id"])


@pytest.mark.parametrize(("sensitivity", "hours"), [(1, 2.3), (2, 1.15)])
def test_a_beacon_from_before_learning_takes_hours(sensitivity, hours):
    flows = merged(office(3), calls(Caller(33), 0, 0, 3))
    (incident,) = watched(flows, sensitivity=sensitivity).incidents()
    assert at(60 * hours - 12) < incident.opened_at < at(60 * hours + 12)
    assert "new" not in incident.summary


def test_sizes_that_the_sensor_does_not_count_are_not_taken_for_steady():
    flows = merged(office(5), calls(Caller(33), 0, 0, 5))
    uncounted = flows.with_columns(
        pl.lit(None, pl.Int64).alias(way) for way in ("bytes_sent", "bytes_received")
    )
    (counted,), (unknown,) = (watched(each).incidents() for each in (flows, uncounted))
    assert (unknown.opened_at - at(0)) / (counted.opened_at - at(0)) == pytest.approx(2**0.75, rel=0.1)
    assert "sizes" not in unknown.summary


def test_a_new_link_and_a_first_rdp_flow_are_worse_than_either():
    link, rdp = calls(Caller(), 0, 2, 0.6), made("rdp", [240], HOST, "10.3.0.1", 3389, 40_000, 80_000)
    assert not watched(merged(office(5), link)).incidents()
    assert not watched(merged(office(5), rdp)).incidents()
    (incident,) = watched(merged(office(5), link, rdp)).incidents()
    assert {reason.kind for reason in incident.reasons} == {"beacon", "lateral"}


def test_a_network_that_others_use_is_not_suspect_in_whichever_shard_they_are():
    visits = calls(Caller(1e9, hosts=8), 0, 0.1, 1, DESKS[1:])
    engine = watched(merged(office(5), visits, calls(Caller(), 0, 2, 3)))
    assert not engine.incidents()
    (row,) = (row for row in engine.hunt() if row.peer == PEER)
    assert "; 8 other hosts use that network" in row.why


@pytest.mark.parametrize(("word", "is_raised"), [("threat", True), ("acknowledged", False)])
def test_a_controllers_victims_do_not_vouch_for_it_once_it_is_called_a_threat(word, is_raised):
    flows = merged(office(10), calls(Caller(), 0, 2, 8), calls(Caller(hosts=20), 0, 5, 5, DESKS[1:]))
    engine = watched(flows.head(cut := flows["start"].search_sorted(flows["start"][0] + 4 * HOUR * SECOND)))
    (first,) = engine.incidents()
    engine.apply(Verdict(id="v", incident=first.id, host=HOST, verdict=word, reasons=first.reasons))
    engine = loaded(saved(engine))
    engine.process(flows.slice(cut))
    others = [incident for incident in engine.incidents() if incident.host != HOST]
    assert len(others) == 20 * is_raised
    assert all("; an analyst has called it a threat" in incident.summary for incident in others)


def test_an_incident_stays_true_when_its_peer_becomes_common_and_closes_no_later_for_it():
    spreading = calls(Caller(hosts=20), 0, 5, 5, DESKS[1:])
    engine = watched(merged(office(10), calls(Caller(), 0, 2, 8), spreading))
    (incident,) = engine.incidents()
    assert re.search("; (19|20) other hosts use that network", incident.summary)
    assert incident.last_seen > at(9 * 60)
    hours = np.arange(10, 4 * 24 + 8, 0.25)
    engine.process(made("on", hours * 60, HOST, PEER, 443))
    assert [each.status for each in engine.incidents()] == ["closed"]


def test_a_beacons_incident_ends_with_its_last_call():
    beacon = calls(Caller(), 0, 2, 20.4)
    (incident,) = watched(merged(office(22.4), beacon)).incidents()
    assert incident.flows == beacon.height and to_micros(incident.last_seen) >= beacon["start"].max()


def test_a_poller_that_moves_to_another_address_is_not_new():
    before, after = calls(Caller(600), 0, 0, 6), calls(Caller(600), 1, 6, 6, [HOST])
    assert not watched(merged(office(12), before, after)).incidents()
    assert watched(merged(office(12), after)).incidents()


def test_a_session_in_the_last_line_is_raised_as_it_would_be_later():
    flows = as_logged(office(7), calls(SHELL, 0, 2, 4))
    cut = flows["peer"].index_of(PEER) + 1
    engine = watched(flows[:cut])
    state = saved(engine)
    (early,) = engine.incidents()
    assert early.summary.startswith(f"{HOST} has held a session open to {PEER} on tcp/4444 for 4 h; ")
    assert sum(early.reasons[0].chart.values) == 240 and early.samples[0].peer == PEER
    assert saved(engine) == state
    (told,) = (change.incident for change in engine.process(flows[cut:]).changes if change.announce)
    assert (told.id, told.summary) == (early.id, early.summary)


def test_a_session_that_is_logged_in_parts_is_one_session():
    parts = calls(SHELL._replace(every=1800, jitter=0, duration=1800), 0, 2, 4)
    (reason,) = named(watched(as_logged(office(7), parts)).incidents()).values()
    assert reason.kind == "long_session" and " for 4 h; " in reason.text


def test_running_totals_raise_a_session_while_it_is_still_open():
    minutes = pl.DataFrame({"minute": range(10, 241, 10)})
    totals = calls(SHELL, 0, 2, 4).join(minutes, how="cross")
    totals = totals.with_columns(
        duration=pl.col("minute") * 60 * SECOND,
        bytes_sent=pl.col("minute") * 1000,
        src_port=pl.lit(50_000, pl.UInt16),
        extent=pl.lit(INTERIM, pl.UInt8),
    )
    engine = watched(as_logged(office(7), totals.drop("minute")))
    (incident,), (row,) = engine.incidents(), engine.hunt(1)
    assert incident.reasons[0].kind == "long_session" and incident.opened_at < at(5 * 60)
    assert (row.flows, row.bytes_sent) == (1, 240_000)


@pytest.mark.parametrize("hours", [0.5, 720, -720])
def test_one_wrong_time_does_not_stop_a_link(hours):
    beacon = calls(Caller(), 0, 2, 1)
    flows = merged(office(3), beacon)
    wrong = pl.col("start") + (pl.col("id") == beacon["id"][8]).cast(pl.Int64) * round(hours * HOUR * SECOND)
    (incident,) = watched(flows.with_columns(wrong)).incidents()
    assert incident.first_seen == at(120) and incident.last_seen <= at(180)


@pytest.mark.parametrize(
    ("answer", "left"),
    [("this host", {1}), ("every host", set()), ("rule", set()), ("rule for regular", {1})],
)
def test_one_answer_silences_a_poller_for_good(answer, left):
    pollers = calls(Caller(), 0, 2, 30), calls(Caller(), 0, 4, 4, DESKS[1:])
    flows = merged(office(32), *pollers)
    cut = flows["start"].search_sorted(pollers[0]["start"][70])
    engine = watched(flows[:cut])
    (incident,) = engine.incidents()
    verdict = {"id": "a", "verdict": "expected", "incident": incident.id, "host": HOST}
    engine.apply(
        {
            "this host": Verdict(**verdict, reasons=incident.reasons),
            "every host": Verdict(**verdict, reasons=incident.reasons, scope="every_host"),
            "rule": Suppress(id="a", peer=PEER),
            "rule for regular": Suppress(id="a", host=HOST, reason="regular"),
        }[answer]
    )
    raised = {c.incident.host for c in engine.process(flows[cut:]).changes if c.incident.status == "open"}
    assert raised == {DESKS[number] for number in left}


def test_cuts_restarts_and_shards_change_nothing():
    laid = [calls(caller, n, 1, 4) for n, caller in enumerate([Caller(), Caller(addresses=3), SHELL])]
    flows = as_logged(office(6), *laid)
    whole = Engine(settings())
    changes, again, engine = whole.process(flows).changes, [], Engine(settings())
    for part in flows.iter_slices(157):
        again += engine.process(part).changes
        engine = loaded(saved(engine))
    assert len(named(whole.incidents())) == 5
    assert again == changes and list(engine.hunt()) == list(whole.hunt())
    alone = {(row.host, row.peer): row for row in watched(flows, shards=1).hunt(5)}
    assert alone == {(row.host, row.peer): row for row in whole.hunt(5)}
