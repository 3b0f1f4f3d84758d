"""Every number in an incident, counted again from the flows. Only the flags are taken on trust."""

import math
import re
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from detector.config.detection import DetectionSettings
from detector.engine import Engine
from detector.records.times import to_micros
from detector.signals.base import EPOCH
from detector.signals.density import cohorts
from detector.signals.density.learner import HabitLearner
from detector.signals.density.levels import to_plain
from detector.signals.density.wording import KINDS, leading_level, size_text
from detector.signals.sums.signal import Summing
from detector.signals.sums.votes import COUNT
from detector.signals.volume import Volume
from detector.signals.volume.summing import UPLOAD
from detector.study.simulator import HOME, demo_traffic
from stream_features.flows import ANSWERED, REFUSED
from stream_features.formats import ReadOptions, find_inputs, read_flows
from stream_features.kernels import mix
from stream_features.networks import lies_within
from stream_features.services import ALL_SERVICES, INSIDE, join_service, service_text
from tests.support import density as slow
from tests.support.needs import sample

UNITS = {"s": 1, "min": 60, "h": 3600}
NUMBER = re.compile(r"(?<![\w./])\d+(?:,\d{3})*(?:\.\d+)?(?: [kMGT]?B)?(?![\w]|\.\d)")


class Run(NamedTuple):
    flows: pl.DataFrame  # with each one's event, and its distance and shape in each view
    incidents: list
    epochs: list  # the held hosts, the reference and the stage at the end of each
    explained_in: dict  # the last epoch in which each window's habit was looked up
    censuses: dict  # that each reference's cohorts came from
    votes: list  # on who uploads where, as known in each epoch


def demo():
    """Less its flood, whose flows are judged at their target, and have a test of their own."""
    return (flows.filter(pl.col("label").ne_missing("syn_flood")) for flows in demo_traffic()), list(HOME)


def ctu13():
    inputs = find_inputs([sample("data/ctu13-scenario6.binetflow.gz")], options := ReadOptions())
    return (batch.flows for batch in read_flows(inputs, options)), ["147.32.0.0/16"]


