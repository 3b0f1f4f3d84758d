import asyncio
import json
import re
from datetime import timedelta

import msgspec
import polars as pl
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from detector.engine import Engine
from detector.engine.export import unpack
from detector.kafka.tools import link
from detector.records.commands import Rebase, Suppress
from detector.records.incident import Change
from detector.records.status import EngineStatus
from detector.study.simulator import simulate
from scripts.kafka_broker import free_port
from stream_features.flows import SECOND
from stream_features.packing import key_of_host
from tests.support.broker import PATIENCE, wait_until
from tests.support.traffic import (
    SCANNER,
    START,
    SWEEPER,
    assert_same_events,
    assert_undisturbed,
    by_id,
    decoded,
    events_of,
    office_flows,
    records,
    undisturbed,
)

FLOW = b'{"ts":"2026-03-03T09:30:00Z","host":"10.0.9.9","peer":"10.0.9.1","proto":"tcp","port":80}'
BAD = [
    b"",
    None,
    bytes(range(256)),
    FLOW[:40],
    b'{"ts":' + b"[" * 5000 + b"]" * 5000 + b"}",
    FLOW.replace(b"}", b',"bytes_sent":NaN}'),
    FLOW.replace(b"}", b',"bytes_sent":-5}'),
    FLOW.replace(b"}", b',"bytes_sent":' + b"9" * 30 + b"}"),
    FLOW.replace(b":80", b":70000"),
    FLOW.replace(b"2026-03-03", b"1970-01-01"),
    FLOW.replace(b"2026", b"2099"),
    FLOW.replace(b"2026", b"2031"),  # a possible time, but years from the stream's
]
HUGE = FLOW.replace(b"}", b',"pad":"' + b"x" * 2_000_000 + b'"}')


@pytest.fixture
def values():
    return records(office_flows())


def settled(service, flows):
    def status():
        latest = asyncio.run(link.latest_status(service.settings))
        return latest if latest and latest.lag == 0 and latest.counters.flows == flows else None

    return wait_until(status, f"a status with {flows} flows")


def followed(service):
    async def run():
        return [written.record async for written in link.follow(service.settings, live=False) if written]

    return asyncio.run(run())


def without_ids(events):
    return sorted(json.dumps(event | {"id": None}) for event in events)


def set_config(service, kind, **configs):
    configs = {key.replace("_", "."): value for key, value in configs.items()}
    resource = ConfigResource(ConfigResourceType.TOPIC, service.topic(kind), configs)
    service.admin(lambda client: client.alter_configs([resource]))


def test_two_workers_give_the_events_and_incidents_of_one_engine(service, values):
    service.configure(detection={"shards": 3})
    workers = service.start_workers(2)
    service.send(values)
    assert_undisturbed(service, values)

    status = settled(service, len(values))
    assert status.counters.open_incidents and not status.baseline.learning
    assert all(0 < worker.metric("events_total") < len(values) for worker in workers)
    assert sum(worker.metric("events_total") for worker in workers) == len(values)
    wait_until(lambda: not any(worker.metric("lag_messages") for worker in workers), "no lag")

    def group_offset():
        offsets = service.admin(lambda client: client.list_consumer_group_offsets(service.name))
        return offsets[TopicPartition(service.topic("flows"), 0)].offset

    wait_until(lambda: group_offset() == len(values), "the group's offset")
    items = followed(service)
    latest = {item.incident.host: item.incident.status for item in items if isinstance(item, Change)}
    assert (latest[SWEEPER], latest[SCANNER]) == ("closed", "open")
    assert items[-1] == status and isinstance(status, EngineStatus)
    assert [worker.stop() for worker in workers] == [0, 0]


def test_a_drain_leaves_only_a_snapshot_and_a_restart_carries_on(service, values):
    service.configure(kafka={"snapshot_interval": 0.2, "max_backlog": 500})
    cut = len(values) * 3 // 5  # with the sweep's incident open
    worker = service.start_worker()
    service.send(values[:cut])
    settled(service, cut)
    assert worker.stop() == 0
    assert service.read("routed") == []
    assert len({record.key.split(b"/")[0] for record in service.read("snapshots")}) == 2

    service.start_worker()
    wait_until(lambda: len(service.read("shares")) <= 2 * 3, "the shares to be trimmed")
    service.send(values[cut:])
    assert_undisturbed(service, values)


def test_new_settings_after_a_crash_do_not_rewrite_what_was_committed(service, values):
    cut = len(values) * 3 // 5
    worker = service.start_worker()
    service.send(values[:cut])
    before = settled(service, cut)
    assert before.counters.open_incidents
    worker.kill()

    service.configure(detection={"suppress": [{"host": SWEEPER}]}, kafka={"session_timeout": 2})
    service.start_worker()
    service.send(values[cut:])
    settled(service, len(values))
    sweep = [incident for incident in service.read_json("incidents") if incident["host"] == SWEEPER]
    assert [incident["revision"] for incident in sweep] == list(range(1, len(sweep) + 1))
    assert sweep[0]["status"] == "open" != sweep[-1]["status"]


