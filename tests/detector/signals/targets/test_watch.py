"""The router's watch: the same wherever batches are cut, small, and equal to a slow twin."""

from collections import defaultdict
from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.engine import Engine, Router
from detector.records.commands import Rebase
from detector.signals.targets import attacks, crowds
from detector.signals.targets.reports import FLOOD, GOES_ON, GROWN, MINUTE, REPORT, SPRAY, SUSPECTED, WAVE
from detector.study.evaluation.run import score
from stream_features.flows import A_TARGET, ANSWERED, SECOND, UNANSWERED
from stream_features.networks import IPV4_MAPPED
from stream_features.packing import FLOW, IN_ATTACK, IN_WAVE
from stream_features.services import service_code
from stream_features.table import new_table
from tests.support import engine as support
from tests.support.engine import addresses, calm, learned_state, loaded, merged, saved
from tests.support.targets import (
    BEGIN,
    SERVER,
    backwards,
    evenly,
    logins,
    one_way,
    records,
    requests,
    spoofed,
    strangers,
    with_crowds,
)

seeded = settings(derandomize=True, deadline=None, max_examples=40)


@cache
def mixture():
    """A one-way flood runs over the end of an epoch, beside every other kind of attack."""
    return with_crowds(
        merged(
            calm(60, 125),
            one_way(spoofed(2000, 30, 65 * 60 - 10, peer="10.0.8.8")),
            backwards(spoofed(1500, 5, BEGIN + 600, peer="10.0.7.7", proto=17, src_port=53, port=5555)),
            spoofed(4000, 10, BEGIN + 900, peer=addresses("10.9", np.arange(4000) % 250)),
            logins([BEGIN + 3000], strangers([7]), peer="10.0.9.89", bytes_received=10**8),
        )
    )


def run(cuts, restarts=False):
    engine, flows, results = loaded(learned_state()), mixture(), []
    for first, end in pairwise([0, *sorted(cuts), flows.height]):
        results.append(engine.process(flows[first:end]))
        engine = loaded(saved(engine)) if restarts else engine
    results.append(engine.flush())
    events = pl.concat(result.events for result in results).rows()
    return events, [change for result in results for change in result.changes], engine.incidents()


@pytest.mark.parametrize("pieces, restarts", [(40, False), (4, True)])
def test_batch_cuts_and_restarts_change_nothing(pieces, restarts):
    whole = run([])
    assert len(whole[0]) == mixture().height
    assert sorted(incident.reasons[0].kind for incident in whole[2]) == ["break_in", *["flood"] * 4]
    assert run(np.random.default_rng(0).integers(mixture().height, size=pieces), restarts) == whole


def test_an_evaluation_counts_no_report_as_a_flow_and_accuses_no_target():
    done = score([flows := merged(calm(0, 65), spoofed())], support.settings(), points=True)
    assert done.flows.height == len(done.points) == flows.height
    assert [incident.host for incident in done.incidents] == [SERVER] and done.alarms.is_empty()


def raised_at(router, flows):
    """How many records came before the first report of an attack."""
    rows = router.route(flows).records
    grown = np.flatnonzero((rows["about"] == A_TARGET) & (rows.view(REPORT)["news"] == GROWN))
    return int((rows["about"][: grown[0]] == 0).sum()) if len(grown) else None


def warmed():
    router = Router(support.settings())
    router.route(calm(55, 61))
    return router


def twin_raised_at(sources, limit):
    """No source counts for more than an eighth of the limit."""
    counts = defaultdict(int)
    for number, source in enumerate(sources, 1):
        counts[source] += 1
        if sum(min(count, limit / 8) for count in counts.values()) >= limit:
            return number
    return None


@seeded
@given(
    st.integers(0, 999),
    st.sampled_from([1, 3, 7, 40, 5000]),
    st.sampled_from([0, 0.9]),
    st.integers(50, 3000),
)
def test_a_flood_is_raised_soon_after_the_twin_does_and_never_before(seed, crowd, loudest, count):
    rng = np.random.default_rng(seed)
    sources = rng.integers(crowd, size=count) * (rng.random(count) >= loudest)
    got = raised_at(
        warmed(), records(evenly(count, 2), strangers(sources), bytes_sent=900, bytes_received=900)
    )
    # The kernel passes over the first records, and sources share buckets.
    earliest, latest = twin_raised_at(sources, 400), twin_raised_at(sources[48:], 480)
    assert got is None or got >= earliest
    assert latest is None or got <= latest + 48


