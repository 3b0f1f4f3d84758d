"""The same flows and commands give the same results, however the engine is run."""

import gc
import io
import subprocess
import sys
import weakref
from collections import defaultdict
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from detector.engine import Engine, LogEntry, Network, Router, Shard, outlook
from detector.engine.events import SCHEMA
from detector.records.commands import Rebase, Suppress, Undo, Verdict
from detector.records.incident import Asset
from detector.signals.registry import SIGNALS
from detector.study.simulator import in_end_order, simulate
from stream_features.features import NAMES
from stream_features.packing import Packer
from stream_features.table import Table, size, whole_parts
from tests.support.engine import (
    HOST,
    OTHER,
    START,
    STORE,
    addresses,
    backup,
    calm,
    learned_state,
    loaded,
    made,
    merged,
    port_scan,
    saved,
    settings,
    spread,
    sweep,
)
from tests.support.indicators import listing
from tests.support.lookups import misuse
from tests.support.windows import oracle

both_profiles = pytest.mark.parametrize("profile", ["default", "paper"])


def smallest(profile):
    return settings(profile=profile, memory_mb=32, shards=4)


@cache
def log(profile):
    """Flow batches and commands that reach every kind of state: disorder, strays, eviction, reopening."""
    probes = made("probe", spread(40, 100, 900), addresses("203.0", np.arange(900) % 60), HOST, 23)
    crowd = made("crowd", spread(72, 1, 42_000), addresses("100.64", range(42_000)), HOST, 80, 500, 500)
    guesses = made("guess", spread(50, 5, 40), "203.0.113.9", OTHER, 22, 900, 900)
    attacks = sweep(65), backup(70, OTHER, 3000), port_scan(80, "10.0.0.3"), sweep(140), guesses, misuse()
    office = pl.concat(simulate(1, 6, START, 2.5))
    flows = pl.concat(in_end_order([merged(calm(0, 150, each_minute=5), office, probes, crowd, *attacks)]))
    strays = made("stray", [-3e7, 500, 4e7], HOST, OTHER, 22)
    early, late = pl.concat([flows[:9000], strays, flows[9000:-12_000]]), flows[-12_000:]
    engine = Engine(smallest(profile))
    engine.process(early)
    swept = next(incident for incident in engine.incidents() if incident.host == HOST)
    return [
        Suppress(id="mute", port=873),
        early,
        Verdict(id="verdict", verdict="threat", incident=swept.id, host=HOST, reasons=swept.reasons),
        Undo(id="undo", target="mute"),
        Rebase(id="freeze", action="freeze"),
        late[:2000],
        Rebase(id="import", action="import", exported=engine.export()),
        late[2000:],
    ]


