import numpy as np
import polars as pl
import pytest

from detector.config.detection import SuppressionRule
from detector.engine import Engine
from detector.records.commands import Verdict
from tests.support.engine import HOST, OTHER, Watch, addresses, at, calm, made, merged, saved, settings, sweep

HOUR, DAY = 60, 24 * 60
DESKS, SERVERS = addresses("10.0", range(24)), addresses("10.1", range(6))
DIRECTORY, PRINTER = SERVERS[0], "10.2.0.1"


def entering(minute, minutes, peers, host=HOST, port=445, received=80_000):
    times = np.linspace(minute, minute + minutes, len(peers))
    return made(f"enter{minute}{host}:{port}", times, host, peers, port, 40_000 if received else 60, received)


def strangers(count, first=0):
    return addresses("10.3", range(first, first + count))


def logons(minute, hosts=DESKS):
    return merged(*(entering(minute + place / 2, 1, SERVERS, host) for place, host in enumerate(hosts)))


def found(*flows, hours=4):
    """The reasons by host, in an office whose desks all use its servers."""
    engine = Engine(settings())
    engine.process(merged(calm(0, hours * HOUR, each_minute=2 / hours), logons(5), *flows))
    return {incident.host: incident.reasons for incident in engine.incidents()}


@pytest.mark.parametrize(
    ("port", "technique"), [(445, "T1021.002"), (3389, "T1021.001"), (5985, "T1021.006")]
)
def test_first_flows_to_four_workstations_in_an_hour_are_raised_at_the_fourth(port, technique):
    watch = Watch()
    watch.run(140, entering(72, 59, DESKS[5:9], port=port))
    incident = watch.only("open")
    assert incident.summary.startswith(
        f"{HOST} connected for the first time to 4 hosts on tcp/{port} in 59 min"
    )
    assert sorted(incident.reasons[0].peer_ranges) == DESKS[5:9]
    assert [hint.id for hint in incident.techniques] == [technique]


def test_54_hosts_over_three_hours_are_counted_to_the_end():
    (reason,) = found(entering(70, 3 * HOUR, strangers(54)), hours=5)[HOST]
    assert (reason.kind, reason.amount, sum(reason.chart.values)) == ("lateral", 54, 54)
    assert "and to 54 in 3 h" in reason.text
    assert reason.peer_ranges == ["10.3.0.0/24"]


@pytest.mark.parametrize(
    "flows",
    [
        pytest.param([entering(70, 50, strangers(3))], id="three peers"),
        pytest.param([entering(70, 50, strangers(2) * 20)], id="the same two again"),
        pytest.param([entering(70, 50, strangers(40), port=443)], id="another port"),
        pytest.param([entering(70, 50, strangers(15), port=1433, received=0)], id="a few dead peers"),
        pytest.param([entering(70, 50, strangers(30), port=7680, received=0)], id="sharing updates"),
        pytest.param(
            [entering(n, 50, strangers(40), port=10050, received=r) for n, r in ((10, 900), (130, 0))],
            id="monitoring in an outage",
        ),
        pytest.param([entering(70, 50, strangers(9)).with_columns(proto=pl.lit(17, pl.UInt8))], id="udp"),
        pytest.param([entering(70, 0, [DIRECTORY], port=3389)], id="a desk's one remote desktop"),
        pytest.param([logons(100, ["10.0.9.9"])], id="a new laptop"),
        pytest.param([entering(0, 4 * HOUR, strangers(24), port=3389)], id="an administrator"),
        pytest.param([entering(minute, 9, strangers(80)) for minute in (10, 130)], id="an inventory"),
    ],
)
def test_what_stays_quiet(flows):
    assert found(*flows) == {}


@pytest.mark.parametrize("switched_off", [[], strangers(30, 100)])
def test_an_inventory_makes_no_workstation_a_server(switched_off):
    rounds = [entering(70 + n, 20, strangers(60), SERVERS[n]) for n in range(4)]
    rounds += [entering(69, 1, switched_off, SERVERS[n], received=0) for n in range(4) if switched_off]
    assert HOST in found(*rounds, entering(130, 50, strangers(4, first=50)))