@pytest.fixture(scope="module", params=[demo, ctu13], ids=["demo", "ctu13"])
def run(request):
    batches, home = request.param()
    seen, epochs, explained_in, censuses, votes = [], [], {}, {}, []
    end_epoch, usual, cohort_ceilings = HabitLearner.end_epoch, HabitLearner.usual, cohorts.cohort_ceilings

    def observe(flows, batch, events):
        columns = {f"key_{name}": batch.records[name] for name in ("host", "service")}
        columns |= {
            name: batch.records[name]
            for name in ("clock", "now", "home", "peer_home", "outcome", "log_carried", "sent", "received")
        }
        flagged = events["anomaly"].to_numpy()
        for view in (0, 1):
            columns[f"past{view}"] = np.where(flagged, batch.past[:, view], 0)
            columns[f"level{view}"] = np.full(len(flagged), -1)
            for row in np.flatnonzero(flagged):
                columns[f"level{view}"][row] = leading_level(batch.points[row, view], view == 0)
        own = {name: values.copy() for name, values in columns.items()}
        seen.append(flows.with_columns(*events.select("rho", "anomaly", "distance"), **own))

    def note_epoch(learner, clock, *rest):
        epochs.append(rest)
        return end_epoch(learner, clock, *rest)

    def note_explaining(learner, host, service):
        explained_in[host, service] = len(epochs)
        return usual(learner, host, service)

    def note_census(census):
        ceilings = cohort_ceilings(census)
        censuses[ceilings.tobytes()] = census.copy()
        return ceilings

    def note_votes(volume, clock, held, context):
        votes.append({key: max(counts) for key, *counts in context.known.counts.read(COUNT).tolist()})
        return Summing.end_epoch(volume, clock, held, context)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Volume, "end_epoch", note_votes)
        patch.setattr(HabitLearner, "end_epoch", note_epoch)
        patch.setattr(HabitLearner, "usual", note_explaining)
        patch.setattr("detector.signals.density.default.cohort_ceilings", note_census)
        engine = Engine(DetectionSettings(home=home, shards=1), observe=observe)
        for flows in batches:
            engine.process(flows)
        incidents = engine.incidents()
    epochs.append((None, engine._network.baseline.reference(engine._shards[0].density.profile), None))
    flows = pl.concat(seen)
    flows = flows.with_columns(epoch=(pl.col("clock") // EPOCH).rank("dense") - 1)
    return Run(flows, incidents, epochs, explained_in, censuses, [*votes, votes[-1]])


def of_hosts(run):
    incidents = [incident for incident in run.incidents if incident.trail]  # the density rule's
    assert len(incidents) >= 2 and all(incident.opening == 1 for incident in incidents)
    for incident in incidents:
        flows = run.flows.filter(host=incident.host).with_row_index("row")
        during = pl.col("start").is_between(to_micros(incident.first_seen), to_micros(incident.last_seen))
        yield incident, flows, flows.filter("anomaly", during), windows_of(flows)


class Window(NamedTuple):
    flows: int
    peers: int
    ports: int
    levels: list


def windows_of(flows):
    """A function that gives the window of a view as it stood when one of a host's flows had arrived."""
    starts, services, peers, carried, inside = (
        flows[name].to_numpy() for name in ("start", "key_service", "peer", "log_carried", "peer_home")
    )

    @cache
    def window(row, view):
        own = starts[: row + 1] > starts[: row + 1].max() - (1, 10)[view] * slow.MINUTE
        own = np.flatnonzero(own & (services[: row + 1] == services[row] if view else True))
        reached, used = peers[own].tolist(), (services[own] % INSIDE).tolist()
        sent = None if carried[row] < 0 else math.expm1(carried[row])
        levels = slow.levels(starts[own], reached if view else used, reached, sent, not inside[row])
        return Window(len(own), len(set(reached)), len(set(used)), levels)

    return window


def test_counts_scores_samples_and_trails(run):
    for incident, flows, flagged, window in of_hosts(run):
        # Lateral movement adds one first flow for each peer.
        more = sum(reason.amount for reason in incident.reasons if reason.kind == "lateral")
        assert flagged.height <= incident.flows <= flagged.height + more
        # A sum starts with a flow that is not flagged yet, and goes by the
        # stream's clock, which is a few flows behind.
        first_seen = to_micros(incident.first_seen)
        assert first_seen <= flagged["start"].min()
        assert flows["start"].is_between(first_seen, first_seen + 5_000_000).any()
        assert to_micros(incident.last_seen) == flagged["start"].max()
        ends, flags = flows["start"].cum_max(), []
        for flow in flagged.iter_rows(named=True):
            probes = flow["home"] and flow["peer_home"] and flow["outcome"] >= REFUSED
            probes = probes and any(
                flow[f"past{view}"] > 0
                and KINDS[flow[f"level{view}"]] == ("port_scan", "sweep")[view]
                and (shown := window(flow["row"], view)).flows <= 3 * (shown.ports, shown.peers)[view]
                for view in (0, 1)
            )
            flags.append((ends[flow["row"]], flow["distance"], probes))
        sums = slow.evidence(flags)
        own = sum(reason.share for reason in incident.reasons if reason.levels)
        others = sum(reason.share for reason in incident.reasons if not reason.levels)
        assert incident.score == pytest.approx(
            max(sums) * (1 + others / own), abs=0.011, rel=0.002 * bool(others)
        )
        opened = next(number for number, total in enumerate(sums) if total >= 1)
        opened_at, so_far = to_micros(incident.opened_at), flagged["start"][: opened + 1]
        if opened_at < so_far.min():  # the sums opened it
            assert first_seen <= opened_at
        else:
            assert opened_at in so_far
            assert others or opened_at == so_far.max()

        services = [service_text(service % INSIDE) for service in flagged["key_service"]]
        for top, true in (
            (incident.top_peers, Counter(flagged["peer"])),
            (incident.top_ports, Counter(services)),
        ):
            for count in top:
                slack = 0 if len(true) <= 8 else flagged.height / 8
                assert true[count.name] - slack <= count.flows <= true[count.name]
        for shown in incident.samples:
            flow = (flows if others else flagged).row(by_predicate=pl.col("id") == shown.id, named=True)
            names = ("peer", "port", "src_port", "bytes_sent", "bytes_received")
            assert [getattr(shown, name) for name in names] == [flow[name] for name in names]
        for point in incident.trail:
            then = flagged.filter(start=to_micros(point.ts), rho=point.rho)["distance"]
            assert (then - point.distance).abs().min() < 1e-3


def slow_habit(run, flows, window, view, service):
    """As it stood when the reason was last written, or None."""
    host, habit, exists = flows["key_host"][0], slow.Habit(), False
    for epoch, (held, reference, stage) in enumerate(run.epochs[: run.explained_in[host, service]]):
        cohort = reference.similar(service, flows["home"][0])
        for row in flows.filter(pl.col("key_service") == service if view else True, epoch=epoch)["row"]:
            shown = window(row, view)
            if exists := exists or shown.flows >= 3 or bool((shown.levels > cohort + 1e-6).any()):
                habit.note(shown.levels)
        habit.end_epoch(cohort, host in held, stage.learning, stage.provisional)
        exists = habit.formed or any(peak is not None for peak in habit.waiting)
    return habit.habit if habit.formed else None


def slow_cohort(run, host, service, home):
    census = run.censuses[run.epochs[run.explained_in[host, service]][1].cohorts.tobytes()]
    census = census[census["home"] == home]
    users, least = Counter(census["service"].tolist()), cohorts._least(service)
    if users[service] >= 20 or service == ALL_SERVICES:
        inside = service != ALL_SERVICES and bool(service & INSIDE)
        return slow.cohort(census["habit"][census["service"] == service], least, inside), least
    rare = [users[each] < 20 and each != ALL_SERVICES for each in census["service"].tolist()]
    capped = service not in cohorts._BUILT_IN or bool(service & INSIDE)
    of_rare = slow.cohort(census["habit"][rare], cohorts._least(0), capped, least)
    return of_rare, least


def test_reasons(run):
    for incident, flows, flagged, window in of_hosts(run):
        weights, reasons = [], [reason for reason in incident.reasons if reason.levels]
        for reason in reasons:
            view = int(reason.view == "service")
            service = join_service(reason.proto, reason.port, reason.inside) if view else ALL_SERVICES
            apart = [KINDS.index(kind) for kind in ("upload", "port_scan")]
            level = pl.col(f"level{view}")
            shape = (
                level == KINDS.index(reason.kind)
                if KINDS.index(reason.kind) in apart
                else ~level.is_in(apart)
            )
            own = flagged.filter(
                pl.col(f"past{view}") > 0, shape, pl.col("key_service") == service if view else True
            )
            assert (reason.flows, reason.bytes_sent, reason.bytes_received) == (
                own.height,
                own["bytes_sent"].sum(),
                own["bytes_received"].sum(),
            )
            weights.append((own[f"past{view}"] * (1 + own[f"past{view}"] ** 2)).sum())
            if reason.kind == "sweep":
                answered = own.filter(outcome=ANSWERED)["peer"].unique(maintain_order=True)
                swept = [
                    peer for peer in answered[:5] if any(lies_within(peer, n) for n in reason.peer_ranges)
                ]
                assert reason.answered == swept
            within = [
                any(lies_within(peer, network) for network in reason.peer_ranges) for peer in own["peer"]
            ]
            assert sum(within) >= (0.95 if view else 0.9) * own.height or reason.kind == "upload"
            if reason.peer:
                amounts = own["bytes_sent"] if reason.kind == "upload" else pl.Series([1] * own.height)
                assert 2 * amounts.filter(own["peer"] == reason.peer).sum() > amounts.sum()

            windows = [window(row, view) for row in own["row"]]
            busiest, widest = max(windows, key=lambda w: w.flows), max(windows, key=lambda w: w.ports)
            peaks, largest = (
                np.max([w.levels for w in windows], axis=0),
                own.row(own["bytes_sent"].arg_max(), named=True),
            )
            values = [
                busiest.flows,
                2 * peaks[1],
                peaks[2],
                max(w.peers for w in windows),
                largest["bytes_sent"],
            ]
            assert [measure.value for measure in reason.measures] == pytest.approx(values, abs=0.011)
            habit = slow_habit(run, flows, window, view, service)
            usual = [None] * 5 if habit is None else to_plain(habit, largest["peer_home"])
            usual = usual if habit is None else pytest.approx(usual, rel=2e-3, abs=0.011)
            assert [measure.usual for measure in reason.measures] == usual
            ceiling, least = slow_cohort(run, flows["key_host"][0], service, incident.home)
            ceiling[2] = ceiling[2] if incident.home else 3
            similar = to_plain(ceiling, largest["peer_home"])
            assert [measure.similar for measure in reason.measures] == pytest.approx(
                similar, rel=2e-3, abs=0.011
            )
            for axis in (0, 1, 3, 4):
                assert reason.measures[axis].built_in == (ceiling[axis] <= least[axis])

            limits = [[m.usual or 0, m.similar] for m in reason.measures]
            said = {
                "sweep": [values[3], *limits[3]],
                "burst": [busiest.flows, busiest.peers, *limits[0]],
                "port_scan": [widest.flows, widest.ports, *(float(f"{2**bits:.2g}") for bits in limits[1])],
                "regular": [busiest.flows, *(100 * math.exp(-level) for level in (peaks[2], *limits[2]))],
                "upload": [],
            }[reason.kind]
            allowed = {f"{number:,.0f}" for number in (*said, own.height, reason.window / 60)}
            allowed |= set(map(size_text, (reason.bytes_sent, values[4], *limits[4])))
            assert set() < set(NUMBER.findall(reason.text)) <= allowed, reason.text
        shares = [weight / sum(weights) for weight in weights]
        told = sum(reason.share for reason in reasons)  # other signals have the rest
        assert [reason.share / told for reason in reasons] == pytest.approx(shares, abs=0.02)
        assert incident.summary == f"{incident.host} {incident.reasons[0].text}"


def reasons_in(run, view, *kinds):
    return [(i, r) for i in run.incidents for r in i.reasons if r.view == view and r.kind in kinds]


def test_no_kind_of_reason_goes_unchecked(run):
    checked = {(view, kind) for view in ("host", "service") for kind in KINDS}
    checked |= {("sum", kind) for kind in ("lateral", "upload", "download")}
    checked |= {("link", "beacon"), ("host", "background_scan"), ("target", "flood")}
    incidents = [*run.incidents, *whole_demo()[1]]
    assert {(reason.view, reason.kind) for each in incidents for reason in each.reasons} <= checked


def test_first_flows(run):
    for incident, reason in reasons_in(run, "sum", "lateral"):
        flows = run.flows.filter(host=incident.host)
        if reason.peer:
            flows = flows.filter(peer=reason.peer)
            assert reason.amount == 1 and not NUMBER.findall(reason.text)
            assert sum(reason.chart.values) == 1 and reason.port in (None, *flows["port"])
            assert flows["start"].min() >= to_micros(incident.first_seen) - 60e6
        else:
            firsts = flows.filter(label="lateral").group_by("peer").agg(pl.min("start"))["start"]
            assert reason.amount == sum(reason.chart.values) == len(firsts)
            numbers = len(firsts), minutes(firsts.max() - firsts.min()), len(firsts) - 3
            assert NUMBER.findall(reason.text) == list(map(str, numbers))


def minutes(span):
    return round(span / slow.MINUTE)


def is_size(text, amount, slack):
    """Whether rounding gives that text for something within `slack` of `amount`."""
    low, said, high = (
        float(number) * 1000 ** ("B", "kB", "MB", "GB", "TB").index(unit)
        for number, unit in map(
            str.split, (size_text(max(amount - slack, 0)), text, size_text(amount + slack))
        )
    )
    return low <= said <= high


def with_slack(flows):
    """Their sum, and how far sampling and 32-bit floats may take it: three standard deviations.

    A flow is sampled if it is under 64 kB, or under 1 MB while its network's sum has not begun.
    """
    has_begun = flows.select(pl.col("size").cum_max().over(pl.col("peer_lo") // 256) >= 1e6)["size"]
    sizes, units = flows["size"].to_numpy().astype(float), np.where(has_begun.to_numpy(), 64e3, 1e6)
    return sizes.sum(), 3 * math.sqrt((sizes * (units - sizes).clip(0)).sum()) + 1e-5 * sizes.sum()


def one_way(run, reason):
    """The lesser direction is without its acknowledgements."""
    there, back = ("sent", "received")[:: 1 if reason.kind == "upload" else -1]
    flows = run.flows.filter(pl.col(there) > 2 * pl.col(back), peer_home=reason.kind == "download")
    return flows.with_columns(size=there)


def in_network_of(peer):
    return pl.col("peer").str.starts_with(peer.rpartition(".")[0] + ".")


def check_sum(reason, own):
    """It tells of the flows up to the one at which it was last written. Sampling blurs which that is."""
    total, slack = with_slack(own)
    assert slack < (0.002 if reason.peer else 0.01) * total and reason.amount > 0.9 * total
    assert reason.amount == (reason.bytes_sent or reason.bytes_received)
    assert sum(reason.chart.values) == pytest.approx(reason.amount, rel=1e-5)
    did = reason.text.split("; ")[0]
    said = re.findall(r"([\d.]+ [kMGT]B) .*?in (\d+) min", did)
    assert 2 * len(said) == len(NUMBER.findall(did)) > 0

    def fits(flows, size, span):
        ages = pl.col("now").max() - pl.col("now")
        # The span is rounded too.
        sums = [flows.filter(ages <= (int(span) + more) * slow.MINUTE)["size"].sum() for more in (-0.5, 0.5)]
        has_lasted = int(span) <= minutes(flows["now"].max() - flows["now"].min())
        return has_lasted and is_size(size, np.mean(sums), np.ptp(sums) / 2 + slack)

    ends = ((own["size"].cum_sum() - reason.amount).abs() <= slack).arg_true()
    flows = next((own[: end + 1] for end in ends if all(fits(own[: end + 1], *each) for each in said)), None)
    assert flows is not None, reason.text
    has_begun = pl.col("size").cum_max().over(pl.col("peer_lo") // 256) >= 1e6
    assert (
        flows.filter(has_begun, pl.col("size") >= 64e3).height <= reason.flows <= own[: ends[-1] + 1].height
    )


def test_sums_for_one_peer(run):
    for incident, reason in reasons_in(run, "sum", "upload", "download"):
        if not reason.peer:
            continue
        there = in_network_of(reason.peer) if reason.kind == "upload" else pl.col("peer") == reason.peer
        everyone = one_way(run, reason).filter(there)
        own = everyone.filter(host=incident.host)
        check_sum(reason, own)

        # These runs are too short for any habit but that of the first 40 minutes, which fades a little.
        early, slack = with_slack(own.filter(pl.col("epoch") < 8))
        usual, *others = NUMBER.findall(reason.text.split("; ")[1]) or [None]
        assert is_size(usual, 1.5 * early, 1.5 * slack + 0.005 * early) if usual else early < 1e6
        for most in others:  # twice a power of two that three of them have reached
            days = everyone.filter(pl.col("host") != incident.host).group_by("host").agg(pl.sum("size"))
            reached = 2 ** math.floor(math.log2(days["size"].top_k(3).min() / 1e6))
            assert most in [size_text(2e6 * 2**power) for power in range(reached.bit_length())]


def to_odd_peers(run, own):
    """A host's uploads to networks that are not shared, not its habit, and not over their own limit.

    Which are shared is taken on trust, as a small flow votes by chance.
    """
    networks, epochs, sizes = (
        column.to_numpy() for column in (own["peer_lo"] // 256, own["epoch"], own["size"])
    )
    habits, odd = Counter(), []
    for network, size in zip(networks[epochs < 8], sizes[epochs < 8], strict=True):
        habits[network] += 1.5 * size
    least = max(250e6, 3 * habits.total())
    for row, (network, epoch) in enumerate(zip(networks, epochs, strict=True)):
        hour = sizes[: row + 1][(networks[: row + 1] == network) & (epochs[: row + 1] + 12 >= epoch)]
        with np.errstate(over="ignore"):
            is_shared = run.votes[epoch].get(int(mix(network, UPLOAD)), 0) >= 3
        is_over = hour.sum() - hour.max() >= least
        odd.append(epoch < 8 or not (is_shared or is_over or 3 * habits[network] > least))
    return own.filter(np.array(odd))


def test_sums_for_all_odd_peers(run):
    for incident, reason in reasons_in(run, "sum", "upload"):
        if reason.peer:
            continue
        own = to_odd_peers(run, one_way(run, reason).filter(host=incident.host))
        check_sum(reason, own)
        early, slack = with_slack(own.filter(pl.col("epoch") < 8))
        (usual,) = NUMBER.findall(reason.text.split("; ")[1]) or [None]
        assert is_size(usual, 1.5 * early, 1.5 * slack + 0.005 * early) if usual else early < 1e6


@cache
def whole_demo():
    engine = Engine(DetectionSettings(home=list(HOME), shards=1))
    engine.process(flows := pl.concat(demo_traffic()))
    return flows, engine.incidents()


def test_the_demos_flood():
    flows, incidents = whole_demo()
    ((incident, reason),) = [(i, reason) for i in incidents for reason in i.reasons if reason.kind == "flood"]
    flows = flows.filter(label="syn_flood", peer=incident.host, port=reason.port)
    starts = flows["start"]
    told = starts.is_between(to_micros(incident.first_seen), to_micros(incident.last_seen))
    a_report = reason.flows / reason.networks[0].flows  # the flows that each stands for
    assert incident.flows == reason.flows == sum(reason.chart.values)
    assert told.sum() - a_report <= reason.flows <= told.sum()
    assert reason.bytes_received == reason.flows * flows["bytes_sent"].unique().item()
    # A report's flows are spread evenly over the time since the last report.
    seconds = np.bincount((starts.filter(told) - to_micros(reason.chart.start)) // 10**6)
    assert reason.chart.values == pytest.approx(seconds.tolist(), abs=a_report / 2)
    assert reason.amount == max(reason.chart.values)
    count, span, rate = (
        f"{float(f'{number:.2g}'):,.0f}"
        for number in (len(starts), np.ptp(starts.to_numpy()) / 1e6, seconds.max())
    )
    bits = size_text(8 * reason.amount * flows["bytes_sent"][0]).removesuffix("B")
    assert f"about {count} flows in {span} s, at up to {rate} packets a second ({bits}bit/s)" in reason.text
    (network,) = reason.networks
    assert all(lies_within(host, network.name) for host in flows["host"])
    assert f"{network.name} (100%)" in reason.text


def slow_pace(starts):
    """The geometric mean of the gaps, where the latest 64 count most, and none more than fourfold.

    Gaps are timed from the third call on that is a minute after the last, with which a link gets its row.
    """
    for _ in range(2):
        starts = starts.slice((starts >= starts[0] + 60 * 10**6).arg_true()[0])
    first, *others = (math.log2(gap) for gap in starts.cum_max().diff().drop_nulls() / 1e6 if gap >= 0.5)
    level = first
    for count, gap in enumerate(others, 2):
        level += min(max(gap - level, -2), 2) / min(count, 64)
    return 2**level


def test_beacons(run):
    beacons = [(i, reason) for i in run.incidents for reason in i.reasons if reason.kind == "beacon"]
    for incident, reason in beacons:
        flows = run.flows.filter(host=incident.host, peer=reason.peer, port=reason.port)[: reason.flows]
        assert flows.height == reason.flows == sum(reason.chart.values)
        assert (reason.bytes_sent, reason.bytes_received) == flows.select(
            "bytes_sent", "bytes_received"
        ).sum().row(0)
        starts, ends = flows["start"], flows["start"] + flows["duration"].fill_null(0)
        assert reason.window == (ends.max() - starts.min()) // 10**6
        first_seen = to_micros(incident.first_seen)
        assert first_seen == starts.min() or (first_seen < starts.min() and len(incident.reasons) > 1)
        said = re.findall(r"(\d+) (s|min|h)\b", reason.text)
        (every, step), (length, unit) = ((int(number) * UNITS[unit], UNITS[unit]) for number, unit in said)
        assert every == pytest.approx(slow_pace(starts), abs=step / 2)
        gaps = starts.diff() / 1e6
        assert gaps.quantile(0.25) - step / 2 <= every <= gaps.quantile(0.75) + step / 2
        assert length == pytest.approx((starts.max() - starts.min()) / 1e6, abs=unit / 2)
        others = run.flows.filter("home", in_network_of(reason.peer), pl.col("host") != incident.host)
        # A count of users takes 20 minutes to come round, and is good for half the link's age.
        known_by = starts.min() + (starts.max() - starts.min()) // 2 - 20 * 60 * 10**6
        users = int(re.search(r"(no|\d+) other host", reason.text)[1].replace("no", "0"))
        assert (
            others.filter(pl.col("start") < known_by)["host"].n_unique() <= users <= others["host"].n_unique()
        )


def test_epsilon_stays_at_its_least_from_the_first_scored_flow(run):
    assert {reference.epsilon for _, reference, stage in run.epochs if stage and not stage.learning} == {0.34}


def test_the_roll_up(run):
    (incident,) = [incident for incident in run.incidents if incident.reasons[0].kind == "background_scan"]
    # The last whole epoch was scored against what had been counted two before it.
    known = pl.col("epoch") <= run.flows["epoch"].max() - 3
    probes = run.flows.filter(known, "peer_home", ~pl.col("home"), pl.col("outcome") >= REFUSED)
    true = Counter(probes["host"])
    assert incident.flows == probes.height and incident.host == true.most_common(1)[0][0]
    assert all(true[count.name] / 2 < count.flows <= true[count.name] for count in incident.top_peers)
    counts = [count.flows for count in incident.top_peers[:3]]
    assert NUMBER.findall(incident.reasons[0].text) == [
        f"{n:,}" for n in (counts[0], probes.height, *counts[1:])
    ]