def cut(entries, seed, pieces):
    rng = np.random.default_rng(seed)
    for entry in entries:
        if isinstance(entry, pl.DataFrame):
            places = rng.integers(entry.height, size=pieces * entry.height // 60_000)
            # Empty and one-flow batches too.
            for first, end in pairwise(sorted([0, 0, 1, 5, *places, entry.height])):
                yield entry[first:end]
        else:
            yield entry


def run(entries, detection, threads=1, restarts=False):
    engine, events, changes = Engine(detection, threads), [], []
    for entry in entries:
        engine.watch(listing(STORE))
        if isinstance(entry, pl.DataFrame):
            result = engine.process(entry)
            events.append(result.events)
            changes += result.changes
        else:
            changes += engine.apply(entry)
        engine = loaded(saved(engine), detection) if restarts else engine
    return pl.concat(events), changes, engine.incidents(), engine.status()


@cache
def plain(profile):
    return run(log(profile), smallest(profile))


def assert_same(got, expected):
    assert_frame_equal(got[0], expected[0], check_exact=True)
    assert got[1:] == expected[1:]


@both_profiles
def test_every_flow_is_an_event_in_input_order_or_is_rejected(profile):
    events, changes, _, status = plain(profile)
    rows = pl.concat(entry for entry in log(profile) if isinstance(entry, pl.DataFrame))
    ids = rows["id"].filter(rows["about"].is_null())
    assert events["id"].equals(ids.filter(~ids.is_in(["stray:0", "stray:2"])))
    assert events.schema == SCHEMA
    assert events["anomaly"].equals((events["rho"] < status.baseline.min_pts).fill_null(False))
    counters = status.counters
    assert (counters.flows, counters.scored) == (events.height, events["rho"].count())
    assert counters.flagged == events["anomaly"].sum()
    # Without these, the comparisons below would prove little.
    assert counters.evicted and counters.late and events["suppressed_by"].count()
    assert {change.incident.status for change in changes} == {"open", "closed", "suppressed"}
    kinds = {reason.kind for change in changes for reason in change.incident.reasons}
    assert kinds >= {"dns_tunnel", "generated_domains"}


@both_profiles
def test_batch_cuts_change_nothing(profile):
    assert_same(run(cut(log(profile), 0, 150), smallest(profile)), plain(profile))


@both_profiles
def test_threads_change_nothing(profile):
    assert_same(run(log(profile), smallest(profile), threads=3), plain(profile))


@both_profiles
@pytest.mark.parametrize("pieces", [25, pytest.param(1500, marks=pytest.mark.long)])
def test_a_restart_at_any_cut_changes_nothing(profile, pieces):
    assert_same(run(cut(log(profile), 1, pieces), smallest(profile), restarts=True), plain(profile))


@both_profiles
def test_shards_that_read_their_logs_apart_equal_the_engine(profile):
    detection, logs = smallest(profile), defaultdict(lambda: defaultdict(list))
    router = Router(detection)
    for entry in cut(log(profile), 2, 20):
        router.watch(listing(STORE))
        routed = router.route(entry) if isinstance(entry, pl.DataFrame) else router.command(entry)
        router = Router.restore(router.state(), detection)
        for number, entry in routed.log_entries():
            logs[entry.epoch][number].append(LogEntry.decode(entry.encode()))

    shards = [Shard(detection, number) for number in range(detection.shards)]
    networks, shares, outcomes = [Network.of(detection)] * len(shards), [], []
    for epoch in sorted(logs):
        ended = []
        for number, entries in sorted(logs[epoch].items()):
            if not any(entry.commands for entry in entries[1:]):
                entries = [LogEntry.join(entries)]
            outcomes += [shards[number].process(entry, networks[number]) for entry in entries]
            ended.append(outcomes[-1].summary)
            # Only one shard restarts, so that its baseline is checked against the others'.
            networks[number] = networks[number].advance(shares) if ended[-1] else networks[number]
            if number == epoch % len(shards):
                file = io.BytesIO()
                shards[number].saver(networks[number])(file)
                shards[number], networks[number] = Shard.load(io.BytesIO(file.getvalue()), detection, number)
        shares = ended if all(ended) else shares

    events, changes, incidents, _ = plain(profile)
    got = pl.concat(outcome.events for outcome in outcomes)
    assert_frame_equal(got.sort("id"), events.sort("id"), check_exact=True)
    assert by_incident(change for outcome in outcomes for change in outcome.changes) == by_incident(changes)
    assert outlook.incidents(shards, networks[0], shares) == incidents


def test_an_engine_that_is_let_go_frees_its_tables_at_once():
    engine = Engine(smallest("default"))
    engine.process(log("default")[1])
    engine.incidents()
    parts = [weakref.ref(each) for shard in engine._shards for each in shard.signals.by_name.values()]
    gc.disable()
    try:
        del engine
        assert not any(part() for part in parts)
    finally:
        gc.enable()


def test_a_shard_that_goes_on_is_saved_as_it_was():
    detection, flows = smallest("default"), log("default")[1]
    shard, network = Shard(detection, 0), Network.of(detection)
    entry = next(entry for number, entry in Router(detection).route(flows).log_entries() if number == 0)
    shard.saver(network)(at_once := io.BytesIO())
    save = shard.saver(network)
    shard.process(entry, network)
    save(later := io.BytesIO())
    shard.saver(network)(after := io.BytesIO())
    assert later.getvalue() == at_once.getvalue() != after.getvalue()


@pytest.mark.parametrize("signal", SIGNALS, ids=lambda signal: signal.name)
def test_the_log_above_gives_every_signal_something_to_keep(signal):
    engine = Engine(smallest("default"))
    engine.watch(listing(STORE))
    engine.process(log("default")[1])
    parts = [part for shard in engine._shards for part in shard.signals[signal].stored().values()]
    assert any(size(part) if isinstance(part, Table) else any(part.tobytes()) for part in parts)


@pytest.mark.parametrize("signal", SIGNALS, ids=lambda signal: signal.name)
def test_every_signal_keeps_to_its_part_of_the_memory(signal):
    budget, slack = round(2**28 * signal.memory), 2**19
    parts = signal(settings(), 0, budget).stored().values()
    arrays = [
        a for part in parts for a in (whole_parts(part).values() if isinstance(part, Table) else [part])
    ]
    assert sum(array.nbytes for array in arrays) <= budget + slack


def by_incident(changes):
    stories = defaultdict(list)
    for change in changes:
        stories[change.incident.id].append(change)
    return stories


def test_a_shard_refuses_an_entry_of_another_epoch():
    with pytest.raises(ValueError, match="epoch 0 got entry 1"):
        Shard(settings(), 0).process(LogEntry(1), Network.of(settings()))


def test_events_show_the_features_of_the_view_that_they_name():
    flows = merged(calm(0, 62), sweep(60, count=400))
    events = Engine(settings()).process(flows).events[-300:]
    zeros = np.zeros(flows.height, np.int64)
    expected = oracle(Packer([]).pack(flows, zeros, zeros), first=flows.height - 300)
    views = (events["view"] == "service").to_numpy().astype(int)
    assert set(views) == {0, 1}
    assert events["window"].to_list() == [(60, 600)[view] for view in views]
    np.testing.assert_allclose(events.select(NAMES), expected[range(300), views], rtol=1e-5, atol=2e-6)


def test_flows_with_nothing_but_a_time_and_addresses_are_scored():
    bare = pl.exclude("id", "start", "^(host|peer)(_hi|_lo)?$")
    flows = merged(calm(0, 65), sweep(60, count=5000)).with_columns(pl.when(False).then(bare))
    engine = Engine(settings())
    assert engine.process(flows).events["rho"][-1] is not None
    assert [incident.host for incident in engine.incidents()] == [HOST]


def test_after_warming_up_no_flow_waits_for_the_compiler():
    program = """
import gc
from numba.core.dispatcher import Dispatcher
from detector.engine import warm_up
from tests.support.engine import Watch, sweep

def ready():
    return {(f.py_func, s) for f in gc.get_objects() if isinstance(f, Dispatcher) for s in f.signatures}

warm_up()
before = ready()
watch = Watch()
watch.run(200, sweep(61))
assert watch.only().status == "closed"
assert ready() == before, [f for f, _ in ready() - before]
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[3], check=True)


def test_the_engine_opens_no_file_not_even_the_asset_list(tmp_path):
    def work():
        engine = loaded(learned_state(), settings(assets=tmp_path / "nowhere.csv"))
        engine.configure({f"{HOST}/32": Asset(name="payroll")})
        engine.process(merged(calm(60, 75), sweep(61)))
        return loaded(saved(engine), engine.detection).incidents()

    work()  # loads the kernels
    opened, watching = [], [True]
    sys.addaudithook(lambda event, details: event == "open" and watching and opened.append(details[0]))
    (incident,) = work()
    watching.clear()
    assert incident.asset.name == "payroll" and opened == []
