"""Records that wait for the rest of their flows, as the whole engine and its drivers meet them."""

import io
import json
from functools import cache

import polars as pl
import pytest

import rhowatch
from detector.config import load_settings
from detector.config.detection import DetectionSettings
from detector.console.views import environment
from detector.engine import Engine, Router
from detector.engine.router import input_status
from detector.files import summary
from detector.files.run import Outputs, detect_files
from detector.study.simulator import HOME
from stream_features.flows import INTERIM, SECOND
from stream_features.formats import flow_batch, write_records
from tests.support.needs import sample
from tests.support.reading import joined, read_paths
from tests.support.records import ORIGIN, c, one_way, seen_twice, share_found
from tests.support.traffic import SCANNER, SWEEPER, office_flows

DETECTION = DetectionSettings(home=list(HOME), shards=2, memory_mb=64)


@cache
def logged():
    return seen_twice(one_way(office_flows()))


def run(engine, batches):
    results = [*map(engine.process, batches), engine.flush()]
    return pl.concat(result.events for result in results), engine.incidents()


@cache
def undisturbed():
    return run(Engine(DETECTION), [logged()])


def test_one_way_records_give_the_flows_and_incidents_of_two_way_ones():
    events, incidents = undisturbed()
    expected, usual = run(Engine(DETECTION), [office_flows()])
    assert share_found(expected, events) > 0.995
    ours, theirs = ({each.host for each in found if each.home} for found in (incidents, usual))
    assert ours == theirs >= {SCANNER}


def test_cuts_and_restarts_change_nothing():
    engine, events = Engine(DETECTION), []
    for batch in logged().iter_slices(logged().height // 5 + 1):
        events.append(engine.process(batch).events)
        assert engine.waiting
        engine.save(file := io.BytesIO())
        engine = Engine.load(io.BytesIO(file.getvalue()), DETECTION)
    rest, incidents = run(engine, [])
    assert pl.concat([*events, rest]).equals(undisturbed()[0]) and incidents == undisturbed()[1]


def test_a_snapshot_and_its_journal_restore_the_router_under_another_memory_limit():
    first, second, third = logged().head(9000).iter_slices(3000)
    router = Router(DETECTION)
    router.route(first)
    snapshot = router.snapshot()
    router.route(second)
    router.wait()
    larger = DETECTION.model_copy(update={"memory_mb": 128})
    restored = Router.restore(router.state(waiting_too=False), larger, snapshot, router.take_journal())
    assert restored.waiting == router.waiting > 0
    ours, theirs = restored.route(third), router.route(third)
    assert ours.flows.equals(theirs.flows) and (ours.records == theirs.records).all()


def test_each_byte_of_a_running_total_reaches_the_signals_once():
    session = dict(start=ORIGIN, host="10.0.0.1", peer="10.0.0.2", proto=17, src_port=1, bytes_received=0)
    router, rows = Router(DETECTION), []
    for sent, extent in ((100, INTERIM), (250, INTERIM), (300, None)):
        record = flow_batch(pl.DataFrame([session | dict(bytes_sent=sent, extent=extent, duration=SECOND)]))
        for routed in (router.route(record), router.wait()):
            rows += routed.records[["sent", "interim", "continued"]].tolist()
    assert rows == [(100, True, False), (150, True, True), (50, False, True)]


def test_a_capture_that_is_split_over_runs_gives_the_events_of_one(tmp_path):
    settings, events, lines = load_settings(detection=DETECTION.model_dump()), [], write_records(logged())
    for number, part in enumerate((lines[:20], lines[20:30_000], lines[30_000:])):
        (log := tmp_path / f"{number}.json").write_text("\n".join(part) + "\n")
        outputs = Outputs(print, events=tmp_path / "events.ndjson")
        done = detect_files([log], settings, outputs, state=tmp_path / "state", flush=number == 2)
        assert done.account.records == len(part) and bool(done.account.waiting) == (number < 2)
        events += [json.loads(line)["rho"] for line in outputs.events.read_text().splitlines()]
    assert events == undisturbed()[0]["rho"].to_list()
    summary.print_sensors(summary.Printer(text := io.StringIO()), done.status)
    assert "2 sensors" in text.getvalue() and f"192.0.2.2  {len(lines) // 2:,} records" in text.getvalue()


def test_the_library_accounts_for_every_row():
    result = rhowatch.detect(logged(), **DETECTION.model_dump())
    assert result.events.drop("id").equals(undisturbed()[0].drop("id"))
    assert result.events.height + sum(result.skipped.values()) == logged().height
    assert SWEEPER in {incident.host for incident in result.incidents}


@pytest.mark.long
def test_ctu13_as_two_exporters_would_log_it():
    decoded = read_paths(sample("data/ctu13-scenario6.binetflow.gz"))
    flows = decoded.flows.filter(c("bytes_sent") > 0)
    decoded.flows = seen_twice(one_way(flows, active_timeout=1800))
    assert share_found(flows, joined(decoded).flows) > 0.995


def test_a_standing_socket_is_still_known_after_a_restart():
    flows = pl.select(number=pl.int_range(10)).select(
        start=ORIGIN + c("number") * 100 * SECOND,
        host=pl.format("198.51.100.{}", "number"),
        peer=pl.lit("10.0.0.2"),
        **dict(proto=17, src_port=30000, port=40000, bytes_sent=100, bytes_received=100),
    )
    records, router = one_way(flow_batch(flows), reply_after=0), Router(DETECTION)
    router.route(records[:-2])
    router = Router.restore(router.state(), DETECTION)
    router.route(records[-2:])
    assert router.flush().flows["host", "port"].row(-1) == ("198.51.100.9", 40000)


def test_a_lag_that_only_copies_show_is_in_the_stored_status():
    flows, router = office_flows(), Router(DETECTION)
    router.route(seen_twice(flows.with_columns(src_port=1024 + pl.int_range(pl.len()) % 60000), 420 * SECOND))
    state = router.state(waiting_too=False)
    assert input_status(state)[0] == router.sensors()
    assert router.sensors()[1].offset == 420
    assert Router.restore(state, DETECTION, router.snapshot()).sensors() == router.sensors()


def test_the_status_page_names_a_dead_sensor_as_text():
    name, engine = "<b>dmz</b>", Engine(DETECTION)
    flows = office_flows()
    engine.process(flows.with_columns(sensor=pl.when(pl.int_range(pl.len()) < 100).then(pl.lit(name))))
    assert [(sensor.label, sensor.is_silent) for sensor in engine.status().sensors] == [
        (name, True),
        ("unnamed", False),
    ]
    page = environment.get_template("status_view.html").module.body(engine.status())
    assert "&lt;b&gt;dmz&lt;/b&gt;" in page and page.count("silent for") == 1
