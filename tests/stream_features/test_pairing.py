import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_features.flows import ANSWERED, INTERIM, LAST_PART, PART, REFUSED, SECOND, UNANSWERED
from stream_features.formats import flow_batch
from stream_features.formats.protocols import ACK, FIN, PSH, RST, SYN
from stream_features.pairing import WAIT, Pairing
from stream_features.pairing.held import Held, names_of
from stream_features.sensors import Sensors
from tests.support.records import ORIGIN, c, in_order_of_export, one_way, paired, seen_twice

CLIENT, SERVER = "10.0.0.1", "10.0.0.2"
SESSION = SYN | ACK | PSH | FIN
TOLD = "start", "host", "peer", "proto", "src_port", "port", "bytes_sent", "bytes_received"


def record(at=0.0, ports=(50000, 443), size=100, lasted=0.0, flags=None, ends=(CLIENT, SERVER), **more):
    row = dict(start=ORIGIN + round(at * SECOND), duration=round(lasted * SECOND), host=ends[0], peer=ends[1])
    row |= dict(proto=6 if flags else 17, src_port=ports[0], port=ports[1], bytes_sent=size, tcp_flags=flags)
    return row | dict(one_way=True) | more


def reply(at=0.0, ports=(50000, 443), ends=(CLIENT, SERVER), **more):
    return record(at, ports[::-1], ends=ends[::-1], **more)


def two_way(at=0.0, size=100, **more):
    return record(at, size=size, one_way=None, bytes_received=2 * size, **more)


def passing(first, last):
    """Two-way flows of another host, each second, which move the clock."""
    return [two_way(at, ends=("10.9.9.9", SERVER), ports=(1024 + at, 80)) for at in range(first, last)]


def batch(rows):
    return flow_batch(pl.DataFrame(rows, infer_schema_length=None))


def rows_of(rows, *columns, **options):
    flows, _ = paired(batch(rows), **options)
    return flows.filter(c("host") != "10.9.9.9").select(columns).rows()


def some_flows(seed, count=300):
    """Short and long, answered, refused and not, with ports that come again."""
    rng = np.random.default_rng(seed)
    received = rng.choice([0, 40, 9000], count, p=[0.2, 0.1, 0.7])
    lasted = np.where(received > 60, rng.choice([0, 3, 45, 200, 1000], count), 0) * SECOND
    columns = dict(
        start=ORIGIN + np.arange(count) * 3 * SECOND + rng.integers(1, 1000, count) * 1000,
        duration=lasted,
        host=[f"10.0.0.{number}" for number in rng.integers(1, 4, count)],
        peer=[f"10.0.1.{number}" for number in rng.integers(1, 4, count)],
        proto=rng.choice([6, 17], count),
        src_port=np.where(lasted > 0, 40000 + np.arange(count), rng.choice([2000, 60000], count)),
        port=rng.choice([443, 30000], count),
        bytes_sent=rng.integers(100, 180, count),
        bytes_received=received,
    )
    return flow_batch(pl.DataFrame(columns))


@given(st.integers(0, 1000), st.booleans(), st.lists(st.integers(0, 900), max_size=4))
def test_records_give_back_the_flows_that_they_were_made_of(seed, copied, cuts):
    flows = some_flows(seed)
    records = seen_twice(one_way(flows)) if copied else one_way(flows)
    rows, skipped = paired(records, cuts)
    final = rows.filter(~c("interim"))
    assert final.select(TOLD).sort("start").equals(flows.select(TOLD))
    assert final.height + sum(skipped.values()) == records.height
    assert skipped.get("copy", 0) == records.height // 2 * copied
    assert rows["clock"].is_sorted() and rows.equals(paired(records)[0])


