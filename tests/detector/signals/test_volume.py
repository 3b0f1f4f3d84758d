import numpy as np
import polars as pl
import pytest

from detector.config.detection import SuppressionRule
from detector.engine import Engine
from detector.records.commands import Verdict
from tests.support.engine import (
    HOST,
    OTHER,
    STORE,
    Watch,
    addresses,
    calm,
    made,
    merged,
    settings,
    spread,
    sweep,
)

MB, GB, HOUR, DAY = 10**6, 10**9, 60, 24 * 60
FILES, OUTSIDER = "10.1.0.1", "198.51.100.99"


def pieces(minute, minutes, total, host=HOST, peer=STORE, piece=4 * MB, received=5000):
    times = np.linspace(minute, minute + minutes, total // piece)
    peers = peer if isinstance(peer, str) else np.resize(peer, len(times))
    return made(f"up{minute}{host}", times, host, peers, 443, piece, received)


def pull(minute, total, host=HOST, peer=FILES):
    return made(f"pull{minute}{host}", minute + np.arange(20), host, peer, 445, 50_000, total // 20)


def is_volume(reason):
    return reason.view == "sum" and reason.kind != "lateral"


def sums(watch, status=None):
    incidents = watch.incidents(status)
    return [(one.host, reason) for one in incidents for reason in one.reasons if is_volume(reason)]


def test_seven_gigabytes_in_small_pieces_are_one_upload_with_its_total_and_chart():
    watch = Watch()
    watch.run(6 * HOUR + 10, pieces(2 * HOUR, 4 * HOUR, 7 * GB))
    incident = watch.only("open")
    ((_, reason),) = sums(watch)
    assert (reason.kind, reason.peer, reason.port, reason.flows) == ("upload", STORE, 443, 1750)
    assert reason.text.startswith(
        f"sent about 7 GB to {STORE} on tcp/443 in 4 h; it usually sends next to nothing"
    )
    assert reason.chart.values[:6] == pytest.approx([0, 0, *[1.75 * GB] * 4], abs=10 * MB)
    assert (incident.opened_at - incident.first_seen).seconds < 600
    assert incident.samples and incident.techniques[0].id == "T1048"


def test_ordinary_use_after_a_pull_neither_holds_its_incident_open_nor_reopens_it():
    watch = Watch()
    watch.run(5 * HOUR, pull(70, 200 * GB), *(pull(minute, 100 * MB) for minute in range(100, 280, 30)))
    assert watch.story(watch.only()) == ["open", "closed"]


@pytest.mark.parametrize(
    ("flows", "kind"),
    [
        pytest.param(pieces(70, 8 * HOUR, 400 * MB), "upload", id="slow"),
        pytest.param(pieces(70, 8 * HOUR, 400 * MB, piece=40_000), "upload", id="in tiny pieces"),
        pytest.param(
            pieces(70, 50, 500 * MB, peer=[f"198.51.{n}.1" for n in range(9)]), "upload", id="spread"
        ),
        pytest.param(pull(70, 200 * GB), "download", id="from a file server"),
        pytest.param(
            pull(70, 200 * GB).with_columns(bytes_sent="bytes_received"), "download", id="and written back"
        ),
        pytest.param(pull(70, 3 * GB, host=OUTSIDER), "download", id="by an outsider"),
        pytest.param(pieces(70, 5, 200 * MB), None, id="small"),
        pytest.param(pieces(70, 50, 2 * GB, received=3 * MB), None, id="a call"),
        pytest.param(pieces(70, 50, 2 * GB, peer=FILES), None, id="a backup at home"),
        pytest.param(pull(70, 200 * GB, peer=STORE), None, id="from the Internet"),
        pytest.param(pull(70, 5 * GB), None, id="a new laptop's files"),
        pytest.param(pieces(0, 9 * HOUR, 9 * GB), None, id="there from the start"),
    ],
)
def test_what_is_raised_and_what_is_not(flows, kind):
    engine = Engine(settings())
    engine.process(merged(calm(0, 10 * HOUR, each_minute=0.5), flows))
    found = [reason.kind for one in engine.incidents() for reason in one.reasons if is_volume(reason)]
    assert found == [kind] * bool(kind)


def test_large_flows_are_told_once_by_whichever_signal_finds_them():
    engine = Engine(settings())
    usual = pieces(0, 30, 2 * GB, piece=GB // 5)
    elsewhere = (pieces(100, 20, 20 * GB, host, "192.0.2.1", GB // 5) for host in (HOST, OTHER))
    engine.process(merged(calm(0, 3 * HOUR), usual, *elsewhere))
    views = {one.host: {r.view for r in one.reasons if r.kind == "upload"} for one in engine.incidents()}
    assert views[HOST] == {"sum"}
    assert "sum" not in views[OTHER]


@pytest.mark.parametrize("wait", [1, 11, 31])
@pytest.mark.parametrize(("total", "raised"), [(GB, False), (200 * GB, True)])
def test_far_more_of_an_expected_upload_is_raised_however_soon_it_follows(wait, total, raised):
    watch = Watch()
    watch.run(75, pieces(70, 1, GB, piece=GB // 5))
    first = watch.only()
    watch.tell(Verdict(id="v", verdict="expected", incident=first.id, host=HOST, reasons=first.reasons))
    watch.run(90 + wait, pieces(75 + wait, 5, total, piece=GB // 5))
    told = [reason.amount for _, reason in sums(watch, "open")]
    assert told == [pytest.approx(201 * GB, rel=0.01)] * raised and len(watch.incidents("open")) == raised


@pytest.mark.parametrize(
    ("total", "peer", "raised"), [(GB, STORE, False), (8 * GB, STORE, True), (GB, "192.0.2.1", True)]
)
def test_an_expected_sum_holds_when_the_same_bytes_come_in_larger_flows(total, peer, raised):
    watch = Watch()
    watch.run(100, pieces(70, 20, GB))
    first = watch.only()
    assert [reason.view for reason in first.reasons] == ["sum"]
    watch.tell(Verdict(id="v", verdict="expected", incident=first.id, host=HOST, reasons=first.reasons))
    watch.run(260, pieces(250, 1, total, peer=peer, piece=total // 2))
    assert len(watch.incidents("open")) == raised


def test_after_expected_a_larger_upload_never_scores_less():
    scores = []
    for total in (8 * GB, 200 * GB):
        watch = Watch()
        watch.run(75, pieces(70, 1, GB, piece=GB // 4))
        first = watch.only()
        watch.tell(Verdict(id="v", verdict="expected", incident=first.id, host=HOST, reasons=first.reasons))
        watch.run(260, pieces(250, 1, total, piece=total // 4))
        scores.append(watch.only("open").score)
    assert scores[1] > scores[0] > 8


def test_an_upload_of_usual_flows_is_told_although_its_host_has_an_incident():
    engine = Engine(settings())
    usual, more = pieces(0, 30, 2 * GB, piece=GB // 5), pieces(100, 3, 20 * GB, HOST, "192.0.2.1", GB // 5)
    engine.process(merged(calm(0, 115), usual, sweep(95), more))
    (incident,) = engine.incidents()
    assert {reason.kind for reason in incident.reasons if reason.major} >= {"sweep", "upload"}


def test_expected_port_scans_of_two_servers_excuse_no_third_and_no_web_site():
    def scan(minute, peer):
        return made(f"scan{peer}", spread(minute, 1, 1000), HOST, peer, np.arange(1, 1001))

    watch = Watch()
    browsing = made("web", spread(70, 3, 40), HOST, addresses("93.184", np.arange(40) * 99), 443, 900, 9000)
    watch.run(80, scan(70, "10.7.0.60"), scan(72, "10.7.0.61"), browsing)
    first = watch.only()
    assert first.reasons[0].peer_ranges == ["10.7.0.60", "10.7.0.61"]
    watch.tell(Verdict(id="v", verdict="expected", incident=first.id, host=HOST, reasons=first.reasons))
    watch.run(130, scan(120, "10.7.0.61"))
    assert not watch.incidents("open")
    watch.run(160, scan(150, "10.7.0.99"))
    assert watch.only("open").reasons[0].peer == "10.7.0.99"


def test_a_session_of_weeks_is_not_charged_to_the_hour_in_which_it_is_logged():
    watch = Watch()
    watch.run(100, pull(70, 40 * GB).with_columns(duration=pl.lit(14 * DAY * 60 * 10**6)))
    assert not sums(watch)


def test_a_store_that_others_use_has_a_higher_limit_but_has_one():
    watch = Watch()
    watch.run(4 * HOUR, *(pieces(70, 10, 20 * MB, host) for host in addresses("10.0", range(5, 8))))
    watch.run(6 * HOUR, pieces(4 * HOUR, 90, GB), pieces(4 * HOUR, 90, 7 * GB, OTHER))
    assert [host for host, _ in sums(watch)] == [OTHER]


def test_infected_hosts_do_not_make_their_drop_a_common_store():
    watch = Watch()
    watch.run(4 * HOUR, *(pieces(70, 30, 500 * MB, host) for host in addresses("10.0", range(5, 9))))
    watch.run(5 * HOUR, pieces(4 * HOUR, 30, 500 * MB))
    assert HOST in dict(sums(watch))


@pytest.mark.parametrize(
    ("later", "total", "verdict", "openings"),
    [(DAY + 20, 1, None, 1), (DAY + 3 * HOUR, 1, None, 2), (DAY, 10, None, 2), (DAY, 1, "threat", 2)],
)
def test_a_nightly_job_is_raised_once_unless_it_moves_grows_or_is_a_threat(later, total, verdict, openings):
    watch = Watch()
    watch.run(200, pull(70, 100 * GB))
    incident = watch.only()
    if verdict:
        watch.tell(
            Verdict(id="v", verdict=verdict, incident=incident.id, host=HOST, reasons=incident.reasons)
        )
    watch.engine.process(calm(200, later, each_minute=0.05))
    watch.minute = later
    watch.run(later + 100, pull(70 + later, total * 100 * GB))
    assert watch.only().opening == openings


def test_a_nightly_pull_that_begins_after_the_first_week_is_not_learned():
    watch, day = Watch(), 24 * 60
    for night in (8 * day, 9 * day):
        watch.engine.process(calm(watch.minute, night, each_minute=0.02))
        watch.minute = night
        watch.run(night + 200, pull(night + 70, 100 * GB))
    assert watch.only().opening == 2


def test_a_rule_for_one_store_mutes_its_addresses_and_no_other_upload():
    watch = Watch(suppress=[SuppressionRule(peer="198.51.100.0/24", reason="upload")])
    backup = pieces(70, 50, 2 * GB, peer=[f"198.51.100.{n}" for n in range(1, 20)])
    watch.run(130, backup)
    assert sums(watch, "suppressed") and not sums(watch, "open")
    watch.run(200, pieces(140, 50, 500 * MB, peer="192.0.2.1"))
    assert sums(watch, "open")[0][1].peer == "192.0.2.1"


def test_results_and_state_are_the_same_across_cuts_and_restarts():
    attacks = pieces(70, 90, GB, piece=50_000), pull(80, 200 * GB, OTHER), pull(90, 5 * GB, OUTSIDER)
    flows = merged(calm(60, 4 * HOUR), *attacks)
    whole, cut = Watch(), Watch()
    whole.changes = whole.engine.process(flows).changes
    for part in flows.iter_slices(3001):
        cut.changes += cut.engine.process(part).changes
        cut.incidents()
        cut.restart()
    assert len(sums(whole)) == 3
    assert cut.changes == whole.changes
    assert cut.incidents() == whole.incidents()


def test_a_crowd_of_outsiders_takes_no_room_from_a_home_host():
    watch = Watch(shards=3)
    crowd = made(
        "crowd", np.linspace(70, 130, 30_000), addresses("198.18", range(30_000)), FILES, 443, 500, MB
    )
    watch.run(140, crowd, pieces(72, 55, 300 * MB))
    assert [host for host, _ in sums(watch)] == [HOST]