def sharing(port=445):
    return [
        entering(60 + 7 * n, 6 * HOUR, strangers(9, 9 * n), host, port) for n, host in enumerate(DESKS[2:14])
    ]


def test_desks_that_all_share_folders_are_given_more_room():
    busy, wild = entering(5 * HOUR, 50, strangers(6, 200)), entering(5 * HOUR, 50, strangers(20, 300), OTHER)
    assert list(found(*sharing(), busy, wild, hours=7)) == [OTHER]


@pytest.mark.parametrize("port", [3389, 5985])
def test_shared_folders_excuse_no_logins(port):
    assert list(found(*sharing(), entering(5 * HOUR, 50, strangers(4, 200), port=port), hours=7)) == [HOST]


def test_where_desks_use_each_other_a_few_first_flows_are_no_hint():
    upload = made("up", np.linspace(300, 305, 55), HOST, "198.51.100.7", 443, 4 * 10**6, 5000)
    assert found(*sharing(3389), upload, entering(310, 30, strangers(3, 200), port=3389), hours=7) == {}


def test_a_worms_finds_do_not_raise_the_limits_for_an_intruder():
    worm = [sweep(70, host, count=200, minutes=1) for host in DESKS[2:14]]
    finds = [entering(71, 1, strangers(3, 3 * n), host) for n, host in enumerate(DESKS[2:14])]
    assert HOST in found(*worm, *finds, entering(5 * HOUR, 50, strangers(4, 200)), hours=7)


def test_a_worm_that_goes_from_desk_to_desk_without_a_miss_raises_no_limits():
    hops = [entering(70 + 12 * n, 5, strangers(5, 5 * n), host) for n, host in enumerate(DESKS[2:18])]
    assert found(*hops, hours=5).keys() == {*DESKS[2:18]}


def is_raised_after(word, earlier, flows):
    watch = Watch()
    watch.run(130, *earlier)
    for incident in watch.incidents():
        watch.tell(Verdict(id=incident.id, incident=incident.id, host=incident.host, verdict=word))
    watch.restart()
    watch.run(230, flows)
    return HOST in {incident.host for incident in watch.incidents()}


@pytest.mark.parametrize(("word", "is_raised"), [("threat", True), ("acknowledged", False)])
def test_nor_do_hosts_that_were_called_a_threat(word, is_raised):
    earlier = (entering(70, 45, strangers(5, 5 * n), host) for n, host in enumerate(DESKS[2:10]))
    assert is_raised_after(word, earlier, entering(160, 50, strangers(4, 200))) == is_raised


@pytest.mark.parametrize(("word", "is_raised"), [("threat", True), ("acknowledged", False)])
def test_peers_that_a_threat_has_entered_are_no_servers(word, is_raised):
    earlier = (entering(70, 2, strangers(4), host) for host in DESKS[2:10])
    assert is_raised_after(word, earlier, entering(160, 50, strangers(4))) == is_raised


def test_a_peer_that_is_entered_in_two_ways_is_one_host():
    ways = entering(70, 30, strangers(5)), entering(170, 30, strangers(5), port=3389)
    (reason,) = found(*ways)[HOST]
    assert " 5 hosts" in reason.text and " 10 " not in reason.text


def test_a_slow_sweep_of_any_port_is_raised():
    (reason,) = found(entering(70, 120, strangers(60), port=1433, received=0))[HOST]
    assert (reason.kind, reason.port, reason.amount) == ("sweep", 1433, 60)
    assert "few hosts" not in reason.text  # they are not counted for that port


def test_a_sentence_does_not_give_all_peers_the_main_service():
    (reason,) = found(entering(70, 30, strangers(7)), entering(80, 0, strangers(1, 9), port=3389))[HOST]
    assert reason.text.startswith("connected for the first time to 8 hosts mostly on tcp/445")


@pytest.mark.parametrize(
    "before",
    [
        pytest.param(made("job", [20], OTHER, PRINTER, 9100, 600_000, 200), id="it is printed to"),
        pytest.param(made("clock", [5, 6], PRINTER, SERVERS[:2], 123, 76, 76), id="it has few peers"),
    ],
)
def test_a_printer_that_logs_in_to_a_common_server_is_raised_at_once(before):
    reasons = found(before, entering(3 * HOUR, 0, [DIRECTORY], PRINTER, 3389))[PRINTER]
    assert reasons[0].text.startswith(f"logged in to {DIRECTORY} on tcp/3389, a server of 24 hosts")
    assert found(before, entering(3 * HOUR, 0, [DIRECTORY], PRINTER, 445)) == {}