@pytest.mark.parametrize("minutes", [7, 60, -60])
@pytest.mark.parametrize("written", [lambda flows: flows, one_way], ids=["two-way", "one-way"])
def test_two_sensors_files_count_a_flow_once_although_a_clock_is_wrong(written, minutes):
    flows = some_flows(1, 2000).with_columns(src_port=(20000 + pl.int_range(2000)).cast(pl.UInt16))
    files = [
        written(flows).with_columns(
            c("start") + number * minutes * 60 * SECOND,
            sensor=pl.lit(name),
            vantage=pl.lit(0, pl.UInt32),
            file_code=pl.lit(number + 1, pl.UInt32),
        )
        for number, name in enumerate(("core", "dmz"))
    ]
    pairing = Pairing(1 << 24)
    rows, _ = paired(pl.concat(files).sort("start", maintain_order=True), [500], pairing=pairing)
    assert flows.height <= rows.filter(~c("interim")).height <= flows.height + 12
    assert pairing.lags() == {1: pytest.approx(abs(minutes) * 60 * SECOND, abs=SECOND)}


def test_ports_that_come_again_at_another_sensor_at_any_old_time_are_no_copies():
    later = np.random.default_rng(0).uniform(400, 4000, 200)
    rows = [two_way(n, ports=(2000 + n, 443), sensor="ab"[n % 2]) for n in range(200)]
    rows += [two_way(n + later[n], ports=(2000 + n, 443), sensor="ba"[n % 2]) for n in range(200)]
    assert len(rows_of(sorted(rows, key=lambda row: row["start"]), "start")) == 400


ANY_RECORD = st.builds(
    record,
    at=st.integers(0, 4000).map(lambda tenths: tenths / 10),
    ports=st.sampled_from([(50000, 443), (443, 50000), (123, 123), (None, None)]),
    lasted=st.sampled_from([0, 10, 60]),
    flags=st.sampled_from([None, SYN, ACK | PSH, SESSION, RST]),
    ends=st.sampled_from([(CLIENT, SERVER), (SERVER, CLIENT), (CLIENT, CLIENT)]),
    one_way=st.sampled_from([True, None]),
    extent=st.sampled_from([None, None, INTERIM, PART, LAST_PART]),
    sensor=st.sampled_from([None, "a"]),
    file_code=st.sampled_from([None, 1, 2]),
    sampling=st.sampled_from([None, 100]),
)


@given(st.lists(ANY_RECORD, min_size=1, max_size=40), st.integers(0, 40), st.sampled_from([6000, 1 << 20]))
def test_any_records_are_accounted_for_wherever_they_are_cut(rows, cut, budget):
    records, pairing = batch(rows), Pairing(budget)
    whole, skipped = paired(records, pairing=pairing)
    assert (~whole["interim"]).sum() + sum(skipped.values()) == records.height
    assert whole.equals(paired(records, [cut], budget)[0]) and whole["clock"].is_sorted()
    assert whole.filter(~c("interim"))["id"].is_unique().all()
    assert pairing.store.state[["waiting", "weight", "queued", "lasting"]].item() == (0, 0, 0, 0)


@pytest.mark.parametrize("reply_first", [False, True])
@pytest.mark.parametrize(
    ("ports", "asked", "answered", "outcome"),
    [
        ((50000, 443), SESSION, SESSION, ANSWERED),
        ((1030, 3389), SESSION, SESSION, ANSWERED),  # an old Windows client
        ((900, 2049), SESSION, SESSION, ANSWERED),
        ((49217, 49668), SESSION, SESSION, ANSWERED),  # Windows RPC
        ((40000, 61000), SYN, RST | ACK, REFUSED),  # a scan of a closed port above the scanner's
        ((53, 8080), SYN, SYN | ACK, ANSWERED),  # a scan that poses as DNS
        ((20, 45000), FIN | PSH | 32, RST | ACK, REFUSED),
        ((50000, 443), SYN | FIN, SYN | ACK | FIN, ANSWERED),  # as AWS logs a session
        ((33000, 53), None, None, ANSWERED),
        ((68, 67), None, None, ANSWERED),
    ],
)
def test_the_client_is_known_where_times_tell_nothing(ports, asked, answered, outcome, reply_first):
    both = [record(ports=ports, flags=asked), reply(ports=ports, flags=answered, size=40)]
    found = rows_of(both[:: -1 if reply_first else 1], "host", "port", "bytes_received", "outcome")
    assert found == [(CLIENT, ports[1], 40, outcome)]