def test_a_produce_that_fails_in_a_transaction_loses_nothing(service, values):
    service.configure(kafka={"session_timeout": 2})
    worker = service.start_worker()
    set_config(service, "alerts", max_message_bytes="2000")
    service.send(values)
    assert worker.process.wait(PATIENCE) == 2
    assert f"MessageSizeTooLargeError while writing to {service.topic('alerts')}" in worker.log()
    assert "needs max.message.bytes" in worker.log().splitlines()[-1]
    set_config(service, "alerts", max_message_bytes="1048588")
    service.start_worker()
    assert_undisturbed(service, values)


def test_one_bad_message_in_ten_changes_no_score_and_each_is_rejected(service, values):
    mixed, bad = [], {}
    for index, value in enumerate(values):
        mixed.append(value)
        if index % 9 == 8 and index > 2000:  # once the stream has a clock
            bad[len(mixed)] = HUGE if len(bad) == 7 else BAD[len(bad) % len(BAD)]
            mixed.append(bad[len(mixed)])
    service.create("flows", configs={"max.message.bytes": "3000000"})
    service.send(mixed)
    service.start_worker()

    status = settled(service, len(values))
    assert without_ids(service.read_json("alerts")) == without_ids(undisturbed(service, values)[0].values())
    rejected = service.read("rejected")
    assert sum(status.rejected.values()) == len(rejected) == len(bad)
    for record in rejected:
        headers = {name: text.decode() for name, text in record.headers}
        original = bad.pop(int(headers["position"].rsplit(":", 1)[1]))
        assert headers["reason"] in status.rejected
        if original is HUGE:
            assert HUGE.startswith(record.value) and headers["cut_from"] == str(len(HUGE))
        else:
            assert record.value == original


def test_a_sensor_an_hour_off_blinds_nobody_and_a_week_of_silence_stops_nothing(service):
    flows = office_flows()
    late = pl.int_range(pl.len()) > flows.height // 3
    wrong = flows.filter(late).gather_every(10).with_columns(site=pl.lit("branch"), order=pl.col("start"))
    both = pl.concat(
        [flows.with_columns(order=pl.col("start")), wrong.with_columns(pl.col("start") + 3600 * SECOND)]
    )
    week = timedelta(weeks=1) // timedelta(microseconds=1)
    values = records(both.sort("order", maintain_order=True))
    values += records(flows.with_columns(pl.col("start") + week))
    service.send(values)
    service.start_worker()

    assert settled(service, len(values)).rejected == {}
    feed = [i for i in service.read_json("incidents") if i["status"] == "open" and not i["site"]]
    opened = {(incident["host"], incident["last_seen"][:10]) for incident in feed}
    assert {(SWEEPER, "2026-03-03"), (SCANNER, "2026-03-03"), (SWEEPER, "2026-03-10")} <= opened


def test_each_topic_has_its_own_format_and_only_flagged_events_can_be_asked_for(service, values):
    columns = {"start": 1, "host": 2, "peer": 3}
    service.configure(
        kafka={"inputs": [service.topic("flows"), service.topic("rows")]},
        input={"topics": {f'"{service.topic("rows")}"': {"columns": columns, "timezone": "Asia/Tokyo"}}},
        feed={"alerts": "flagged", "format": "ecs"},
    )
    service.send(values)
    service.send([f"2026-03-03 20:31:00,10.0.7.7,10.0.{n // 250}.{n % 250}" for n in range(1000)], "rows")
    service.start_worker()

    status = settled(service, len(values) + 1000)
    events = service.read_json("alerts")
    assert len(events) == status.counters.flagged and all(event["anomaly"] for event in events)
    from_rows = {event["ts"][:19] for event in events if event["id"].startswith(service.topic("rows"))}
    assert from_rows == {"2026-03-03T11:31:00"}
    assert {incident["event"]["kind"] for incident in service.read_json("incidents")} == {"alert"}