def test_one_first_flow_counts_beside_another_weak_finding():
    upload = made("up", np.linspace(70, 75, 50), HOST, "198.51.100.7", 443, 4 * 10**6, 5000)
    assert found(upload, entering(200, 0, strangers(1))) == {}  # on the first day SMB is no hint
    reasons = found(upload, entering(200, 0, strangers(1), port=3389))[HOST]
    assert [reason.kind for reason in reasons] == ["upload", "lateral"]


def test_a_small_scan_is_a_sweep_and_a_loud_one_is_left_to_the_density_rule():
    small = [entering(70, 1, strangers(3), port=port, received=0) for port in (445, 135, 22, 3389)]
    reasons = found(*small, sweep(70, OTHER))
    assert reasons[HOST][0].text.startswith("tried in vain to connect to 3 hosts")
    assert "sum" not in {reason.view for reason in reasons[OTHER]}


def test_flows_whose_replies_the_sensor_missed_still_show_which_peers_are_servers():
    one_way = logons(70, DESKS[:1]), logons(5, DESKS[1:])
    engine = Engine(settings())
    engine.process(
        merged(calm(0, 100), *(flows.with_columns(pl.col("bytes_received") * 0) for flows in one_way))
    )
    assert not engine.incidents()


def test_a_scanner_muted_for_its_sweep_does_not_return_as_lateral():
    watch = Watch(suppress=[SuppressionRule(host=HOST, port=445, reason="sweep")])
    watch.run(200, entering(70, 100, strangers(40)))
    assert watch.only().status == "suppressed"


def test_a_slow_intruder_is_found_over_a_day_once_days_are_known():
    assert found(entering(2 * DAY + 60, 14 * HOUR, strangers(14)), hours=64)[HOST][0].window == 86400


def test_results_and_state_are_the_same_across_cuts_and_restarts():
    flows = merged(
        calm(60, 4 * HOUR), logons(62), entering(70, 150, strangers(54)), sweep(90, OTHER, count=9)
    )
    whole, cut = Watch(), Watch()
    whole.changes = whole.engine.process(flows).changes
    for part in flows.iter_slices(1201):
        cut.changes += cut.engine.process(part).changes
        cut.restart()
    assert {HOST, OTHER} <= {incident.host for incident in whole.incidents()}
    assert cut.changes == whole.changes
    assert saved(cut.engine) == saved(whole.engine)


def test_a_worm_that_overfills_the_tables_pushes_out_no_used_link_and_hides_no_intruder():
    worm = [sweep(70, host, count=250, minutes=30) for host in addresses("10.4", range(200))]
    engine = Engine(settings(shards=1, memory_mb=41))  # of which this signal gets 0.9 MB
    before = entering(45, 9, strangers(3)), entering(80, 50, strangers(4), OTHER)
    engine.process(merged(calm(0, 5 * HOUR, each_minute=0.5), *worm, *before))
    engine.process(merged(calm(5 * HOUR, 6 * HOUR), entering(5 * HOUR, 9, strangers(3) * 2)))
    stored = engine._shards[0].signals.by_name["lateral"].stored()
    assert len(stored["links"].rows) < 200 * 250
    rows = stored["sums"].rows
    (own,) = rows[(rows["key"] != 0) & (rows["host_lo"] == 0xFFFF_0A00_0001)]
    assert own["hourly_flows"].sum() == 3
    (intruder,) = rows[(rows["key"] != 0) & (rows["host_lo"] == 0xFFFF_0A00_0002)]
    assert intruder["told"] > 1


def test_on_a_quiet_network_an_incident_is_not_dated_before_its_first_flow():
    engine, attack = Engine(settings()), sweep(300, port=3389)
    engine.process(merged(calm(0, 330, hosts=4, each_minute=0.15), attack))
    (incident,) = engine.incidents()
    assert at(300) <= incident.first_seen <= incident.opened_at < at(301)