def test_ordinary_traffic_gives_no_report_and_the_state_stays_small_however_many_are_busy():
    router, count = Router(support.settings()), 3000 * 60
    assert not router.route(calm(0, 10)).records["about"].any() and len(router.state()) < 4000
    numbers = np.arange(count) // 60
    servers = pl.select(
        pl.format("10.{}.{}.1", pl.Series(numbers % 200), pl.Series(numbers // 200))
    ).to_series()
    assert not router.route(requests(evenly(count, 15, 600), 5000, peer=servers)).records["about"].any()
    assert 10_000 < len(router.state()) < 120_000


def test_a_reset_forgets_the_habits():
    router = Router(support.settings())
    router.route(requests(evenly(20_000, 200, BEGIN - 200), 5000))
    kept = Router.restore(router.state(), support.settings())
    router.command(Rebase(id="reset", action="reset"))
    for each in (router, kept):
        each.route(calm(61, 70))
    surge = requests(evenly(2000, 5, BEGIN + 540), 5000)
    assert raised_at(router, surge) and not raised_at(kept, surge)


@pytest.mark.long
def test_what_goes_on_for_a_day_becomes_a_habit():
    engine, hosts = Engine(support.settings()), strangers(np.arange(40_000) % 5000)
    engine.process(merged(calm(0, 60), logins(np.linspace(3600, 27 * 3600, 40_000), hosts)))
    (incident,) = engine.incidents()
    assert incident.status == "closed" and (incident.last_seen - incident.first_seen).days == 1


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 4000), st.sampled_from([0, 3, 60]), st.integers(1, 999)), min_size=1)
)
def test_the_chart_holds_each_packet_between_its_report_and_the_one_before(given_):
    table, reports = new_table(attacks.ATTACK, 4), np.zeros(len(given_), REPORT)
    starts, lengths, packets = np.array(given_).T
    reports["start"] = reports["now"] = (1 + starts) * SECOND
    reports["duration"], reports["all_packets"] = lengths * SECOND, packets
    reports["began"], reports["news"] = SECOND, GOES_ON
    assert attacks.take_reports(table, reports, np.arange(len(reports))) == (len(reports), 0)
    attack = table.rows[1]
    assert attack["packets"] == attack["chart"].sum() == packets.sum()
    since = np.minimum(starts, np.maximum.accumulate([0, *(starts + lengths)[:-1]]))
    for place, so_far in enumerate(attack["chart"].cumsum(), 1):
        edge = place * attack["step"] // SECOND
        assert packets[starts + lengths < edge].sum() <= so_far <= packets[since < edge].sum()


ROWS = st.tuples(
    st.sampled_from([None, None, FLOOD, FLOOD + 1, SPRAY, WAVE]),  # a flow, or a report's rule
    st.sampled_from([SUSPECTED, GOES_ON]),
    st.sampled_from([1, 2, 257]),  # the target
    st.sampled_from([22, 80]),
    st.sampled_from([ANSWERED, UNANSWERED]),
    st.sampled_from([0, 1, 5]),  # minutes since the last
)


def twin_part(earlier, flow):
    (_, _, target, port, outcome, minute), parts, latest = flow, [0], {}
    for rule, news, aim, aim_port, _, when in earlier:
        free = {FLOOD + 1: 8, WAVE: 16}.get(rule, 0)
        if news == GOES_ON and aim >> free == target >> free and (rule != SPRAY or aim_port == port):
            latest[rule] = aim_port, when
    for rule, (aim_port, when) in latest.items():
        if rule is not None and minute < when + {SPRAY: 20, WAVE: 10}.get(rule, 7):
            guesses = rule < SPRAY and (port, outcome) == (22, ANSWERED) and aim_port != 22
            parts.append(IN_WAVE * (outcome == UNANSWERED) if rule == WAVE else IN_ATTACK * (not guesses))
    return max(parts)


@settings(seeded, max_examples=150)
@given(st.lists(ROWS, min_size=10, max_size=40))
def test_flows_are_marked_as_the_twin_marks_them(given_):
    minutes = np.cumsum([row[-1] for row in given_]).tolist()
    given_ = [(*row[:-1], minute) for row, minute in zip(given_, minutes, strict=True)]
    rows = np.zeros(len(given_), FLOW)
    for row, report, (rule, news, target, port, outcome, minute) in zip(
        rows, rows.view(REPORT), given_, strict=True
    ):
        row["clock"], row["service"], row["outcome"] = minute * MINUTE, service_code(6, port), outcome
        if rule is None:
            row["peer_lo"], row["peer_home"], row["sent"], row["packets"] = IPV4_MAPPED | target, True, 900, 9
        else:
            report["about"], report["rule"], report["news"] = A_TARGET, rule, news
            report["host_lo"] = IPV4_MAPPED | target
    crowds.mark(
        np.zeros(crowds.MOST_CROWDS, crowds.CROWD), rows, rows.view(REPORT), np.zeros(len(rows), bool)
    )
    expected = [twin_part(given_[:n], row) if row[0] is None else 0 for n, row in enumerate(given_)]
    assert rows["crowd"].tolist() == expected
