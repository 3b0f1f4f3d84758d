"""The default profile in one shard: measures levels from their ceilings, and gathers habits and offers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from detector.records.commands import Verdict
from detector.signals.base import Stage, Stored
from detector.signals.density.cohorts import CENSUS, COHORT, cohort_of
from detector.signals.density.echoes import start_echo, take_echo
from detector.signals.density.grid import snap
from detector.signals.density.habits import (
    HABIT,
    SEVERAL,
    WAIT,
    habit_for,
    settle,
    thin_out,
)
from detector.signals.density.levels import ENTROPY, FLOWS, levels_of
from detector.signals.density.profile import SAMPLE, Learner, Reference
from detector.signals.density.rulings import Rulings, excuse, rulings_of
from detector.signals.density.sampling import OFFER, offer, release_offers
from detector.signals.density.shapes import (
    POOL,
    RETRIES,
    STREAM,
    SWARM,
    TRANSFERS,
    habit_of_entropy,
    is_in_pool,
    is_in_stream,
    is_in_swarm,
    is_in_transfers,
    is_retry,
)
from stream_features.features import window_key, window_service
from stream_features.flows import SECOND
from stream_features.kernels import inline, kernel
from stream_features.prefetch import later, prefetch
from stream_features.rows import Rows, read_all
from stream_features.services import ALL_SERVICES
from stream_features.table import (
    Table,
    clear,
    new_table,
    put_all,
    row_bytes,
    row_of,
    size,
    used_rows,
    warm,
)
from stream_features.window import HOST_VIEW

FIRST_OFFERS = WAIT + 2  # epochs: until habits have formed, every busy host looks extreme
_MOST_IN_CENSUS = 16384
_MOST_OFFERS = 1 << 16


class HabitLearner(Learner):
    def __init__(self, budget: int, shards: int, lengths: Sequence[float]) -> None:
        self._lengths = (np.array(lengths) * SECOND).astype(np.int64)
        self._shards = shards
        self._habits = new_table(HABIT, budget * 3 // 4 // row_bytes(HABIT))
        self._offers = new_table(OFFER, min(budget // 4 // row_bytes(OFFER), _MOST_OFFERS))
        self._rulings = rulings_of([])

    def place(
        self,
        flows: np.ndarray,
        rows: np.ndarray,
        features: np.ndarray,
        points: np.ndarray,
        reference: Reference,
        stage: Stage,
    ) -> None:
        _place(
            flows,
            rows,
            features,
            points,
            self._habits,
            self._rulings,
            self._offers,
            reference.learned.cohorts.read(COHORT),
            self._lengths,
            stage.learning,
            not stage.frozen,
            not stage.frozen and (stage.epochs >= FIRST_OFFERS or not stage.learning),
        )

    def end_epoch(self, clock: int, held: np.ndarray, reference: Reference, stage: Stage) -> np.ndarray:
        if stage.frozen:
            return np.zeros(0, SAMPLE)
        cohorts = reference.learned.cohorts.read(COHORT)
        settle(self._habits, self._rulings.windows, cohorts, held, clock, stage.learning, stage.provisional)
        if size(self._habits) > len(self._habits.rows) // 3:
            thin_out(self._habits, clock)
        offers = np.zeros(size(self._offers), SAMPLE)
        return offers[: release_offers(self._offers, held, clock, stage.learning, offers)]

    def census(self, early: bool = False) -> np.ndarray:
        habits = used_rows(self._habits)
        rows = np.flatnonzero(habits["key"]) if early else self._formed()
        if len(rows) > _MOST_IN_CENSUS:  # home hosts first, then a fair sample by hash
            rows = rows[np.lexsort((habits["key"][rows], ~habits["home"][rows]))[:_MOST_IN_CENSUS]]
        census = np.zeros(len(rows), CENSUS)
        for name in CENSUS.names or ():
            census[name] = habits[name][rows]
        if early:
            census["habit"] = np.maximum(census["habit"], habits["waiting"][rows].max(axis=1))
        return census

    def usual(self, host: int, service: int) -> np.ndarray | None:
        habit = self._habits.rows[row_of(self._habits, _key(host, service))]
        return habit["habit"] if habit["epochs"] else None

    def obey(self, verdicts: Sequence[Verdict]) -> None:
        self._rulings = rulings_of(verdicts)

    def forget(self) -> None:
        for table in (self._habits, self._offers):
            clear(table)

    def export(self) -> Rows:
        habits = self._habits.rows.take(self._formed())
        habits["waiting"] = 0
        return Rows.of(habits)

    def adopt(self, exported: Sequence[Rows], shard: int, clock_shift: int) -> None:
        habits = read_all(exported, HABIT)
        habits = habits[habits["host"] % self._shards == shard]
        habits["seen"] += clock_shift
        put_all(self._habits, habits[np.argsort(~habits["home"], kind="stable")])

    def stored(self) -> Stored:
        return {"habits": self._habits, "offers": self._offers}

    def _formed(self) -> np.ndarray:
        habits = used_rows(self._habits)
        return np.flatnonzero((habits["key"] != 0) & (habits["epochs"] > 0))


def _key(host: int, service: int) -> np.uint64:
    return np.uint64(window_key(np.uint64(host), np.uint32(service)))


@kernel
def _place(
    flows: np.ndarray,
    rows: np.ndarray,
    features: np.ndarray,
    points: np.ndarray,
    habits: Table,
    rulings: Rulings,
    offers: Table,
    cohorts: np.ndarray,
    lengths: np.ndarray,
    learning: bool,
    learns: bool,
    offering: bool,
) -> None:
    of_hosts = (
        cohort_of(cohorts, np.uint32(ALL_SERVICES), False),
        cohort_of(cohorts, np.uint32(ALL_SERVICES), True),
    )
    warm(habits, len(rows))
    warm(offers, len(rows) // 4)
    for index in range(len(rows)):
        row, ahead = rows[index], later(rows, index, 6)
        flow = flows[row]
        prefetch(flows, ahead)
        prefetch(features, ahead)
        prefetch(points, ahead)
        for view in range(2):
            service: Any = window_service(view, flow.service)
            key, window = window_key(flow.host, service), features[row, view]
            levels = levels_of(window, flow)
            cohort = cohorts[
                cohort_of(cohorts, service, flow.home) if view else of_hosts[int(flow.home)]
            ].ceiling
            above = False
            for axis in range(5):
                above |= levels[axis] > cohort[axis]
            habit_row = habit_for(
                habits, key, flow, service, learns and (above or window.flows > SEVERAL - 0.5)
            )
            habit, ceilings = habits.rows[habit_row], points[row, view]  # they give way to the point
            for axis in range(5):
                ceilings[axis] = max(cohort[axis], habit.habit[axis])
            transfers = above and is_in_transfers(window, view)
            if above:
                _raise_ceilings(ceilings, cohort, habit, rulings, key, flow, features[row], view, lengths)
            for axis in range(5):
                points[row, view, axis] = snap(levels[axis] - ceilings[axis])
            if habit_row and learns:
                habit.seen = flow.clock
                # Retries make no habit. Nor does what a verdict excuses, or undoing it would change nothing.
                if flow.clock < habit.echo_until:
                    continue
                for axis in range(5):
                    if learning or axis != ENTROPY or not transfers:  # they must not excuse a port scan
                        habit.waiting[0, axis] = max(habit.waiting[0, axis], levels[axis])
                habit.waiting[0, FLOWS] = max(habit.waiting[0, FLOWS], 1e-3)  # marks the epoch as used
        if offering and features[row, 0].host_flows >= SEVERAL:
            offer(offers, flow, points[row])


@inline
def _raise_ceilings(
    ceilings: np.ndarray,
    cohort: np.ndarray,
    habit: Any,
    rulings: Rulings,
    key: Any,
    flow: Any,
    windows: np.ndarray,
    view: int,
    lengths: np.ndarray,
) -> None:
    """By the flow's shape and by verdicts, which matter only where it is above its cohort."""
    window, service = windows[view], window_service(view, flow.service)
    if view == HOST_VIEW:
        ceilings[ENTROPY] = max(cohort[ENTROPY], habit_of_entropy(habit.habit, window.endpoints))
    excused = len(rulings.expected) > 0 and excuse(
        rulings, key, service, flow, view, habit, window, lengths[view]
    )
    swarm, transfers = is_in_swarm(windows, flow, view), is_in_transfers(window, view)
    pool, stream = is_in_pool(window, flow, view), is_in_stream(flow)
    retries = not excused and _is_among_retries(habit, flow, window, view, lengths[view])
    for axis in range(5):
        shape = max(
            SWARM[axis] * swarm, TRANSFERS[axis] * transfers, POOL[axis] * pool, RETRIES[axis] * retries
        )
        ceilings[axis] = max(ceilings[axis], shape, STREAM[axis] * stream, rulings.levels[0, axis] * excused)


@inline
def _is_among_retries(habit: Any, flow: Any, window: Any, view: int, length: int) -> bool:
    """When the server is back, they still fill the window of the flows that get through."""
    if not is_retry(window, flow, view):
        if habit.retried and flow.clock >= habit.echo_until:
            habit.retried = False
        return habit.retried and take_echo(habit, flow.clock, length, window, view)
    if habit.key:
        start_echo(habit, flow.clock, length, window)
        habit.retried = True
    return True