@pytest.mark.parametrize(
    ("ports", "flags"), [((123, 123), None), ((3000, 4000), None), ((80, 45000), SESSION)]
)
def test_who_spoke_first_is_the_client(ports, flags):
    assert rows_of([reply(0.002, ports, flags=flags), record(0, ports, flags=flags)], "host") == [(CLIENT,)]


def test_a_time_server_is_known_by_its_clients_where_times_tell_nothing():
    ends = [(f"10.0.5.{number}", "10.0.200.10") for number in range(200)]
    rows = [make(0, (123, 123), ends=each) for each in ends for make in (reply, record)]
    assert ("10.0.200.10",) not in rows_of(rows, "host")[25:]


def test_an_ftp_server_is_the_server_of_its_data_connections_where_times_tell_nothing():
    rows = [
        make(0, ports, flags=SESSION) for ports in ((50000, 21), (50001, 60000)) for make in (reply, record)
    ]
    assert rows_of(rows, "host", "port") == [(CLIENT, 21), (CLIENT, 60000)]


def test_a_port_that_is_called_again_and_again_is_the_servers_where_times_tell_nothing():
    rows = [make(0, (port, 5678), flags=SESSION) for port in range(1030, 1060) for make in (reply, record)]
    assert rows_of(rows, "host", "port")[8:] == [(CLIENT, 5678)] * 22


def swarm(count, port, calls, first=0, flags=None):
    """Answered flows between SERVER's socket and others, with one start for both directions."""
    ends = [(f"10.1.{number // 250}.{number % 250}", SERVER) for number in range(first, first + count)]
    ends, ports = ([each[::-1] for each in ends], (port, 30000)) if calls else (ends, (30000, port))
    return [make(0, ports, ends=each, flags=flags) for each in ends for make in (reply, record)]


def unanswered(count, port, **more):
    return [record(0, (port, 30000), ends=(SERVER, f"10.2.0.{number}"), **more) for number in range(count)]


@pytest.mark.parametrize("port", [20000, 40000])
def test_a_standing_socket_is_the_server_where_times_tell_nothing(port):
    assert rows_of(swarm(20, port, calls=False), "peer", "port")[4:] == [(SERVER, port)] * 16


@pytest.mark.parametrize("port", [20000, 40000])
def test_a_standing_socket_whose_calls_go_unanswered_is_the_client(port):
    rows = swarm(2, port, calls=True) + unanswered(3, port) + swarm(15, port, calls=True, first=2)
    assert rows_of(rows, "host", "src_port")[2:] == [(SERVER, port)] * 18


def test_a_socket_that_has_stopped_calling_is_a_server_again():
    rows = swarm(1, 40000, calls=True) + unanswered(250, 40000) + swarm(600, 40000, calls=False, first=1)
    assert rows_of(rows, "peer")[-100:] == [(SERVER,)] * 100


def test_a_sampled_lone_record_is_no_call():
    rows = swarm(4, 40000, calls=False) + unanswered(9, 40000, sampling=100) + swarm(1, 40000, False, 4)
    assert rows_of(rows, "peer")[-1] == (SERVER,)


def test_a_standing_socket_serves_tcp_on_its_port_although_it_calls():
    rows = swarm(2, 40000, calls=True) + unanswered(3, 40000) + swarm(1, 40000, False, 2, SESSION)
    assert rows_of(rows, "peer", "port", "proto")[-1] == (SERVER, 40000, 6)


def test_who_spoke_first_outranks_a_standing_socket():
    call = [make(at, (40000, 30000), ends=(SERVER, CLIENT)) for make, at in ((record, 0), (reply, 0.002))]
    assert rows_of(swarm(20, 40000, calls=False) + call, "host")[-1] == (SERVER,)