def test_commands_reach_every_worker_in_the_order_of_the_log_and_survive_a_crash(service, values):
    service.configure(kafka={"session_timeout": 2})
    cut, command = len(values) // 3, Suppress(id="mute", host="10.0.0.0/8")
    workers = service.start_workers(2)
    service.send(values[:cut])
    settled(service, cut)
    service.send([b"not a command", msgspec.json.encode(Suppress(id="x", host="10.0.0.0/99"))], "commands")
    asyncio.run(link.send(service.settings, command))
    assert [dict(record.headers)["reason"] for record in service.read("rejected", 2)] == [b"command"] * 2
    service.send(values[cut : 2 * cut])
    settled(service, 2 * cut)
    workers[0].kill()
    service.send(values[2 * cut :])

    engine, flows = Engine(service.settings.detection), decoded(service, values)
    expected = events_of(engine.process(flows[:cut]))
    engine.apply(command)
    expected |= events_of(engine.process(flows[cut:]))
    muted = {event["host"] for event in expected.values() if event["suppressed_by"] == "mute"}
    assert {key_of_host(host, None) % 2 for host in muted} == {0, 1}, "each worker's shard must show it"
    assert_same_events(by_id(service.read_json("alerts", len(values))), expected)
    assert command in followed(service)
    ours, theirs = unpack(asyncio.run(link.export(service.settings))), unpack(engine.export())
    assert ours.network == theirs.network
    assert ours.learned == theirs.learned
    assert list(asyncio.run(link.hunt(service.settings))) == list(engine.hunt()) != []


def test_an_import_of_many_messages_starts_a_new_service_warm(service, values, monkeypatch):
    engine = Engine(service.settings.detection)
    engine.process(decoded(service, values))
    monkeypatch.setattr("detector.kafka.client.pieces.PIECE_BYTES", 10_000)
    monkeypatch.setattr("detector.kafka.tools.link.PIECE_BYTES", 10_000)
    service.start_worker()
    asyncio.run(link.send(service.settings, Rebase(id="warm", action="import", exported=engine.export())))
    assert len(service.read("commands")) > 3
    assert Rebase(id="warm", action="import") in followed(service)

    early = office_flows().filter(pl.col("start") < pl.col("start").min() + 20 * 60 * SECOND)
    service.send(records(early))
    assert not settled(service, early.height).baseline.learning


def test_a_new_service_can_skip_old_input_and_expired_input_is_counted(service, values):
    service.configure(kafka={"start": "latest"})
    service.send(values[:100])
    assert service.start_worker().stop() == 0
    service.send(values[100:300])
    cut = {TopicPartition(service.topic("flows"), 0): RecordsToDelete(150)}
    service.admin(lambda client: client.delete_records(cut))
    worker = service.start_worker()
    assert settled(service, 150).skipped == {"expired": 50}
    assert "input expired before it was read" in worker.log()


def test_state_that_cannot_be_used_is_named_and_left_as_it_is(service, values):
    worker = service.start_worker()
    service.send(values[:500])
    settled(service, 500)
    worker.stop()
    kept = [(record.key, record.value) for record in service.read("snapshots")]

    def refusal(**env):
        done = service.run("worker", env={"RHOWATCH_KAFKA__HTTP_PORT": str(worker.port), **env})
        assert done.returncode == 2, done.stderr
        assert sorted(kept) == sorted((record.key, record.value) for record in service.read("snapshots"))
        return done.stderr.splitlines()[-1]

    assert "has 2 partitions, and these settings need 3" in refusal(RHOWATCH_DETECTION__SHARDS="3")
    assert "window" in refusal(RHOWATCH_DETECTION__WINDOW="30")
    service.send([b'{"version":99}'] * 3, "checkpoints")
    assert "written by a newer rhowatch" in refusal()


def test_a_worker_waits_for_brokers_that_are_away_and_can_be_stopped_meanwhile(service):
    service.configure(kafka={"brokers": f"127.0.0.1:{free_port()}"})
    worker = service.start_worker(wait=False)
    wait_until(lambda: worker.log().count("cannot reach Kafka") >= 2)
    assert worker.get("/healthz") and not worker.get("/readyz")
    pauses = [json.loads(line)["pause"] for line in worker.log().splitlines() if "pause" in line]
    assert pauses[1] > pauses[0]
    assert worker.stop() == 0


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_memory_and_internal_topics_do_not_grow_over_a_week(service):
    worker, sent, sizes = service.start_worker(), 0, []
    for day in range(7):
        values = records(pl.concat(simulate(1, 10, START + timedelta(days=day), 24)))
        service.send(values)
        settled(service, sent := sent + len(values))
        memory = re.search(r"^process_resident_memory_bytes (\S+)", worker.get("/metrics"), re.M)
        sizes.append(float(memory[1]) / 2**20)
        # A day has 288 epochs, and a snapshot is due after 48.
        kept = {kind: len(service.read(kind)) for kind in ("routed", "shares", "snapshots")}
        assert max(kept.values()) < 2 * 100, kept
    print(f"{sent} flows; MiB after each day: {[round(size) for size in sizes]}; records kept: {kept}")
    assert sizes[-1] < 1.15 * sizes[2]