def test_pings_are_paired():
    rows = [reply(ports=(None, None), proto=1, icmp_type=0), record(ports=(None, None), proto=1, icmp_type=8)]
    assert rows_of(rows, "host", "outcome") == [(CLIENT, ANSWERED)]


@pytest.mark.parametrize("flags", [None, SYN | ACK])
def test_a_reply_that_nobody_asked_for_is_its_senders_flow(flags):
    assert rows_of([reply(flags=flags)], "host", "bytes_sent") == [(SERVER, 100)]


def test_a_lone_request_is_unanswered():
    assert rows_of([record(flags=SYN)], "bytes_received", "outcome") == [(0, UNANSWERED)]


@pytest.mark.parametrize("sign", [dict(sampling=100), dict(flags=SESSION)])
def test_a_lone_reply_is_its_clients_flow_where_the_request_may_be_unseen(sign):
    assert rows_of([reply(**sign)], "host", "port", "bytes_sent", "bytes_received") == [
        (CLIENT, 443, None, 100)
    ]


def test_a_sensor_that_sees_one_direction_makes_nothing_unanswered_and_no_server_a_client():
    sessions = [record(ports=(40000 + number, 443), flags=SESSION) for number in range(5)]
    found = rows_of([*sessions, record(1, (1, 2)), reply(1, (50001, 53))], "host", "outcome")
    assert found[-2:] == [(CLIENT, None), (CLIENT, ANSWERED)]


def test_a_reply_that_comes_too_late_is_no_flow_of_the_server():
    rows = [record(lasted=1), *passing(0, 100), reply(0.1)]
    assert rows_of(rows, "host") == [(CLIENT,)]


def test_a_flow_waits_a_minute_and_a_two_way_flow_not_at_all():
    flows, _ = paired(batch([record(), *passing(0, 100)]), flush=False)
    assert flows.height == 101 and flows.filter(host=CLIENT)["clock"].item() == WAIT


def test_a_session_is_known_before_it_ends():
    parts = [record(0, lasted=60, flags=SYN | ACK | PSH), record(60, lasted=60, flags=ACK | PSH)]
    rows = [parts[0], *passing(0, 100), parts[1], *passing(100, 200), record(200, flags=FIN | ACK)]
    found = rows_of([*rows, *passing(200, 400)], "bytes_sent", "interim", "continued", flush=False)
    assert found[:2] == [(100, True, False), (200, True, True)] and found[-1] == (300, False, True)
    assert [interim for _, interim, _ in found].count(False) == 1


def test_a_session_whose_end_is_never_seen_times_out():
    rows = [record(flags=SYN | ACK | PSH), *passing(0, 400)]
    assert rows_of(rows, "interim", flush=False) == [(True,), (False,)]


def test_running_totals_are_updates_and_the_last_record_does_not_wait():
    total = two_way(0, 100, lasted=3600, extent=INTERIM)
    rows = [*passing(3500, 3600), total, *passing(3600, 3700), two_way(0, 300, lasted=3700, uid="last")]
    found = rows_of([*rows, total], "bytes_sent", "interim", "continued", "uid", flush=False)
    assert found == [(100, True, False, None), (300, False, True, "last")]


def test_a_firewalls_parts_are_summed():
    rows = [two_way(0, size, extent=extent) for size, extent in ((0, PART), (50, PART), (7, LAST_PART))]
    assert rows_of(rows, "bytes_sent", "bytes_received", flush=False) == [(57, 114)]


@pytest.mark.parametrize("places", [dict(sensor=("a", "b")), dict(file_code=(1, 2)), dict(vantage=(1, 2))])
def test_a_two_way_flow_that_is_seen_twice_counts_once_and_does_not_wait(places):
    flows = some_flows(1)
    ((column, values),) = places.items()
    both = pl.concat(flows.with_columns(pl.lit(value, flows[column].dtype).alias(column)) for value in values)
    rows, skipped = paired(in_order_of_export(both), flush=False)
    assert rows.select(TOLD).sort("start").equals(flows.select(TOLD)) and skipped == {"copy": flows.height}


def test_one_sensors_own_repeats_are_flows():
    assert len(rows_of([two_way(file_code=1, sensor="a")] * 3, "host")) == 3


def test_a_router_and_a_tap_on_one_link_give_one_flow():
    router = [record(flags=SESSION, sensor="router"), reply(flags=SESSION, sensor="router")]
    tap = [two_way(0.01, 70, proto=6, sensor="tap")]
    for rows in (router + tap, tap + router):
        assert rows_of(rows, "sensor", "bytes_sent") == [("tap", 70)]


def test_a_routers_last_part_is_a_copy_once_a_tap_has_ended_the_flow():
    parts = [record(at, lasted=60, flags=SESSION, sensor="router") for at in (0, 60)]
    tap = two_way(0.01, 70, lasted=120, proto=6, sensor="tap")
    assert rows_of([parts[0], tap, parts[1]], "sensor", "bytes_sent") == [("tap", 70)]


def test_two_sensors_may_each_see_one_direction():
    assert rows_of([record(sensor="a"), reply(sensor="b")], "host", "bytes_received") == [(CLIENT, 100)]


def test_flows_stamped_with_their_interval_are_spread_over_it_in_order():
    rows = [
        record(600 * (number // 500), (1024 + number, 53), lasted=600, packets_sent=1)
        for number in range(3000)
    ]
    flows = paired(batch(rows))[0].filter(c("start") > ORIGIN)
    moments = (flows["start"] + flows["shift"]).to_numpy()
    assert flows.height == 2500 and np.histogram(moments, 50)[0].max() < 80
    assert np.mean(np.maximum.accumulate(moments) - moments > SECOND) < 0.02


def test_a_flood_stays_inside_the_budget_and_ends_no_session():
    budget, count = 2 << 20, 60_000
    session = [record(0, flags=SYN | ACK | PSH), record(2, flags=FIN | ACK)]
    flood = batch([record(1, flags=SYN, uid="x" * 200)]).select(pl.all().repeat_by(count).explode())
    flood = flood.with_columns(src_port=pl.int_range(count, dtype=pl.UInt16), port=pl.lit(1, pl.UInt16))
    sensors, pairing, made = Sensors(), Pairing(budget), 0
    for part in (batch(session[:1]), *flood.iter_slices(1000), batch(session[1:])):
        made += pairing.pair(part, sensors.stamp(part)).flows.height
    state, flows, sides, queue, line, _, known, manners = pairing.store
    arrays = state, flows.rows, sides, queue, line, known.rows, known.buckets, manners
    assert sum(array.nbytes for array in arrays) + 2 * pairing.names.estimated_size() < budget
    rest = pairing.flush().flows
    assert made + rest.height == count + 2 and rest.filter(port=443)["bytes_sent"].item() == 200


def test_the_names_of_many_waiting_flows_are_kept_in_order_and_never_copied_whole():
    records = batch([record()]).select(pl.all().repeat_by(100_000).explode())
    records = records.with_columns(id=pl.int_range(100_000).cast(pl.String))
    held, serials = Held(), np.arange(0, 100_000, 2)
    held.add(names_of(records, np.arange(100_000)))
    kept = held.keep(serials[::-1])
    assert kept["id"].cast(pl.Int64).to_list() == serials.tolist() and kept.n_chunks() > 2
    assert held.take(np.array([99_998, 0, 40_000]))["id"].to_list() == ["99998", "0", "40000"]


def test_a_quiet_minute_lets_a_flow_go():
    pairing = Pairing(1 << 20)
    assert paired(batch([record()]), pairing=pairing, flush=False)[0].is_empty()
    assert (pairing.waiting, pairing.wait().flows.height, pairing.waiting) == (1, 1, 0)
